"""What is read from manifests, scripts and configs, and what must never be taken from them."""

import json
import shutil

import pytest

from enginesweep.core.errors import BadInput
from enginesweep.formats import deployments
from enginesweep.host import secrets
from support import manifests
from support.project import ROOT

SECRET = "t0p-s3cret-value"


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setattr(secrets, "_hidden", set())

    def read(content, name="serve.sh", **keys):
        (path := tmp_path / name).write_bytes(
            content if type(content) is bytes else content.encode()
        )
        return deployments.read(path, **keys)

    return read


def args(found):
    return " ".join(word for flag in found.args for word in flag)


@pytest.mark.parametrize("form", manifests.FILES)
@pytest.mark.parametrize("saved", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_form_gives_the_same_server(read, form, saved):
    content = manifests.FILES[form].replace("\n", "\n" if saved == "utf-8" else "\r\n")
    found = read(content.encode(saved), "chat.yaml")
    assert (found.backend, found.model.text.removeprefix("hf://")) == ("vllm", "org/m")
    assert (found.baseline["max_num_seqs"], found.context_tokens) == (64, 8192)
    # A replica on several machines keeps its layout.
    is_kept = "--tensor-parallel-size=2" in args(found)
    assert (
        is_kept == (form == "leader-worker-set") == ("tensor_parallel_size" not in found.baseline)
    )
    assert found.settings == {"api_key_env": "VLLM_API_KEY"}
    assert found.server == {"kind": "manifest", "select": {"name": "chat"}}


def test_the_deployments_own_flags_are_kept_as_written(read, tmp_path):
    (tmp_path / "chat.jinja").write_text("{{ messages }}")
    found = read(
        "vllm serve org/m --host 0.0.0.0 --port 80 --served-model-name chat llama-3.1.x "
        "--reasoning-parser qwen3 --chat-template ./chat.jinja --enable-lora --lora-modules "
        "sql=/adapters/sql -tp 2 --no-enable-prefix-caching --disable-custom-all-reduce "
        "--long-prefill-token-threshold 512 --revision 1234567 --ssl-keyfile /tls/key "
        """--speculative-config '{"method": "ngram", "num_speculative_tokens": 3}'"""
    )
    assert args(found) == (
        "--served-model-name chat llama-3.1.x --reasoning-parser qwen3 --chat-template "
        f"{tmp_path}/chat.jinja --enable-lora --lora-modules sql=/adapters/sql "
        "--disable-custom-all-reduce --long-prefill-token-threshold 512"
    )
    assert json.loads(found.baseline.pop("speculative_config"))["method"] == "ngram"
    assert found.baseline == {"tensor_parallel_size": 2, "enable_prefix_caching": False}
    assert found.revision == "1234567"
    assert "The worker needs /adapters/sql" in " ".join(found.notes)


@pytest.mark.parametrize(
    "script",
    [
        'N=64\nexec vllm serve org/m \\\n  --max-num-seqs "$N" > log 2>&1 &',
        'vllm serve "${1:-org/m}" --max-num-seqs ${N:-${M:-64}} "$@"',
        ': "${N:=64}"\nvllm serve org/m --max-num-seqs=$N',
        'A=(\n  org/m  # (the model)\n)\nA+=(--max-num-seqs 64)\nvllm serve "${A[@]}"',
        'CMD=(vllm serve org/m\n  --max-num-seqs 64\n)\n"${CMD[@]}"',
        'CMD=(vllm serve org/m --max-num-seqs)\nCMD+=(64)\nexec "${CMD[@]}"',
        'CMD="vllm serve org/m"\nCMD="$CMD --max-num-seqs 64"\neval "$CMD"',
        'X=1\nif [ "$X" = 0 ]; then N=1\nelif [[ $X -eq 1 ]]; then N=64\nelse N=2; fi\n'
        "vllm serve org/m --max-num-seqs $N",
        'N=64\n[ -n "${BIG:-}" ] && N=512\nvllm serve org/m --max-num-seqs $N',
        "if [ a = b ]; then vllm serve org/other\nelse vllm serve org/m --max-num-seqs 64\nfi",
        "main() {\n  local N=64\n  vllm serve org/m --max-num-seqs $N\n}\nmain",
        "TOKEN_COUNT=64\nvllm serve org/m --max-num-seqs $TOKEN_COUNT --port $(free-port)",
        "docker run --gpus all -e N=64 img/x bash -c 'vllm serve org/m --max-num-seqs $N'",
        "docker run -p 80:8000 vllm/vllm-openai:latest --model org/m --max_num_seqs 64",
        "cat > c.yaml <<EOF\nmax-num-seqs: ${N:-64}\nEOF\nvllm serve org/m --config c.yaml",
        '[Service]\nEnvironment="N=64"\nExecStart=/opt/bin/vllm serve org/m --max-num-seqs ${N}',
    ],
    ids=range(16),
)
def test_a_scripts_variables_are_followed(read, script):
    found = read(script)
    assert (found.model.text, found.baseline, found.args) == ("org/m", {"max_num_seqs": 64}, [])


@pytest.mark.parametrize(
    "setting",
    [
        "",
        "N=$(nproc)",
        "N=8\nif nvidia-smi; then N=16; fi",
        "case $GPU in\n  a) N=8 ;;\n  *) N=16 ;;\nesac",
        "N=8\n[ -f /big ] && N=16",
        "N=8\nif [ a = a ] && [ -f /big ]; then N=16; fi",
    ],
    ids=range(6),
)
def test_a_value_that_the_script_does_not_tell_is_asked_for(read, setting):
    script = f"{setting}\nvllm serve org/m \\\n  --max-num-seqs $N"
    line = script.count("\n") + 1
    with pytest.raises(BadInput, match=rf"serve.sh:{line}: .* --var N=VALUE"):
        read(script)
    assert read(script, variables={"N": "32"}).baseline == {"max_num_seqs": 32}


def test_no_promotion_is_aimed_at_a_flag_that_it_could_not_remove(read):
    assert read("N=64\nvllm serve org/m --max-num-seqs $N").server == {"kind": "manifest"}
    script = 'A=(--seed 1)\nA+=(--kv-cache-dtype fp8)\nvllm serve org/m "${A[@]}"'
    assert read(script).server is None


def test_nothing_in_a_script_is_run(read, tmp_path):
    made = tmp_path / "made"
    with pytest.raises(BadInput, match="nothing is executed"):
        read(f"touch {made}\nX=`touch {made}`\nvllm serve org/m --seed $(touch {made})")
    assert not made.exists()


@pytest.mark.parametrize(
    "flag",
    [
        "--trust-remote-code",
        "--trust_remote",
        "--middleware own",
        "--middlew own",
        "--worker-cls own",
        "--tool-parser-plugin /plugins/own",
        "--logits-processors own:Processor",
        "--distributed-executor-backend own.Executor",
        """--hf-overrides ' {"auto_map": {"AutoModel": "x"}}'""",
        """--kv-transfer-config '{"kv_connector_module_p\\u0061th": "own"}'""",
        """--speculative-config '{"model": "own.Proposer"}'""",
        "-cc.backend=own.compile",
        """-cc "{'backend': 'own'}" """,
    ],
)
def test_a_flag_that_loads_code_is_kept_only_on_trust(read, flag):
    found = read(f"vllm serve org/m {flag}")
    assert (found.args, found.baseline) == ([], {})
    assert "--trust." in found.notes[0]
    trusted = read(f"vllm serve org/m {flag}", trust=True)
    assert trusted.args or trusted.baseline


def test_only_the_servers_own_harmless_variables_are_kept(read):
    found = read(
        "export LD_PRELOAD=own.so PATH=/own PYTHONPATH=own VLLM_PLUGINS=own NCCL_NET_PLUGIN=own\n"
        "export VLLM_NCCL_SO_PATH=own HF_ENDPOINT=http://127.0.0.1:9 CUDA_VISIBLE_DEVICES=0\n"
        "export VLLM_USE_DEEP_GEMM=1 VLLM_OTHER=/own/file\nNCCL_ALGO=Tree\n"
        "env OMP_NUM_THREADS=4 /own/wrapper /own/bin/vllm serve org/m"
    )
    assert found.settings == {"env": {"VLLM_USE_DEEP_GEMM": "1", "OMP_NUM_THREADS": "4"}}


@pytest.mark.parametrize(
    "script",
    [
        f"vllm serve org/m --api-key other {SECRET} --served-model-name {SECRET}",
        f"vllm serve org/m --api-k={SECRET} --hf-tok {SECRET}",
        f"export MY_TOKEN={SECRET}\nexport VLLM_X=$MY_TOKEN\nvllm serve org/m --seed $MY_TOKEN",
        f"K={SECRET}\nvllm serve org/m --api-key $K --served-model-name x-$K",
        f"vllm serve org/m --api-key ${{K:-{SECRET}}}",
        f"""vllm serve org/m --model-loader-extra-config '{{"s3": {{"password": "{SECRET}"}}}}'""",
        f"vllm serve org/m --tokenizer https://me:{SECRET}@example.com/t",
        f"llama-server -hf org/m --api-key {SECRET}",
        *(
            f"vllm serve org/m --additional-config '{json.dumps({key: value})}'"
            for key, value in {
                "clientSecret": SECRET,
                "s3_access_key_id": SECRET,
                "headers": f"Authorization: Bearer {SECRET}",
                "store": f"AccountName=a;AccountKey={SECRET}",
            }.items()
        ),
        f"export VLLM_HF_AUTH_HEADER={SECRET} VLLM_LICENSE={SECRET}\nvllm serve org/m",
    ],
    ids=range(13),
)
def test_no_secret_is_taken(read, script):
    found = read(script)
    assert ("api_key_env" in found.settings) == ("--api-k" in script)
    assert SECRET not in str([found.args, found.baseline, found.settings, found.notes])


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("\nvllm serve org/m --load-format dummy", "a.sh", "a.sh:2: load_format is dummy"),
        (
            """vllm serve org/m -sc '{"rejection_sample_method": "synthetic"}'""",
            "a.sh",
            "fakes accepted drafts",
        ),
        ("SGLANG_SIMULATE_ACC_LEN=3 sglang serve org/m", "a.sh", "SGLANG_SIMULATE_ACC_LEN fakes"),
        ("vllm serve org/m --enforce-eager true", "a.sh", "a.sh:1: a word follows no flag"),
        ("vllm serve org/m --config /etc/passwd", "a.sh", "more settings from /etc/passwd"),
        ("vllm serve org/a\nvllm serve org/b", "a.sh", "a.sh:2: .* --select: 1, 2"),
        ("A=xxxxxxxx\n" + "A=$A$A\n" * 40 + "vllm serve $A", "a.sh", r"a.sh:\d+: .* is over"),
        ("echo vllm serve org/m", "a.sh", "starts no vLLM"),
        ("", "a.yaml", "a.yaml:1: it starts no"),
        ("replicas: 2", "a.yaml", "a.yaml:1: .* --backend"),
        ("model: org/m\nmax-num-seqs: [1", "a.yaml", "a.yaml:2: not valid YAML"),
        ("apiVersion: v1\nkind: Pod\n  spec: x", "a.yaml", "a.yaml:3: "),
        (manifests.workload("command: [./start]"), "a.yaml", "a.yaml:12: neither the command"),
        (manifests.workload("args:\n- m\n- --seed=$(S)"), "a.yaml", "a.yaml:14: .* --var S="),
        (manifests.workload("args: [m, '--seed={{ .Values.s }}']"), "a.yaml", "Helm template"),
        ("max_batch_size: 8\nbackend: tensorrt", "a.yaml", "a.yaml:2: only trtllm-serve's PyTorch"),
        (manifests.workload("args:\n- {{ .Values.model | quote }}"), "a.yaml", "Helm template"),
    ],
    ids=range(17),
)
def test_a_refusal_names_the_place_and_the_cause(read, content, name, message):
    with pytest.raises(BadInput, match=message):
        read(content, name)


def test_one_of_several_servers_is_chosen_by_name(read):
    both = "\n---\n".join(manifests.workload(f"args: [org/{n}]", name=n) for n in ("chat", "code"))
    with pytest.raises(BadInput, match=r"several servers\. Choose with --select: chat, code"):
        read(both, "all.yaml")
    found = read(both, "all.yaml", select="code")
    assert (found.model.text, found.server["select"]) == ("org/code", {"name": "code"})


def test_a_config_map_in_the_same_file_gives_variables_and_the_config(read):
    config_map = (
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: own}\ndata:\n  MODEL: org/m\n"
        "  vllm.yaml: |\n    max-num-seqs: 8\n    max-model-len: 2048\n---\n"
    )
    container = (
        "args: [$(MODEL), --max-num-seqs=16, --config, /etc/own/vllm.yaml]\n"
        "envFrom: [{configMapRef: {name: own}}]"
    )
    found = read(config_map + manifests.workload(container), "all.yaml")
    assert (found.model.text, args(found)) == ("org/m", "--max-model-len 2048")
    assert found.baseline == {"max_num_seqs": 16}
    assert found.server is None  # Without the flag, the config's value would come into force.


def test_a_private_images_server_is_named_by_the_backend(read):
    content = manifests.workload("args: [--model, org/m]").replace(manifests.IMAGE, "own/llm:1")
    with pytest.raises(BadInput, match="name it with --backend"):
        read(content, "a.yaml")
    found = read(content, "a.yaml", backend="vllm")
    assert (found.model.text, found.server["kind"]) == ("org/m", "manifest")


@pytest.mark.parametrize("values", ["llm:\n  command: {}\n", "llm: {{command: {}}}\n"])
def test_the_values_of_any_chart_are_read(read, values):
    found = read(values.format("[vllm, serve, org/m]"), "values.yaml")
    assert (found.model.text, found.server["kind"]) == ("org/m", "manifest")


@pytest.mark.parametrize("parents", [[], ["vllm-stack"], ["spec", "values"]])
def test_production_stacks_shared_settings_are_read_at_any_depth(read, parents):
    shared = {"vllmApiKey": SECRET, "env": [{"name": "VLLM_USE_V1", "value": "1"}]}
    values = {"servingEngineSpec": shared | {"modelSpec": [{"name": "chat", "modelURL": "org/m"}]}}
    for key in reversed(parents):
        values = {key: values}
    found = read(json.dumps(values, indent=2), "values.yaml")
    assert found.settings == {"api_key_env": "VLLM_API_KEY", "env": {"VLLM_USE_V1": "1"}}


def test_compose_takes_its_env_file_and_its_volumes(read, tmp_path):
    (tmp_path / ".env").write_text("EXTRA=--max-num-seqs 8\n")
    (tmp_path / "weights/chat").mkdir(parents=True)
    service = "image: vllm/vllm-openai, command: '/m/chat ${EXTRA}', volumes: ['./weights:/m:ro']"
    found = read(f"services:\n  chat: {{{service}}}", "compose.yaml")
    assert found.baseline == {"max_num_seqs": 8}
    assert found.launch.on_this_host(found.model.text) == tmp_path / "weights/chat"


def test_a_switch_that_vllm_drops_from_its_config_is_not_in_the_baseline(read):
    found = read("model: org/m\nenable-prefix-caching: false\nmax_num_seqs: 8", "config.yaml")
    assert (found.baseline, found.server) == ({"max_num_seqs": 8}, {"kind": "vllm"})
    assert "ignores 'enable-prefix-caching: false'" in found.notes[0]


def test_sglangs_command_line_and_config_agree(read):
    config = read(
        "model-path: org/m\ntp-size: 2\nmem-fraction-static: 0.8\ncontext-length: 4096", "c.yml"
    )
    script = read(
        "python3 -m sglang.launch_server --model-path org/m --tp 2 --mem-frac 0.8 "
        "--context-length 4096"
    )
    for found in (config, script):
        assert (found.backend, args(found)) == ("sglang", "--context-length 4096")
        assert found.baseline == {"tp_size": 2, "mem_fraction_static": 0.8}


def test_trtllm_serves_flags_and_its_config_are_joined(read, tmp_path):
    (tmp_path / "extra.yaml").write_text(
        "kv_cache_config: {dtype: fp8, max_attention_window: [512]}\ncuda_graph_config: null\n"
        "trust_remote_code: true"
    )
    found = read(
        "mpirun -n 1 trtllm-serve org/m --backend pytorch --tp_size=2 --max_seq_len 4096 "
        "--extra_llm_api_options /etc/extra.yaml"
    )
    assert found.baseline == {"tp_size": 2, "kv_cache_dtype": "fp8", "cuda_graph_mode": False}
    assert found.fixed == {"max_seq_len": 4096, "kv_cache_config.max_attention_window": "[512]"}
    assert found.server == {"kind": "trtllm-serve", "path": tmp_path / "extra.yaml"}
    assert found.settings == {}


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("llama-server -hf org/m:Q8_0 -c 8192 -np 2 -ngl -1 --jinja --temp 0.2", "serve.sh"),
        ("[*]\nc = 8192\nngl = -1\n[chat]\nhf = org/m:q8_0\nnp = 2\ntemp = 0.2", "models.ini"),
        (
            "LLAMA_ARG_HF_REPO=org/m:Q8_0\nLLAMA_ARG_CTX_SIZE=8192\nLLAMA_ARG_N_PARALLEL=2\n"
            "LLAMA_ARG_N_GPU_LAYERS=-1\nLLAMA_ARG_TEMP=0.2",
            "llama-server",
        ),
    ],
    ids=["script", "presets", "variables"],
)
def test_llama_servers_three_forms_agree(read, content, name):
    found = read(content, name)
    assert (found.backend, found.model.text, found.context_tokens) == ("llama-cpp", "org/m", 4096)
    expected = {"quantization": "Q8_0", "parallel": 2, "ctx_size": 8192, "gpu_layers": "auto"}
    assert found.baseline == expected
    assert "temp" in found.notes[0]


def test_grps_has_its_own_defaults_and_not_the_benchmarks(read):
    found = read((ROOT / "include/configs/servers/grps.yml").read_text(), "inference.yml")
    assert found.baseline == {"enable_chunked_context": False, "enable_kv_cache_reuse": False}
    assert found.server == {"kind": "grps", "runtime": found.settings["trtllm_version"]}


def test_grpss_engine_gives_the_build_options(read, tmp_path, shared):
    (tmp_path / "engine").mkdir()
    real = shared / "samples/nvidia/engine-config-0.17.0.post1.json"
    shutil.copy(real, tmp_path / "engine/config.json")
    config = (ROOT / "include/configs/servers/grps.yml").read_text()
    found = read(config.replace("gpt_model_path:", "gpt_model_path: engine"), "inference.yml")
    built = json.loads(real.read_text())["build_config"]
    assert found.settings == {"trtllm_version": "0.17.0.post1"}
    assert found.baseline["max_batch_size"] == built["max_batch_size"]
    assert found.fixed["max_seq_len"] == built["max_seq_len"]
