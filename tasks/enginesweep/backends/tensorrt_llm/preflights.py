"""What the installed toolchain is asked before a build is paid for.

Each check is a few lines for the toolchain's own Python, passed as text so that they also run
inside a container. A release that lacks what they import is not checked, and gets a warning.
"""

import json
import re
from collections.abc import Sequence
from functools import partial

from enginesweep.backends.interface import CommandContext, Job, Preflight, Runner
from enginesweep.backends.tensorrt_llm import (
    checks,
    effective,
    model_optimizer,
    serve_config,
    toolchain,
)
from enginesweep.core.config.space import Options
from enginesweep.core.errors import FailureKind, TrialFailure
from enginesweep.host import secrets

RULE = "llm_args"
_PROGRAM = """\
import json, os, sys
outcome = 'unchecked'
try:
{imports}
    outcome = 'failed'
{check}
    outcome, why = 'passed', ''
except Exception as error:
    why = type(error).__name__ + ': ' + str(error)
    outcome = outcome if isinstance(error, {failures}) else 'unchecked'
print('\\npreflight:', json.dumps([outcome, why]))"""
# The two steps that trtllm-serve takes from its YAML to its arguments.
_CONFIG = _PROGRAM.format(
    failures="(ValueError, TypeError, AssertionError)",
    imports="""\
    import yaml
    from tensorrt_llm.llmapi.llm_args import TorchLlmArgs, update_llm_args_with_extra_dict""",
    check="""\
    given = {'model': sys.argv[1], 'backend': 'pytorch'}
    TorchLlmArgs(**update_llm_args_with_extra_dict(given, yaml.safe_load(open(sys.argv[2]))))""",
)
_CALIBRATION = _PROGRAM.format(
    failures="Exception",
    imports="""\
    from modelopt.torch.utils import dataset_utils as utils
    samples = getattr(utils, 'get_dataset_samples', None) or utils._get_dataset_samples""",
    check="""\
    for name in sys.argv[1].split(','): samples(name, 1)""",
)
# As summarize.py loads them.
_ROUGE = _PROGRAM.format(
    failures="Exception",
    imports="""\
    import datasets, evaluate""",
    check="""\
    evaluate.load(sys.argv[1] if os.path.exists(sys.argv[1]) else 'rouge')
    datasets.load_dataset(sys.argv[2], '3.0.0', split='test')[0]['article']""",
)


def _outcome(output: str, what: str, kind: FailureKind, remedy: str) -> list[str]:
    printed = re.search(r"^preflight: (\[.*\])$", output, re.M)
    outcome, why = json.loads(printed[1]) if printed else ("unchecked", "the check printed nothing")
    why = secrets.excerpt(" ".join(why.split()), 600).rstrip(".")
    if outcome == "failed":
        raise TrialFailure(kind, f"{what} failed before the build: {why}. {remedy}")
    return [] if outcome == "passed" else [f"Not checked before the build: {what} ({why})."]


def _config(job: Job, context: CommandContext, run: Runner) -> Sequence[str]:
    path = f"{context.work_dir}/{serve_config.FILE_NAME}"
    output = run(
        toolchain.command(job, context, ["python3", "-c", _CONFIG, context.model_dir, path])
    )
    remedy = f"Correct the option. If trtllm-serve takes it, add {RULE} to 'skip_checks'."
    return _outcome(output, "validating the config with LlmArgs", "invalid", remedy)


def _quantizer(job: Job, context: CommandContext, run: Runner) -> Sequence[str]:
    """Checks that hf_ptq.py starts and can load its calibration data.

    The script's help imports all that it needs, and so fails in a checkout of another release.
    """
    version = None
    try:
        version, path = model_optimizer.inspect(job, context, run)
        run(model_optimizer.python(job, context, path, "--help"))
    except TrialFailure as failure:
        installed = f"nvidia-modelopt {version}" if version else "no nvidia-modelopt"
        raise TrialFailure(
            "unavailable",
            f"hf_ptq.py cannot start, in a Python that has {installed}. It needs the release of "
            f"its checkout. Check out that tag, or set {model_optimizer.PYTHON_VARIABLE} or the "
            f"space's 'quantize_python' to a Python that has it. It {failure}",
            failure.log_tail,
        ) from None
    words = ("-c", _CALIBRATION, model_optimizer.dataset(job))
    output = run(model_optimizer.python(job, context, *words))
    remedy = (
        "Before 0.43, Model Optimizer takes only the names that its help lists, and downloads "
        "them. From 0.43, 'calib_dataset' can be a folder or a .jsonl file."
    )
    return _outcome(output, "loading the calibration data", "unavailable", remedy)


def _rouge(job: Job, context: CommandContext, run: Runner) -> Sequence[str]:
    run(toolchain.script(job, context, checks.SUMMARIZE, ["--help"]))
    metric = toolchain.data(job, "rouge_dir") or ""
    articles = checks.articles_folder(job, context) or checks.ARTICLES_NAME
    output = run(toolchain.command(job, context, ["python3", "-c", _ROUGE, metric, articles]))
    remedy = (
        "Install rouge_score and datasets==2.19.2 beside TensorRT-LLM. On a worker with no "
        "internet, set the space's rouge_dataset_dir and rouge_dir."
    )
    return _outcome(output, "loading the ROUGE metric and its articles", "unavailable", remedy)


def _inputs(job: Job, *keys: str) -> Options:
    return {key: job.space.settings.get(key) for key in keys}


def for_serving(job: Job, settings: Options, *, quantizes: bool) -> list[Preflight]:
    found = []
    if effective.checks(job, RULE):
        found.append(Preflight("config", partial(_config, job), serve_config.mapping(settings)))
    if quantizes:
        inputs = _inputs(job, "source", "quantize_python", "calib_dataset")
        found.append(Preflight("quantizer", partial(_quantizer, job), inputs))
    return found


def for_engine(job: Job) -> list[Preflight]:
    if (job.plan and not job.plan.sweep.quality) or not checks.wants(job, "run_summarize_py"):
        return []
    inputs = _inputs(job, "source", "rouge_dataset_dir", "rouge_dir")
    return [Preflight("rouge", partial(_rouge, job), inputs)]
