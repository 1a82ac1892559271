"""The `manifest` kind: what it writes, what it leaves alone and what it refuses."""

import json
from textwrap import indent

import pytest
import yaml

from enginesweep.core.errors import BadInput
from enginesweep.core.model import Model
from enginesweep.core.records.decisions import FileChange
from enginesweep.core.records.run import Toolchain
from enginesweep.servers import KINDS
from enginesweep.servers.manifest import checkpoint, find, flags
from enginesweep.servers.manifest.wanted import syntax_of
from enginesweep.steps.server_configs import diffs
from support import pages
from support.deployables import objection, release, render, target
from support.manifests import (
    COMPOSE,
    DEPLOYMENT,
    FILES,
    HELM_VALUES,
    KSERVE,
    LEADER_WORKER_SET,
    SECRET,
    STATEFUL_SET,
    WINNER,
    edited,
    workload,
)

VLLM = syntax_of("vllm")
FP8 = {"model": Model(id="org/m-fp8", commit="abc1"), "live_model": Model(id="org/m")}
each_file = pytest.mark.parametrize("before", FILES.values(), ids=FILES)


def server(content):
    (line,) = find.servers(find.command_lines(content))
    return line


def by_flags(before, templates, name="a.yaml", **keys):
    new = release("command", {"n": 128, "on": True, "off": False, "none": None})
    return render("manifest", name, before.encode(), new, flags=templates, **keys).decode()


def cautions(before, new, **keys):
    own = target("manifest", "a.yaml", **keys)
    return " ".join(KINDS["manifest"].config.cautions(own, {own.path: before.encode()}, new))


@each_file
def test_a_changed_value_changes_no_other_byte(before):
    same = {"tensor_parallel_size": 2, "enforce_eager": True}
    assert edited(before, same | {"max_num_seqs": 64}) == before
    assert edited(before, same | {"max_num_seqs": 128}) == before.replace("64", "128")


@each_file
def test_a_winner_gets_its_flags_its_variables_and_its_devices(before):
    line = server(after := edited(before, WINNER))
    now = flags.options(line, VLLM)
    for option, value in WINNER.items():
        assert option.startswith("env.") or flags.is_same(now.get(option), value), option
    assert (now["api_key"], now["max_model_len"]) == (SECRET, 8192)
    assert line.env["VLLM_USE_DEEP_GEMM"] == "1"
    assert line.accelerators * line.container.pods == 4
    assert edited(after, WINNER) == after
    assert edited(before.replace("\n", "\r\n"), WINNER) == after.replace("\n", "\r\n")


@each_file
def test_what_only_the_last_champion_had_is_taken_away_again(before):
    own = {"kv_cache_dtype": "fp8", "enable_expert_parallel": True}
    assert edited(edited(before, own), {}, live_options=own) == before
    assert edited(before, {}, live_options={"tp": 2}, args=["-tp", "2"]) == before


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("args: [m, --a, 1, --gone, x]", 'args: [m, --a, "128", --new, "0.5"]'),
        ("args: ['m', '--gone', '--a=1']", "args: ['m', '--a=128', '--new=0.5']"),
        (
            "command: [vllm, serve, --gone]\nargs: [x, --a, &a '1']",
            "command: [vllm, serve]\nargs: [--a, &a '128', --new, \"0.5\"]",
        ),
        (
            'args: [\n  "--a", "1",  # one\n  "--gone", "x"  # two\n]',
            'args: [\n  "--a", "128",  # one\n  # two\n  "--new", "0.5"\n]',
        ),
        (
            "args:\n  - --gone  # why\n  # more\n  - x\n  - --a\n  - '1'\n# end",
            "args:\n  # why\n  # more\n  - --a\n  - '128'\n  - --new\n  - \"0.5\"\n# end",
        ),
        (
            "command: [sh, -c]\nargs:\n- |\n  vllm serve m \\\n    --gone x --a '1' > f  # c\n  b",
            "command: [sh, -c]\nargs:\n- |\n  vllm serve m \\\n    --a '128' \\\n    --new 0.5"
            " > f  # c\n  b",
        ),
        (
            'command: [sh, -c, "echo \\"\\u00e4\\"\\nvllm serve --a=\\"1\\" --gone"]',
            'command: [sh, -c, "echo \\"\\u00e4\\"\\nvllm serve --a=\\"128\\" --new=0.5"]',
        ),
        (
            "command: [sh, -c, 'vllm serve \"$@\"', --, --a, '1']",
            "command: [sh, -c, 'vllm serve \"$@\"', --, --a, '128', --new, \"0.5\"]",
        ),
        (
            'args:\n- |\n  A=(\n    --a 1  # c\n    --gone\n  )\n  vllm serve m "${A[@]}"',
            'args:\n- |\n  A=(\n    --a 128  # c\n    --new 0.5\n  )\n  vllm serve m "${A[@]}"',
        ),
        (
            "args: [--a, '1', --a, '2']",
            "args: [--a, '128', --a, '128', --new, \"0.5\"]",
        ),
        ("tty: true", 'tty: true\nargs:\n  - --a\n  - "128"\n  - --new\n  - "0.5"'),
    ],
)
def test_an_edit_follows_the_layout_that_is_there(before, after):
    templates = {"--a": "{n}", "--new": 0.5, "--gone": "{none}"}
    assert by_flags(workload(f"{before}\n"), templates) == workload(f"{after}\n")


@pytest.mark.parametrize(
    ("before", "value", "after"),
    [
        ("m", {"--enforce-eager": "{on}"}, "m --enforce-eager"),
        ("--fast m", {"--fast": "{off}"}, "m"),
        ("m --enable-x", {"--enable-x": "{off}"}, "m --no-enable-x"),
        ("m --no-enable-x", {"--enable-x": "{on}"}, "m --enable-x"),
        ("m --no-enable-x", {"--no-enable-x": "{off}"}, "m"),
        ("m --cache True", {"--cache": "{off}"}, "m --cache False"),
        ("m --max_num_seqs 1 -tp 1", {"--max-num-seqs": 2}, "m --max_num_seqs 2 -tp 1"),
        ("m --a 0.90", {"--a": 0.9}, "m --a 0.90"),
        ("m --a -1 -O2", {"--a": "-x", "--optimization-level": 3}, "m --a=-x -O3"),
        ("m -cc.level 1", {"--compilation-config": "{}"}, "m --compilation-config '{}'"),
        ("m -cc.a 1", {"--compilation-config.b": 2}, "m -cc.a 1 -cc.b 2"),
        ("m --a ${A:-1}", {"--a": 1}, "m --a 1"),
        ("m", {"--a": "$HOME; b"}, "m --a '$$HOME; b'"),
        ("m", {"--a": '{"b": 1}'}, '"m --a \'{\\"b\\": 1}\'"'),
        ("sh -c 'vllm serve m'", {"--a": "b c"}, "sh -c 'vllm serve m --a '\\''b c'\\'''"),
    ],
)
def test_flags_and_switches_are_spelt_as_the_server_reads_them(before, value, after):
    service = "services:\n  chat:\n    image: vllm/vllm-openai\n    command: {}\n".format
    assert by_flags(service(before), value) == service(after)


def test_a_switch_is_spelt_as_the_trials_server_has_it():
    switches = (("--disable-log-stats", ""), ("--calculate-kv-scales", "--no-calculate-kv-scales"))
    toolchain = Toolchain(name="vllm", version="1", switches=switches)
    before = workload("args: [--calculate-kv-scales, m, --disable-log-stats]\n")
    settings = {"disable_log_stats": False, "calculate_kv_scales": None}
    assert edited(before, settings, toolchain=toolchain) == workload("args: [m]\n")


def test_json_stays_json_and_a_script_a_script():
    before = json.dumps(yaml.safe_load(workload("args: [m]\n")), indent=2)
    after = json.loads(edited(before, {"max_num_seqs": 8, "env.A": 1}))
    (container,) = after["spec"]["template"]["spec"]["containers"]
    assert container["args"] == ["m", "--max-num-seqs", "8"]
    assert container["env"] == [{"name": "A", "value": "1"}]
    script = "#!/bin/sh\nexport A=1\npip install --user x\n./serve --n 1 &\nwait\n"
    assert by_flags(script, {"--n": 2}, "run", env={"A": 2}) == script.replace("1", "2")


@pytest.mark.parametrize(
    ("before", "old", "new"),
    [
        (DEPLOYMENT, 'value: "8192"', 'value: "4096"'),
        (STATEFUL_SET, "export LENGTH=8192", "export LENGTH=4096"),
        (COMPOSE, "- HF_TOKEN", "- HF_TOKEN\n      - LENGTH=4096"),
        (COMPOSE.replace("- HF_TOKEN", "LENGTH: 1"), "LENGTH: 1", 'LENGTH: "4096"'),
    ],
)
def test_a_variable_is_set_where_it_is_in_force(before, old, new):
    assert edited(before, {"env.LENGTH": 4096}) == before.replace(old, new)


def test_a_null_variable_is_removed_and_a_flag_that_has_its_value_from_one_stays():
    gone = '        - name: LENGTH\n          value: "8192"\n'
    assert edited(DEPLOYMENT, {"env.LENGTH": None}) == DEPLOYMENT.replace(gone, "")
    assert edited(DEPLOYMENT, {"max_model_len": 8192}) == DEPLOYMENT


@each_file
def test_another_checkpoint_is_served_under_the_old_name(before):
    line = server(after := edited(before, {"model": "org/m-fp8"}, **FP8))
    assert checkpoint.named(line, VLLM) == "org/m-fp8"
    if before == KSERVE:
        assert after == before.replace("hf://org/m", '"hf://org/m-fp8:abc1"')
    else:
        now = flags.options(line, VLLM)
        assert (now["revision"], now["served_model_name"]) == ("abc1", "org/m")
    assert edited(after, {"model": "org/m-fp8"}, **FP8) == after


def test_a_model_on_a_volume_stays_while_the_model_does():
    before = workload("args: [/models/m]\n")
    assert edited(before, {"model": None, "revision": "abc1"}) == before


def test_every_pod_of_a_group_gets_its_share_of_the_devices():
    after = edited(LEADER_WORKER_SET, {"tensor_parallel_size": 8})
    assert after == LEADER_WORKER_SET.replace('gpu: "1"', 'gpu: "4"').replace("size=2", "size=8")
    with pytest.raises(BadInput, match="2 pods, which cannot share 1 device evenly"):
        edited(LEADER_WORKER_SET, {"tensor_parallel_size": 1})


def test_a_group_whose_pods_all_start_the_server_is_edited_through_a_list():
    before = LEADER_WORKER_SET.replace("ray start --address", "vllm serve -tp 2 --address")
    both, new = [{"role": "leader"}, {"role": "worker"}], release("vllm", {"tp": 4})
    after = render("manifest", "a.yaml", before.encode(), new, select=both).decode()
    assert [
        (flags.options(line, VLLM)["tensor_parallel_size"], line.accelerators)
        for line in find.command_lines(after)
    ] == [(4, 2), (4, 2)]
    assert "must agree" in cautions(before, new, select=both[0])
    assert "must agree" not in cautions(before, new, select=both)


@pytest.mark.parametrize(
    ("words", "settings", "count"),
    [
        ("--tp 2", {"tp_size": 4, "dp_size": 2}, 8),
        ("--tp 2 --pp-size 2", {"tp_size": None}, 2),
        ("--tp 2", {"tp_size": 8, "dp_size": 8, "enable_dp_attention": True}, 8),
        ("--tp 2", {"tp_size": 2}, 4),
    ],
)
def test_the_count_of_devices_changes_only_with_the_parallel_sizes(words, settings, count):
    limits = "resources: {limits: {amd.com/gpu: 4}}\n"
    before = workload(f"command: [sh, -c, python -m sglang.launch_server {words}]\n{limits}")
    after = render("manifest", "a.yaml", before.encode(), release("sglang", settings)).decode()
    assert after.endswith(f"amd.com/gpu: {count}}}}}\n")


@pytest.mark.parametrize("count", ["1", "4", "'${TP:-2}'"])
def test_a_size_that_had_only_a_default_gets_its_count(count):
    before = "services:\n  a:\n    command: vllm serve m -tp ${TP:-2}\n"
    before += f"    gpus: [{{count: {count}}}]\n"
    assert server(edited(before, {"tensor_parallel_size": 2})).accelerators == 2
    assert edited(before, {"max_num_seqs": 2}).endswith(f"count: {count}}}]\n")


@pytest.mark.parametrize(
    "start",
    [
        "CUDA_VISIBLE_DEVICES=GPU-89,GPU-32 vllm serve",
        "docker run --gpus 2 vllm/vllm-openai",
        "docker run --gpus=device=0,1 vllm/vllm-openai",
        """docker run --gpus '"device=0,1"' vllm/vllm-openai""",
    ],
)
def test_a_script_gets_no_more_ranks_than_it_has_devices(start):
    script = f"#!/bin/sh\n{start} m\n"
    assert edited(script, {"tp": 2}).endswith("m --tensor-parallel-size 2\n")
    with pytest.raises(BadInput, match=r"needs 4 devices, and its \S+ has 2"):
        edited(script, {"tp": 4})


def test_what_is_live_through_a_config_is_counted_and_never_taken_for_removed():
    before = workload("args: [--config, c.yaml]\nresources: {limits: {nvidia.com/gpu: 4}}\n")
    live = {"tensor_parallel_size": 4, "kv_cache_dtype": "fp8"}
    after = edited(before, live | {"tensor_parallel_size": 1}, live_options=live)
    assert server(after).accelerators == 1
    with pytest.raises(BadInput, match="must lose --kv-cache-dtype, which it gets from its --conf"):
        edited(before, live | {"kv_cache_dtype": None}, live_options=live)


def test_a_command_space_sets_the_devices_by_its_flags_or_by_gpus():
    assert server(by_flags(DEPLOYMENT, {"--tensor-parallel-size": 8})).accelerators == 8
    assert server(by_flags(DEPLOYMENT, {}, gpus="{n}")).accelerators == 128


def test_the_chart_gets_its_own_keys_where_it_has_them():
    settings = {"dtype": "half", "max_model_len": "128k", "enable_prefix_caching": False}
    settings |= {"enforce_eager": None, "tensor_parallel_size": None}
    (spec,) = yaml.safe_load(edited(HELM_VALUES, settings))["servingEngineSpec"]["modelSpec"]
    assert spec["requestGPU"] == 1
    assert spec["vllmConfig"] == {
        "enablePrefixCaching": False,
        "maxNumSeqs": 64,
        "extraArgs": ["--api-key", SECRET, "--max-model-len", "128k"],
        "dtype": "half",
    }


def test_a_charts_values_are_found_inside_another_file():
    before = "kind: HelmRelease\nspec:\n  values:\n" + indent(HELM_VALUES, "    ")
    assert edited(before, {"max_num_seqs": 128}) == before.replace("64", "128")
    assert by_flags("llm:\n  extraArgs: []\n", {"--a": "b"}) == "llm:\n  extraArgs: [--a, b]\n"


def test_a_command_that_only_one_service_inherits_is_edited_at_its_anchor():
    one = "x-a: &a\n  command: vllm serve --n 1\nservices:\n  a:\n    <<: *a\n"
    assert by_flags(one, {"--n": 2}) == one.replace("1", "2")
    with pytest.raises(BadInput, match="YAML anchors"):
        by_flags(f"{one}  b: *a\n", {"--n": 2}, select={"name": "a"})


TWO = DEPLOYMENT + "---\n" + workload("args: [m]\n", name="code")
SHELL = "command: [sh, -c, '{}']\n".format


@pytest.mark.parametrize(
    ("before", "settings", "message"),
    [
        (TWO, {}, r"2 command lines.*\{name: chat\} \(line 28\), \{name: code\} \(line 65\)"),
        ("a: 1\n", {}, "no container"),
        (workload(SHELL("python -m sglang.launch_server")), {}, "'backend: sglang'"),
        (workload(SHELL('A="--a 1"; vllm serve m $A')), {"a": None}, "--a from a variable"),
        (workload("args: [--max-num-seqs 1]\n"), {"max_num_seqs": 2}, "are one word"),
        (workload("args: [m]\nargs: [m]\n"), {}, "'args' twice"),
        (workload("args: [-cc, '{}']\n"), {"compilation_config.mode": 1}, "as a whole"),
        (workload("args: [--a, &a '1']\ntty: *a\n"), {"a": 2}, "YAML anchors"),
        (DEPLOYMENT, {"env.HF_TOKEN": "x"}, "valueFrom"),
        (DEPLOYMENT.replace("size=2", "size=16"), {"tp": 8}, "has 2 of the 16 devices"),
        (COMPOSE.replace("count: 2", "device_ids: ['0', '1']"), {"tp": 4}, "device_ids has 2"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_what_cannot_be_done_exactly_is_refused_with_the_remedy(before, settings, message):
    with pytest.raises(BadInput, match=message):
        edited(before, settings)


def test_select_picks_one_and_a_wrong_one_gets_the_choices():
    after = by_flags(TWO, {"--concurrency": 3}, select={"container": "proxy"})
    assert after == TWO.replace('concurrency, "2"', 'concurrency, "3"')
    with pytest.raises(BadInput, match=r"nothing in it is \{name: cat\}.*\{name: chat\}"):
        by_flags(TWO, {"--a": 1}, select={"name": "cat"})


def test_a_space_that_it_cannot_serve_is_named():
    assert objection("manifest", release("vllm", {})) is None
    assert "only the vllm" in objection("manifest", release("sglang", {}), backend="vllm")
    assert "needs 'flags'" in objection("manifest", release("command", {"a": 1}))
    assert "{b} has no value" in objection("manifest", release("command", {}), flags={"-b": "{b}"})


def test_flags_that_no_trial_had_are_named():
    args = ("--max-model-len", "8192", "-tp", "2")
    said = cautions(DEPLOYMENT, release("vllm", {"max_num_seqs": 8}, args=args))
    assert "differs from the trials in --enforce-eager, which" in said
    args += ("--enforce-eager",)
    assert cautions(DEPLOYMENT, release("vllm", {"max_num_seqs": 8}, args=args)) == ""
    of_the_host = workload("args: [m, --disable-log-requests, --download-dir, /models]\n")
    assert cautions(of_the_host, release("vllm", {})) == ""
    assert "from a variable" in cautions(workload(SHELL("vllm serve m $MORE")), release("vllm", {}))
    assert "no sign of" in cautions("args: [--save]\n", release("vllm", {}))
    assert "spelling" in cautions(DEPLOYMENT, release("command", {}), flags={"--max-num-seq": 1})


def change(before, after):
    return FileChange(path="a.yaml", before=before.encode(), after=after.encode())


@each_file
def test_a_diff_names_what_changes_and_shows_no_secret(before):
    shown = diffs.diff([change(before, edited(before, WINNER))])
    assert f"@@ {server(before).title} @@" in shown
    assert "- --enforce-eager\n" in f"{shown}\n"
    assert "VLLM_USE_DEEP_GEMM" in shown
    assert SECRET not in shown
    assert "8192" not in shown
    assert SECRET not in diffs.diff([change(before, before.replace(SECRET, f"{SECRET}2"))])


@each_file
def test_an_edit_by_hand_is_shown_only_where_it_undoes_ours(before):
    ours = change(before, after := edited(before, {"max_num_seqs": 128}))
    shown = diffs.edit_since(ours, after.replace("128", "96").replace("8192", "1234").encode())
    assert "96" in shown
    assert "1234" not in shown


def test_the_documented_promotion_gives_the_documented_diff():
    (entry,) = yaml.safe_load(pages.example("manifest.md", "promote:"))["promote"]["servers"]
    before = pages.example("manifest.md", "kind: Deployment")
    settings = {"max_num_seqs": 256, "tensor_parallel_size": 2, "enforce_eager": None}
    after = render(before=before.encode(), new=release("vllm", settings), **entry)
    shown = diffs.diff([FileChange(path=entry["path"], before=before.encode(), after=after)])
    assert shown.strip() == pages.example("manifest.md", "@@ document").strip()
