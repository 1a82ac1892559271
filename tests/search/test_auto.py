"""What `options: auto` chooses, for the real configs in NVIDIA's aiconfigurator-core."""

import itertools
import json
import math

import pytest

from enginesweep.backends import BACKENDS
from enginesweep.backends.interface import CommandContext
from enginesweep.core.model import Model
from enginesweep.core.option_roles import PARALLEL_SIZES
from enginesweep.core.option_roles import OptionRole as Role
from enginesweep.core.records.run import Plan
from enginesweep.formats import catalogue
from enginesweep.formats.validation import validate
from enginesweep.models import resolve
from enginesweep.search import shuffle
from enginesweep.steps import recipes
from enginesweep.steps.plan import auto_options
from support import real_configs, sglang

GPU_BACKENDS = ("vllm", "sglang", "tensorrt-llm")
LLAMA, LARGE_LLAMA = "meta-llama/Meta-Llama-3.1-8B", "meta-llama/Meta-Llama-3.1-70B"
MOE, DEEPSEEK = "Qwen/Qwen3-235B-A22B-FP8", "deepseek-ai/DeepSeek-R1"
OWN_PROMPTS = {"prompts": "prompts.jsonl", "input_tokens": None}
TIGHT = {"objective": "throughput_per_device", "limits": {"tpot_p50_ms": 20, "ttft_p50_ms": 500}}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return real_configs.pin_all(tmp_path_factory.mktemp("configs"))


def planned(model, backend, hardware, goal=None, space=None, **load):
    load = {"input_tokens": 1024, "output_tokens": 256, "concurrency": 64} | load
    own = {"backend": backend, "hardware": hardware, "options": "auto"} | (space or {})
    goal = goal or {"objective": "throughput_per_device"}
    data = {"name": "a", "model": "a/b", "spaces": [own], "workloads": [load], "goal": goal}
    sweep, prompt = validate(data), load["input_tokens"] or 500
    plan = Plan(
        **dict.fromkeys(("champion", "ledger_head", "incumbent")),
        **dict.fromkeys(("run", "folder", "fingerprint"), ""),
        sweep=sweep,
        origin="scheduler",
        model=model,
        hardware=[catalogue.hardware_of(sweep.spaces[0])],
        prompt_tokens={"w1": prompt},
        longest_request_tokens=prompt + load["output_tokens"],
        real_text_workloads=["w1"] if "prompts" in load else [],
        slots={},
    )
    return auto_options.work_out(plan)


def by_role(model, backend, hardware, *arguments, **load):
    plan = planned(model, backend, hardware, *arguments, **load)
    (space,) = plan.sweep.spaces
    offers = BACKENDS[backend].auto.offers(recipes.job_of(plan, next(shuffle.draw(0, space, 0))))
    return {role: list(space.grid.values.get(one.name, ())) for role, one in offers.items()}


def viable(plan):
    drawn = shuffle.draw(0, plan.sweep.spaces[0], seed=0)
    return (candidate for candidate in drawn if not recipes.objection(plan, candidate))


def test_every_model_gets_a_sensible_space_wherever_it_fits(models):
    machines = ("g6.xlarge", "g5.48xlarge", "g6e.12xlarge", "p4d.24xlarge", "H100", "B200", "GB10")
    loads = (
        {"concurrency": 2},
        {"concurrency": [16, 300]},
        {"concurrency": None, "request_rate": 5},
        {"input_tokens": 3000, "shared_prefix_tokens": 2000},
        OWN_PROMPTS | {"concurrency": 4},
    )
    goals = ({"objective": "throughput"}, {"objective": "latency"}, TIGHT, None)
    settings = zip(*map(itertools.cycle, (machines, loads, goals)), strict=True)
    fitted = 0
    for (name, model), backend in itertools.product(sorted(models.items()), GPU_BACKENDS):
        hardware, load, goal = next(settings)
        plan, case = planned(model, backend, hardware, goal, **load), (name, backend, hardware)
        (space,), sheet, shape = plan.sweep.spaces, plan.hardware[0], model.shape
        assert space.options.keys() <= plan.reasons[0].keys(), case
        assert space.size < 3000, case
        if model.least_weight_bytes() > 0.75 * (sheet.max_devices or 8) * sheet.memory_gib * 2**30:
            continue
        tried = list(itertools.islice(viable(plan), 5))
        if not tried and backend == "tensorrt-llm" and model.is_quantized:
            assert "compute capability" in recipes.objection(plan, next(shuffle.draw(0, space, 0)))
            continue
        fitted += 1
        assert tried, case
        assert not recipes.objection(plan, recipes.reference(plan, tried[0])), case
        roles = BACKENDS[backend].roles(space)
        for options in (candidate.options for candidate in tried):
            sizes = [value for n, value in options.items() if roles.get(n) in PARALLEL_SIZES]
            assert math.prod(sizes) <= (sheet.max_devices or 8), case
        listed = json.dumps(space.options)
        assert sheet.compute_capability >= 89 or "fp8" not in listed, case
        assert sheet.compute_capability >= 100 or "fp4" not in listed, case
        assert "prompts" in load or "speculative" not in listed, case
        assert shape.experts > 1 or not ("ep_size" in listed or "expert" in listed), case
        assert not model.is_quantized or not {"quantization", "qformat"} & set(space.options), case
    assert fitted > 140


@pytest.mark.parametrize("backend", GPU_BACKENDS)
@pytest.mark.parametrize(
    ("name", "hardware", "tokens", "users", "best"),
    [  # The best measured sizes for each GPU under latency limits, in aiconfigurator's samples.
        (LARGE_LLAMA, "B200", 1024, 32, {4}),
        (LARGE_LLAMA, "B200", 8192, 32, {2, 4}),
        (LARGE_LLAMA, "H200", 8192, 16, {4}),
        ("nvidia/MiniMax-M2.5-NVFP4", "B200", 1024, 128, {1, 4}),
    ],
)
def test_the_sizes_that_won_when_measured_are_tried(
    models, backend, name, hardware, tokens, users, best
):
    load = {"input_tokens": tokens, "output_tokens": 1024, "concurrency": users}
    found = by_role(models[name], backend, hardware, TIGHT, **load)
    assert best <= set(found[Role.TENSOR_PARALLEL])


@pytest.mark.parametrize("backend", GPU_BACKENDS)
def test_budgets_follow_the_load(models, backend):
    def budgets(goal=None, **load):
        found = by_role(models[LLAMA], backend, "H100", goal, **load)
        return found[Role.BATCH_SIZE], found[Role.STEP_TOKENS]

    assert budgets(concurrency=2, input_tokens=100) == ([16], [])
    assert budgets(concurrency=[4, 100]) == ([128, 256], [2048, 4096, 8192])
    assert budgets(concurrency=16, input_tokens=8000) == ([16, 32], [2048, 8192, 16384])
    assert budgets(TIGHT) == ([32, 64, 128], [1024, 2048, 4096, 8192])
    # A short queue would improve the time for each token, and so win by making users wait.
    assert min(budgets(TIGHT | {"objective": "latency"})[0]) == 64
    slow, fast = (budgets(concurrency=None, request_rate=rate)[0] for rate in (1, 20))
    assert max(slow) <= 16 < min(fast)


@pytest.mark.parametrize("backend", GPU_BACKENDS)
def test_features_come_only_where_they_can_pay(models, backend):
    def swept(name, hardware="H200", **load):
        found = by_role(models[name], backend, hardware, **load)
        return {role for role, values in found.items() if len(values) > 1}

    optional = {Role.EXPERT_PARALLEL, Role.PREFIX_CACHE, Role.SPECULATION, Role.STREAM_INTERVAL}
    optional |= {Role.KV_FORMAT, Role.MEMORY_SHARE, Role.KV_CACHE_SHARE, Role.PIPELINE_PARALLEL}
    assert not swept(LLAMA, concurrency=4) & optional
    assert Role.KV_FORMAT in swept(LLAMA, input_tokens=8000)
    assert Role.PREFIX_CACHE in swept(LLAMA, shared_prefix_tokens=512)
    assert Role.STREAM_INTERVAL in swept(LLAMA, concurrency=512)
    assert Role.PIPELINE_PARALLEL in swept(LARGE_LLAMA, "g5.48xlarge")
    assert Role.EXPERT_PARALLEL in swept(MOE)
    assert Role.EXPERT_PARALLEL not in swept("openai/gpt-oss-20b", "p5.4xlarge")
    assert Role.SPECULATION in swept(DEEPSEEK, "B200", concurrency=4, **OWN_PROMPTS)
    assert Role.SPECULATION not in swept(DEEPSEEK, "B200", concurrency=256, **OWN_PROMPTS)
    own_requests = {Role.ATTENTION_DATA_PARALLEL, Role.DATA_PARALLEL}
    assert own_requests & swept(DEEPSEEK, "B200", concurrency=512)
    assert not own_requests & swept(DEEPSEEK, "B200", concurrency=4)


def test_fp8_experts_are_not_cut_across_their_blocks(models):
    tried = [candidate.options for candidate in viable(planned(models[MOE], "vllm", "H100"))]
    layouts = {(one["tensor_parallel_size"], one["enable_expert_parallel"]) for one in tried}
    assert layouts == {(4, False), (4, True), (8, True), (1, True)}


def test_copies_fill_a_machine_whose_whole_throughput_counts(models):
    plan = planned(models[LLAMA], "sglang", "g6e.12xlarge", {"objective": "throughput"})
    layouts = {(one.options["tp_size"], one.options["dp_size"]) for one in viable(plan)}
    assert layouts == {(1, 1), (2, 1), (4, 1), (1, 4), (2, 2)}


def test_a_context_is_cut_only_where_vllm_would_not_start(models):
    assert by_role(models[LLAMA], "vllm", "g6.xlarge")[Role.CONTEXT_LENGTH] == [8192]
    assert by_role(models[LLAMA], "vllm", "H100")[Role.CONTEXT_LENGTH] == []


@pytest.mark.parametrize(
    ("hardware", "formats"),
    [("A100", ["full_prec", "int8_sq"]), ("H100", ["full_prec", "fp8"])],
)
def test_an_engine_gets_the_formats_that_its_gpu_computes_in(models, hardware, formats):
    engine = {"trtllm_version": "0.18.2"}
    found = by_role(models[LLAMA], "tensorrt-llm", hardware, None, engine)
    assert found[Role.WEIGHT_FORMAT] == formats
    light = by_role(models[LLAMA], "tensorrt-llm", hardware, None, engine, concurrency=1)
    assert light[Role.WEIGHT_FORMAT] == [*formats, "int4_awq"]


@pytest.mark.parametrize(
    ("name", "hardware", "cores"),
    [
        (LLAMA, "inf2.xlarge", (2,)),
        (LLAMA, "trn1.32xlarge", (2, 8)),
        (LLAMA, "local", (2,)),
        (LARGE_LLAMA, "trn1.32xlarge", (16, 32)),
        (LARGE_LLAMA, "inf2.48xlarge", (24,)),
        (LARGE_LLAMA, "trn2.48xlarge", (8, 16)),
    ],
)
def test_neuron_compiles_only_what_its_chip_loads(models, name, hardware, cores):
    plan = planned(models[name], "neuron", hardware, concurrency=16)
    (space,) = plan.sweep.spaces
    assert space.options["tensor_parallel_size"] == cores
    assert (space.options["batch_size"], space.options["sequence_length"]) == ((4, 8, 16), (2048,))
    assert len(list(viable(plan))) == space.size


@pytest.mark.parametrize(
    ("files", "formats"),
    [
        (["m-Q4_K_M.gguf", "m-Q8_0.gguf", "m-Q2_K.gguf"], ["Q8_0", "Q4_K_M"]),
        (["m-BF16.gguf"], ["F16", "Q8_0", "Q5_K_M", "Q4_K_M", "Q4_0"]),
        (["m-Q4_K_M.gguf"], None),
        (["m-UD-Q4_K_XL.gguf", "m-UD-Q8_K_XL.gguf"], ["m-UD-Q8_K_XL.gguf", "m-UD-Q4_K_XL.gguf"]),
        (["a-Q4_0.gguf", "b-Q4_0.gguf"], ["a-Q4_0.gguf", "b-Q4_0.gguf"]),
    ],
)
def test_llama_cpp_tries_the_types_that_a_repo_can_give(files, formats):
    model = Model(id="a/b", commit="1", files=tuple(files))
    assert by_role(model, "llama-cpp", "local").get(Role.WEIGHT_FORMAT) == formats
    assert next(viable(planned(model, "llama-cpp", "local")))


@pytest.mark.parametrize("backend", [*GPU_BACKENDS, "neuron", "llama-cpp"])
@pytest.mark.parametrize("is_local", [True, False])
def test_an_unknown_shape_still_gets_a_space(backend, is_local):
    hardware = "local" if is_local else "inf2.24xlarge" if backend == "neuron" else "p5.48xlarge"
    plan = planned(Model(id="a/b"), backend, hardware, concurrency=None, request_rate=4)
    assert len(list(viable(plan))) > 1


@pytest.mark.slow
def test_sglang_takes_every_value(tmp_path):
    """Its own parser and start-up checks, for candidates that between them have each pair."""
    config = sglang.MIXTRAL | {
        "hidden_size": 4096,
        "num_hidden_layers": 64,
        "intermediate_size": 8192,
    }
    model, cases = resolve.pin(str(sglang.write_model(tmp_path / "m", config)), tmp_path), []
    for load in ({"concurrency": 512}, OWN_PROMPTS | {"concurrency": 32}):
        plan, seen = planned(model, "sglang", "H100", **load), set()
        for candidate in viable(plan):
            if not seen.issuperset(
                pairs := set(itertools.combinations(candidate.options.items(), 2))
            ):
                seen |= pairs
                serve = recipes.recipe(plan, candidate).serve
                command = serve(
                    CommandContext(model_dir=model.folder, port="30000", served_name="m")
                )
                cases.append({"words": list(command.arguments[1:])})
    assert len(cases) > 20
    assert [one["error"] for one in sglang.ask(cases)["results"] if one.get("error")] == []
