"""The commands and rules of the sglang backend, against SGLang's own parser and start-up checks."""

import itertools
import json
import re

import pytest

from enginesweep.backends.interface import CommandContext
from enginesweep.backends.server_flags.read_back import ServerView
from enginesweep.backends.server_flags.syntax import flag_of
from enginesweep.backends.sglang.backend import BACKEND
from enginesweep.backends.sglang.flags import SYNTAX, WITH_OPPOSITES
from enginesweep.core.config.space import Candidate
from enginesweep.core.option_data import as_data
from enginesweep.formats import sweep_file
from enginesweep.host.devices import detect
from enginesweep.search import shuffle
from enginesweep.steps import doctor, recipes
from enginesweep.steps.trial.read_back import uncounted_devices
from support import sglang

pytestmark = pytest.mark.slow

DRAFT = {"speculative_algorithm": ["EAGLE", "NEXTN", "NGRAM", "STANDALONE", None]}
GRIDS = [
    {"tp_size": [2, 8], "attn_dp_size": [None, 2, 4], "dp_size": [1, 2], "page_size": [1, 64]}
    | {"chunked_prefill_size": [-1, 2112, "8k"], "schedule_conservativeness": 0.7},
    {"tensor_parallel_size": 4, "dp": [1, 2, 8], "enable_dp_attention": [True, False]}
    | {"enable_dp_lm_head": [True, False], "chunked_prefill_size": 4096},
    DRAFT | {"tp_size": 2, "attn_dp_size": [1, 2], "pp_size": [1, 2]},
    {"speculative_algorithm": ["EAGLE", "NGRAM"], "speculative_num_steps": [None, 3]}
    | {"speculative_eagle_topk": [None, 1, 4], "speculative_num_draft_tokens": [None, 4, 8]},
    {"speculative_algorithm": "EAGLE3", "speculative_num_steps": 3}
    | {"speculative_num_draft_tokens": 4, "speculative_eagle_topk": [1, 2], "page_size": [None, 64]}
    | {"attention_backend": ["trtllm_mha", "flashinfer", "torch_native"]},
    {"attention_backend": [None, "fa3", "triton"], "kv_cache_dtype": ["bf16", "fp8_e5m2"]}
    | {"quantization": [None, "fp8"], "dtype": "half"},
    {"enable_hicache": [True, False], "disable_radix_cache": [True, False]},
    {"enable_torch_compile": [True, False], "disable_cuda_graph_padding": [True, False]},
    {"context_length": ["4k", 8193], "enable_tf32_matmul": [True, False]},
    {"tp_size": 4, "ep_size": [1, 2, 4], "moe_runner_backend": ["auto", "flashinfer_cutlass"]},
    {"tp_size": 4, "ep_size": [None, 2, 4], "moe_a2a_backend": "deepep"},
    {"tp_size": 4, "moe_dense_tp_size": [1, 2, 4]},
]


@pytest.fixture
def project(project, tmp_path, monkeypatch):
    sglang.worker(tmp_path / "worker", monkeypatch)
    project.model = sglang.write_model(tmp_path / "model", sglang.MIXTRAL)
    return project


def space(options, **keys):
    return {"backend": "sglang", "hardware": "H100", "options": options, **keys}


def jobs_of(project, *spaces):
    plan = project.write(*spaces).start().plan
    return [
        recipes.job_of(plan, Candidate.of(position, own, own.point(index)))
        for position, own in enumerate(plan.sweep.spaces)
        for index in range(own.size)
    ]


def verdicts(jobs):
    """Returns what SGLang makes of the command of each job, which is spelt by SGLang's help."""
    found, _ = BACKEND.find_toolchain(jobs[0], detect.probe())
    assert found.version == sglang.VERSION
    places = CommandContext(model_dir=jobs[0].model.folder, port="8123", toolchain=found)
    cases = [
        {
            "words": BACKEND.recipe(job).serve(places).arguments[1:],
            "capability": job.hardware.compute_capability,
        }
        for job in jobs
    ]
    return sglang.ask(cases)["results"]


def trouble(job, result):
    """Returns SGLang's refusal, or how it would not run as asked."""
    if "error" in result:
        return result["error"]
    found = BACKEND.flags.read_settings(
        ServerView({"/server_info": json.dumps(result["info"])}.get)
    )
    assert "max_running_requests" in found
    return BACKEND.flags.differences(job.options, found) or uncounted_devices(job, found)


def test_plan_excludes_just_what_sglang_refuses_or_changes(project):
    older = space({"attention_backend": ["trtllm_mha", "triton"]}, hardware="A100-80GB")
    ranks_in_args = space({"enable_dp_attention": True}, args=["--tp", "2", "--dp", "2"])
    jobs = jobs_of(project, *map(space, GRIDS), older, ranks_in_args)
    jobs = [job for job in jobs if " devices, and " not in (BACKEND.objection(job) or "")]
    judged = [
        (job.options, BACKEND.objection(job), trouble(job, result))
        for job, result in zip(jobs, verdicts(jobs), strict=True)
    ]
    assert [one for one in judged if bool(one[1]) != bool(one[2])] == []
    assert 50 < sum(bool(ours) for _, ours, _ in judged) < len(judged) - 50


def test_sglang_takes_the_candidates_of_options_auto(project):
    workload = {"input_tokens": 2048, "shared_prefix_tokens": 1024, "concurrency": [4, 256]}
    plan = project.write(space("auto"), workload=workload | {"requests": None}).start().plan
    drawn = itertools.islice(shuffle.draw(0, plan.sweep.spaces[0], seed=0), 200)
    jobs = [recipes.job_of(plan, one) for one in drawn if not recipes.objection(plan, one)][:25]
    assert len(jobs) > 10
    assert not any(map(trouble, jobs, verdicts(jobs)))


def test_every_kind_of_value_reaches_sglang_as_it_was_meant(project):
    options = {
        "disable_radix_cache": [True, False],
        "enable_fused_qk_norm_rope": [True, False, None],
        "cuda_graph_bs_decode": [[1, 2, 4]],
        "preferred_sampling_params": {"temperature": 0, "stop": ["a b"]},
        "mem_fraction_static": 0.8,
        "weight_version": "-rc 1",
    }
    args = ["--tp", "2", "--trust-remote-code", "--served-model-name=chat", "--sleep-on-idle"]
    jobs = jobs_of(project, space(options, args=args))
    for job, result in zip(jobs, verdicts(jobs), strict=True):
        wanted = {name: as_data(value) for name, value in job.options.items() if value is not None}
        wanted |= {"tp_size": 2, "served_model_name": "chat", "enable_cache_report": True}
        wanted |= {"model_path": str(project.model), "host": "127.0.0.1", "port": 8123}
        assert {name: result["parsed"][name] for name in wanted} == wanted
        assert not trouble(job, result)


def test_the_syntax_is_that_of_the_parser():
    arguments = sglang.ask([])["arguments"][1:]
    option_of = {name: SYNTAX.option(one["names"][0]) for one in arguments for name in one["names"]}
    for alias, option in SYNTAX.aliases.items():
        flag = flag_of(alias)
        meant = [flag] if flag in option_of else [n for n in option_of if n.startswith(flag)]
        assert [option_of[name] for name in meant] == [option], alias
    for one in arguments:
        option = option_of[one["names"][0]]
        for name in set(one["names"]) - {"--model"}:  # A sweep may give neither of its spellings.
            flag, *rest = SYNTAX.parse([name] if one["nargs"] == 0 else [name, "1", "2"])
            assert flag.option == option
            assert len(rest) == (one["nargs"] in (None, "?")), name
        assert (option in WITH_OPPOSITES) == (one["action"] == "BooleanOptionalAction")
        assert bool(re.fullmatch(SYNTAX.lists, option)) == (one["nargs"] in ("*", "+"))


def test_doctor_holds_the_flags_to_sglangs_help(project):
    causes = {
        "Did you mean --cuda-graph-max-bs-decode?": space({"cuda_graph_max_bs": 8}),
        "has no flag --max-num-seqs.": space({}, args=["--max-num-seqs", "8"]),
        "It has auto, fp8_e5m2, fp8_e4m3": space({"kv_cache_dtype": "fp8"}),
        "takes no value": space({"disable_radix_cache": 1}),
    }
    good = space({}, args=["--schedule-pol", "lpm", "--model-type", "llm"])
    file = sweep_file.load(project.write(*causes.values(), good).file)
    checks = doctor.diagnose([file], None).checks
    failed = [str(c) for c in checks if (c.subject, c.status) == ("Backend sglang", "failed")]
    assert len(failed) == len(causes)
    assert all(cause in one for cause, one in zip(causes, failed, strict=True))
