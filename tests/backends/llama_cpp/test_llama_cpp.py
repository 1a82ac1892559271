"""The llama-cpp backend: its rules, its converter, and a real sweep through the real DAG."""

import json
import os
import shutil
import signal
import urllib.request
from pathlib import Path

import gguf
import numpy as np
import pytest
from mlflow import MlflowClient
from tokenizers import Tokenizer

from enginesweep.backends.interface import CommandContext
from enginesweep.backends.llama_cpp import convert, sources, toolchain
from enginesweep.core.errors import BadInput, PromotionError
from enginesweep.core.hardware import Device
from enginesweep.core.model import Model
from enginesweep.core.records.run import Toolchain
from enginesweep.host import settings
from enginesweep.host.processes import children
from enginesweep.host.processes.ports import free_port
from enginesweep.steps import recipes
from enginesweep.steps.promote import task as promote_task
from enginesweep.steps.promote.rollback import roll_back
from enginesweep.store import engines
from enginesweep.store.ledger import Ledger
from enginesweep.store.objects import Store
from support.llama import TEXT, write_checkpoint, write_short_quickstart
from support.project import wait_until

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}


@pytest.fixture
def tiny(project):
    write_checkpoint(project.folder / "tiny")
    return lambda options, **keys: project.write(
        {"backend": "llama-cpp", "options": options}, **{"model": "tiny"} | keys
    )


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"parallel": [4, 300]}, "at most 256 slots"),
        ({"flash_attn": "off", "cache_type_v": ["f16", "q8_0"]}, "needs flash attention"),
        ({"batch_size": 64, "ubatch_size": [64, 128]}, "would silently lower it"),
        (
            {"ctx_size": 512, "parallel": [2, 32]},
            "32 slots 16 tokens of context, and a request needs 24",
        ),
        ({"quantization": ["Q8_0", "IQ1_S"]}, "needs an importance matrix"),
    ],
)
def test_what_is_known_to_fail_is_excluded(tiny, options, reason):
    shown = tiny(options).preview()
    assert len(shown.candidates) == len(shown.excluded) == 1
    assert reason in shown.excluded[0][1]


def test_a_sweep_with_only_excluded_candidates_is_bad_input(tiny):
    with pytest.raises(BadInput, match=r"chat.yaml:\d+: .*a request needs 24"):
        tiny({"ctx_size": 16}).preview()


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"architectures": ["Qwen2ForCausalLM"]}, "its architecture is Qwen2ForCausalLM"),
        ({"quantization_config": {"quant_method": "awq"}}, "already quantized"),
        ({"rope_scaling": {"type": "yarn"}}, "yarn rope scaling"),
    ],
)
def test_other_checkpoints_are_refused_with_the_way_out(project, tiny, config, words):
    write_checkpoint(project.folder / "tiny", **config)
    with pytest.raises(BadInput, match=f"{words}.*convert_hf_to_gguf.py"):
        tiny({}).preview()


def test_a_ready_gguf_is_preferred_and_a_quantized_one_is_never_quantized_again():
    shards = ("big/m-Q8_0-00001-of-00002.gguf", "big/m-Q8_0-00002-of-00002.gguf")
    files = (*shards, "m.q4_k_m.gguf", "m-IQ4_XS.gguf", "m-Q4_0_4_8.gguf", "mmproj-F16.gguf")
    repo = Model(id="org/m", commit="c", files=files)
    assert sources.choose(repo, "Q8_0", None) == sources.Source(shards)
    assert sources.choose(repo, "Q4_K_M", None) == sources.Source(("m.q4_k_m.gguf",))
    assert sources.choose(repo, None, "m-IQ4_XS.gguf") == sources.Source(("m-IQ4_XS.gguf",))
    with pytest.raises(sources.NoSource, match="no Q4_0 file and no unquantized one"):
        sources.choose(repo, "Q4_0", None)
    with pytest.raises(sources.NoSource, match="Name one with the option 'gguf'"):
        sources.choose(repo, None, None)
    with_full = repo.model_copy(update={"files": (*files, "m-fp16.gguf")})
    assert sources.most_precise(repo) == {"gguf": "big/m-Q8_0.gguf"}
    odd = Model(
        id="org/m", commit="c", files=("m-Q2_K.gguf", "m-UD-Q8_K_XL.gguf", "model.safetensors")
    )
    assert sources.most_precise(odd) == {"gguf": "m-UD-Q8_K_XL.gguf"}
    assert sources.choose(with_full, "Q4_0", None) == sources.Source(("m-fp16.gguf",), "Q4_0")


def test_the_converter_reorders_rotary_rows_and_keeps_the_rest(tmp_path):
    tensors = write_checkpoint(tmp_path / "m", rope_scaling=LLAMA3_ROPE, rope_theta=500000.0)
    convert.convert(tmp_path / "m", tmp_path / "m.gguf")
    found = {tensor.name: tensor.data for tensor in gguf.GGUFReader(tmp_path / "m.gguf").tensors}
    rows = [
        32 * head + 16 * half + pair for head in (0, 1) for pair in range(16) for half in (0, 1)
    ]
    attention = {name: tensors[f"model.layers.0.self_attn.{name}_proj.weight"] for name in "qkv"}
    assert np.array_equal(found["blk.0.attn_q.weight"], attention["q"][rows])
    assert np.array_equal(found["blk.0.attn_k.weight"], attention["k"][rows[:32]])
    assert np.array_equal(found["blk.0.attn_v.weight"], attention["v"])
    assert found["output_norm.weight"].dtype == np.float32
    # The ninth wavelength is 4,443 tokens: 28% of the way from slowed eightfold to unchanged.
    assert found["rope_freqs.weight"] == pytest.approx([1] * 8 + [2.695] + [8] * 7, abs=0.01)


def test_a_build_without_avx2_is_warned_of_only_where_it_matters():
    def warnings(compiled_for, cpu):
        device = Device(
            host="h", family="cpu", name="n", architecture="x", count=1, cpu_features=cpu
        )
        return toolchain.warnings(
            Toolchain(name="l", version="1", cpu_features=compiled_for), device
        )

    assert "without AVX2" in warnings(("SSE3",), ("avx2",))[0]
    assert warnings(("SSE3", "AVX2"), ("avx2",)) == warnings(("NEON",), ("asimd",)) == []


def test_a_swept_variable_gets_past_a_command_prefix(tiny):
    shown = tiny({"env.GGML_NO_PINNED": ["0", "1"]}).preview()
    in_container = Toolchain(name="llama.cpp", version="1", prefix=("docker", "run", "image"))
    served = (
        recipes.recipe(shown.plan, one.candidate).serve(CommandContext(toolchain=in_container))
        for one in shown.candidates
    )
    assert sorted(command.arguments[:6] for command in served) == [
        ["docker", "run", "image", "env", f"GGML_NO_PINNED={value}", "llama-server"]
        for value in "01"
    ]


@pytest.fixture
def programs():
    return toolchain.find(None, Path.cwd())


@pytest.mark.llama
def test_the_setting_comes_before_path_and_a_prefix_works(programs, tmp_path, monkeypatch):
    monkeypatch.delenv(toolchain.FOLDER_VARIABLE, raising=False)
    for name in ("set", "path"):
        (tmp_path / name).symlink_to(programs.folder)
    monkeypatch.setenv("PATH", str(tmp_path / "path"), prepend=":")
    assert toolchain.find(None, tmp_path).folder == str(tmp_path / "path")
    (tmp_path / "links").mkdir()
    (tmp_path / "links/llama-server").symlink_to(tmp_path / "path/llama-server")
    monkeypatch.setenv("PATH", str(tmp_path / "links"), prepend=":")
    assert Path(toolchain.find(None, tmp_path).folder).samefile(programs.folder)
    assert toolchain.find("set", tmp_path).folder == str(tmp_path / "set")
    assert toolchain.find(("env", "A=1"), tmp_path).cpu_features == programs.cpu_features != ()


@pytest.mark.llama
@pytest.mark.parametrize("kind", ["smollm", "llama-bpe", "sentencepiece"])
def test_llama_cpp_splits_text_as_the_models_own_tokenizer_does(tmp_path, programs, kind):
    write_checkpoint(tmp_path / "m", kind)
    convert.convert(tmp_path / "m", tmp_path / "m.gguf")
    text = " ".join(TEXT.split()) + " größe 12345 日本"
    (tmp_path / "text").write_text(text, encoding="utf-8")
    arguments = (
        "-m",
        str(tmp_path / "m.gguf"),
        "-f",
        str(tmp_path / "text"),
        "--ids",
        "--no-escape",
        "--log-disable",
    )
    output = children.run(toolchain.command(programs, "llama-tokenize", *arguments), timeout_s=60)
    expected = Tokenizer.from_file(str(tmp_path / "m/tokenizer.json")).encode(text).ids
    assert json.loads(output.splitlines()[-1]) == expected


@pytest.mark.llama
def test_every_option_reaches_the_real_server_and_a_ready_gguf_is_served_as_it_is(
    project, tiny, monkeypatch
):
    monkeypatch.setenv("LLAMA_ARG_API_PREFIX", "/elsewhere")
    convert.convert(project.folder / "tiny", project.folder / "ready.gguf")
    options = {
        "quantization": ["F16", "Q8_0"],
        "parallel": 3,
        "ctx_size": 768,
        "batch_size": 128,
        "ubatch_size": 32,
        "threads": 1,
        "flash_attn": "on",
        "cache_type_k": "q8_0",
        "cache_type_v": "q4_0",
    }
    space = {"backend": "llama-cpp", "options": options, "env": {"LLAMA_LOG_VERBOSITY": 4}}
    run = project.write(space, model="ready.gguf").sweep()
    as_it_is, quantized = run.trials()
    assert {level.metrics["error_rate"] for t in run.trials() for level in t.measurements} == {0}
    assert (run.plan.model.gguf_type, run.plan.model.context_tokens) == ("F16", 1024)
    assert (
        as_it_is.engine.size_bytes
        == (project.folder / "ready.gguf").stat().st_size
        > quantized.engine.size_bytes
    )
    log = " ".join((run.artifact_folder(2) / "server.log").read_text().split())
    for sign in (
        "n_seq_max = 3",
        "n_ctx = 768",
        "n_batch = 128",
        "n_ubatch = 32",
        "n_threads = 1",
        "flash_attn = enabled",
        "K (q8_0)",
        "V (q4_0)",
        "file type = Q8_0",
    ):
        assert sign in log


@pytest.mark.llama
@pytest.mark.slow
def test_of_a_hub_repo_only_the_wanted_gguf_is_downloaded_and_its_shards_are_served(
    project, tiny, programs, hub
):
    convert.convert(project.folder / "tiny", project.folder / "whole.gguf")
    split = (
        "--split-max-tensors",
        "8",
        str(project.folder / "whole.gguf"),
        str(project.folder / "m-F16"),
    )
    children.run(toolchain.command(programs, "llama-gguf-split", *split), timeout_s=60)
    shards = {file.name: file.read_bytes() for file in project.folder.glob("m-F16-*.gguf")}
    hub.push("org/m-GGUF", shards | {"m-Q4_0.gguf": "never asked for"})
    tiny({"quantization": "F16", "threads": 1}, model="org/m-GGUF")
    (trial,) = project.cli_json("run", "chat.yaml", status=1)["trials"]
    # The repo has no tokenizer.json, and common words are several tokens in this tiny vocabulary.
    assert "prompt lengths drift" in trial["reason"]
    assert (len(shards), trial["engine_bytes"]) == (2, sum(map(len, shards.values())))
    assert trial["measurements"][0]["output_tokens_mean"] == 8
    assert not any("Q4_0" in path for path in hub.paths)


RESTART = """
[ -e frozen ] && exit
[ -e pid ] && kill -9 -$(cat pid) && sleep 0.5
case $3 in
  *.env) set -a; . ./$3 ;;
  *) presets="--offline --models-preset $3" ;;
esac
"$1/llama-server" --host 127.0.0.1 --port "$2" $presets &
echo $$ > pid
"""


@pytest.mark.llama
@pytest.mark.parametrize("path", ["live.env", pytest.param("live.ini", marks=pytest.mark.slow)])
def test_a_running_llama_server_follows_a_promotion_and_its_rollback(project, tiny, programs, path):
    port = free_port()
    address = f"http://127.0.0.1:{port}"
    reload = ["sh", "-c", RESTART, "sh", programs.folder, str(port), path]
    server = {"kind": "llama-server", "path": path, "reload": reload, "check": address}

    def propose(quantization, model, **timeouts):
        shutil.copytree(project.folder / "tiny", project.folder / model, dirs_exist_ok=True)
        options = {"quantization": quantization, "threads": 1}
        tiny(options, model=model, promote={"servers": [server]}, timeouts=timeouts).sweep()

    def promote():
        assert promote_task.apply_latest(Store(), "chat").notes == ()
        return str(engines.folder_of(Store(), Ledger(Store(), "chat").champion().trial.engine))

    def answering_engine():
        request = json.dumps({"model": "chat", "prompt": "a", "n_predict": 1}).encode()
        with urllib.request.urlopen(f"{address}/completion", request, timeout=60) as response:
            assert json.load(response)["tokens_predicted"] == 1
        with urllib.request.urlopen(f"{address}/props?model=chat", timeout=60) as response:
            return str(Path(json.load(response)["model_path"]).parent)

    try:
        propose("Q8_0", "first")
        old = promote()
        assert answering_engine() == old

        # A reload that does nothing leaves a server that answers well, with the old engine.
        propose("Q4_0", "second", reload_s=1)
        (project.folder / "frozen").touch()
        with pytest.raises(PromotionError, match="still runs the old config"):
            promote()
        (project.folder / "frozen").unlink()

        propose("Q4_0", "second")
        new = promote()
        assert answering_engine() == new != old
        assert roll_back(Ledger(Store(), "chat"))[1] == []
        assert answering_engine() == old
    finally:
        os.killpg(int((project.folder / "pid").read_text()), signal.SIGKILL)


@pytest.mark.llama
@pytest.mark.timing
def test_a_real_sweep_ends_in_a_config_from_which_llama_server_answers(project, programs):
    write_short_quickstart(project.folder / "smol.yaml", parallel=[4, 1])
    sweep = project.cli_json("run", "smol.yaml", "--max-trials", 3)

    found = [
        (t["options"]["quantization"], t["status"], t["engine_reused"]) for t in sweep["trials"]
    ]
    assert found == [("Q8_0", "ok", False), ("Q2_K", "rejected", False), ("Q8_0", "ok", True)]
    assert "KL divergence" in sweep["trials"][1]["reason"]
    assert {m["input_tokens_mean"] for t in sweep["trials"] for m in t["measurements"]} == {32}
    assert sweep["decision"] == "promoted"
    assert sweep["winner"]["score"] == max(trial["score"] or 0 for trial in sweep["trials"])
    assert "Paris" in sweep["notes"][0]
    client = MlflowClient(settings.tracking_uri(), settings.tracking_uri())
    champion = client.get_run(client.get_model_version_by_alias("smol", "champion").run_id)
    assert champion.info.run_name == sweep["winner"]["label"]

    port, config = free_port(), settings.home() / "servers/quickstart.ini"
    question = {
        "model": "smol",
        "messages": [{"role": "user", "content": "What is the capital of France?"}],
        "temperature": 0,
        "max_tokens": 16,
    }

    def answer():
        request = urllib.request.Request(
            f"http://127.0.0.1:{port}/v1/chat/completions", json.dumps(question).encode()
        )
        try:
            with urllib.request.urlopen(request, timeout=60) as response:
                return json.load(response)["choices"][0]["message"]["content"]
        except OSError:
            return None

    arguments = (
        "--models-preset",
        str(config),
        "--offline",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    )
    with children.running(toolchain.command(programs, "llama-server", *arguments)):
        assert "Paris" in wait_until(answer)
    shutil.rmtree(settings.store() / "engines")  # pytest would keep these 500 MB for three runs.
