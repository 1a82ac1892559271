"""What backends say that their options mean, and which server a command starts."""

import shlex

import pytest

from enginesweep.backends import BACKENDS, common_name
from enginesweep.core.config.space import Space
from enginesweep.core.option_roles import LEVEL_OPTIONS, OptionRole, usual_role


def command(line, **options):
    return Space(backend="command", serve=shlex.split(line), options=options)


@pytest.mark.parametrize(
    ("line", "program"),
    [
        ("/opt/bin/vllm serve {model}", "vllm"),
        ("python3.12 -u -m sglang.launch_server --port {port}", "sglang.launch_server"),
        ("/venv/bin/python ./serve.py", "serve.py"),
        ("env A=/b vllm serve", "vllm"),
        ("docker run --rm -it --gpus all -e A -p8:8 vllm/openai:v1 {model}", "vllm/openai"),
        ("sudo podman run --network=host host:5000/tgi@sha256:00 --port 1", "host:5000/tgi"),
        ("docker run -v /a:/b own:1 python3 -m sglang.launch_server", "own sglang.launch_server"),
        ("nerdctl run --entrypoint /bin/trtllm-serve own {model}", "own trtllm-serve"),
        ("docker", "docker"),
    ],
)
def test_a_server_is_known_by_its_program_and_not_by_what_starts_it(line, program):
    assert BACKENDS["command"].program(command(line)) == program


def test_a_flag_gives_its_role_to_the_option_that_fills_it():
    line = "vllm --max-num-batched-tokens={batch_size} --quantization {q} --load-dtype {quant}"
    space = command(line, batch_size=1, q="a", quant="b", seed=1)
    roles = BACKENDS["command"].roles(space)
    assert {name: roles.get(name) for name in space.options} == {
        "batch_size": OptionRole.STEP_TOKENS,
        "q": OptionRole.WEIGHT_FORMAT,
        "quant": OptionRole.WEIGHT_FORMAT,
        "seed": None,
    }


@pytest.mark.parametrize(
    "space",
    [
        Space(backend="llama-cpp", options={"batch_size": 1}),
        command("llama-server --batch-size {batch_size} --parallel 2", batch_size=1),
        command("docker run ggml/llama.cpp:server --batch-size {n} --parallel 2", n=1),
    ],
)
def test_llama_cpps_batch_size_is_not_taken_for_a_number_of_requests(space):
    roles = BACKENDS[space.backend].roles(space)
    batches = [name for name, role in roles.items() if role == OptionRole.BATCH_SIZE]
    assert [name.lstrip("-") for name in batches] == ["parallel"]


def test_a_load_level_can_name_only_a_batch_size():
    assert set(map(usual_role, LEVEL_OPTIONS)) == {OptionRole.BATCH_SIZE}


def test_the_common_names_are_those_of_the_first_release():
    """An imported row is known by them, so a new one would import it again."""
    names = {
        "tensor_parallel_size": "tp tp_size tensor_parallel tensor_parallelism_degree",
        "pipeline_parallel_size": "pp pp_size pipeline_parallel",
        "data_parallel_size": "dp dp_size data_parallel",
        "max_batch_size": "max_num_seqs batch_size max_batch",
        "max_num_tokens": "max_num_batched_tokens",
        "max_seq_len": "sequence_length max_model_len",
        "quantization": "quant qformat quantisation quantize",
    }
    for common, own in names.items():
        assert {common_name(name, "vllm") for name in own.split()} == {common}
    for name in ("cp_size", "num_shard", "parallel", "ubatch_size", "dtype", "kv_cache_dtype"):
        assert common_name(name, None) == name
    of_llama = [common_name(name, "llama-cpp") for name in ("parallel", "batch_size", "gguf")]
    assert of_llama == ["max_batch_size", "max_num_tokens", "gguf"]
