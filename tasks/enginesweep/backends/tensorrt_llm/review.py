"""Holds a tensorrt-llm space against its recipe, its model and its goal."""

import os
from collections.abc import Iterator
from pathlib import Path

from enginesweep.backends.interface import Job
from enginesweep.backends.tensorrt_llm import (
    benchmark,
    checkpoint,
    checks,
    effective,
    loads,
    options,
    preflights,
    rules,
    toolchain,
    yaml_options,
)
from enginesweep.core.config.space import ENV_PREFIX, Space
from enginesweep.core.errors import Problem, suggest
from enginesweep.core.fields import Scalar, refuse_unknown_keys
from enginesweep.core.model import Model
from enginesweep.core.records.run import Plan
from enginesweep.models import resolve

_OVERRIDES = (*effective.BY_BUILDER, *effective.AT_LOAD, *effective.WHEN_SERVED)
_REMOTE_CODE = "remote_code"
RULE_NAMES = [one.name for one in (*rules.ALL, *_OVERRIDES)]
RULE_NAMES += [_REMOTE_CODE, yaml_options.RULE, preflights.RULE]
# Unpadded, only these batches and the powers of two above them have a CUDA graph.
_EVERY_BATCH_HAS_A_GRAPH = 32
_MANY_USERS = 256
_ENGINE_KEYS = (
    "trtllm_model_family",
    "do_test_run",
    "run_summarize_py",
    "rouge_dataset_dir",
    "rouge_dir",
    "profiles",
)
_NEEDS = {
    "return_context_logits": ("gather_context_logits", "gather_all_token_logits"),
    "return_generation_logits": ("gather_generation_logits", "gather_all_token_logits"),
    "gpu_weights_percent": ("weight_streaming",),
    "enable_chunked_context": ("use_paged_context_fmha",),
    "enable_kv_cache_reuse": ("use_paged_context_fmha",),
    "medusa_choices": ("speculative_decoding_mode",),
    "eagle_choices": ("speculative_decoding_mode",),
    "eagle_posterior_threshold": ("speculative_decoding_mode",),
    "cuda_graph_cache_size": ("cuda_graph_mode",),
}
"""Runtime settings of an engine that do nothing without one of these options."""
_SERVE_NEEDS = {
    "attention_dp_config": "enable_attention_dp",
    "scheduler_config.context_chunking_policy": "enable_chunked_context",
}
"""Keys of trtllm-serve's YAML that do nothing without this switch."""
_DRAFT_MODEL_KEYS = ("speculative_model", "speculative_model_dir")
_WHAT_IT_DOES = {
    "cross_kv_cache_fraction": "is read only for encoder-decoder engines",
    "eos_id": "lets replies end early, and a trial with short replies is rejected",
    "max_prompt_len": "cuts the prompts, so the figures are not those of the whole workload",
    "nccl_plugin": "is replaced by the builder",
    "speculative_decoding_mode": "may need a checkpoint with draft heads, which is not checked",
}


def _values(space: Space, name: str) -> list[Scalar]:
    """Returns the values that the space and its profiles give an option, apart from nulls."""
    profiles = space.settings.get("profiles", {}).values()
    found = [*space.grid.values.get(name, ()), *(profile.get(name) for profile in profiles)]
    return [value for value in found if value is not None]


def _engine_warnings(space: Space) -> Iterator[str]:
    for name, partners in _NEEDS.items():
        idle = 1 if name == "gpu_weights_percent" else 0
        is_used = any(value != idle for value in _values(space, name))
        if is_used and not any(any(_values(space, partner)) for partner in partners):
            yield f"'{name}' cannot take effect without '{partners[0]}'."
    for name, effect in _WHAT_IT_DOES.items():
        if any(value != effective.DEFAULTS["engine"][name] for value in _values(space, name)):
            yield f"'{name}' {effect}."
    if (family := space.settings.get("trtllm_model_family")) not in (None, *checkpoint.FAMILIES):
        yield (
            f"trtllm_model_family '{family}' has no known converter, so quantize.py converts the "
            f"model. The known ones are {', '.join(checkpoint.FAMILIES)}."
        )


def _serve_warnings(space: Space) -> Iterator[str]:
    yield from yaml_options.review(space)
    for key, switch in _SERVE_NEEDS.items():
        is_used = any(value is not None for value in yaml_options.values_of(space, key))
        if is_used and not any(yaml_options.values_of(space, switch)):
            yield f"'{key}' cannot take effect without '{switch}'."
    for section in yaml_options.speculations(space):
        if "decoding_type" not in section:
            yield (
                f"trtllm-serve does not start with a '{yaml_options.SPECULATION}' that has no "
                "'decoding_type'. Add one, or write null for no speculation."
            )
        for draft in filter(None, map(section.get, _DRAFT_MODEL_KEYS)):
            if not Path(str(draft)).is_absolute():
                yield (
                    f"trtllm-serve takes the draft model '{draft}' for a Hub id, and loads its "
                    "latest revision. To keep what was measured, name a copy by its absolute path."
                )


def space(space: Space) -> list[str]:
    recipe, version = options.recipe_of(space), space.settings.get("trtllm_version")
    if version and version.startswith("0.") != (recipe == "engine"):
        problem = f"the {recipe} recipe does not run on {version}. Remove 'recipe' to go by it."
        raise Problem(problem, ("trtllm_version",))
    other = "Remove it, or set 'trtllm_version' to 0.18.2 for compiled engines."
    for name in space.options:
        is_foreign = name in options.Choices.model_fields or yaml_options.is_known(name)
        is_own = name in effective.DEFAULTS[recipe] or (
            recipe == "serve" and yaml_options.is_known(name)
        )
        if is_foreign and not is_own:
            remedy = other if recipe == "serve" else "Remove it, or use TensorRT-LLM 1.x."
            if name == "speculative_decoding_mode":
                remedy = f"Use {yaml_options.SPECULATION}."
            raise Problem(f"is no option of the {recipe} recipe. {remedy}", ("options", name))
    if recipe == "engine":
        names = [name for name in space.options if not name.startswith(ENV_PREFIX)]
        refuse_unknown_keys(names, effective.DEFAULTS[recipe], ("options",))
        if "quantize_python" in space.settings:
            raise Problem("is no key of the engine recipe. Remove it.", ("quantize_python",))
    for name in _ENGINE_KEYS:
        if recipe == "serve" and name in space.settings:
            raise Problem(f"is no key of the serve recipe. {other}", (name,))
    for index, name in enumerate(space.settings.get("skip_checks", ())):
        if name not in RULE_NAMES:
            problem = f"unknown rule '{name}'. {suggest(name, RULE_NAMES)}"
            raise Problem(problem, ("skip_checks", index))
    warnings = _engine_warnings(space) if recipe == "engine" else _serve_warnings(space)
    return list(dict.fromkeys(warnings))


def model(model: Model) -> None:
    if not model.commit:
        return
    allowed = " among the allowed files" if model.access.include or model.access.exclude else ""
    if any(name.endswith(".engine") for name in model.files):
        raise Problem(f"{model.id} is a built engine. Name the checkpoint that it was made of.")
    if "config.json" not in model.files:
        raise Problem(f"{model.id} has no config.json{allowed}. Name a transformers checkpoint.")
    if not any(name.endswith((".safetensors", ".bin")) for name in model.files):
        raise Problem(f"{model.id} has no .safetensors or .bin weights{allowed}. Add them.")


def _require_measurable(plan: Plan, space: Space) -> None:
    goal, profiles = plan.sweep.goal, space.settings.get("profiles", {})
    whole = next((name for name, own in profiles.items() if own.get("streaming") is False), None)
    given = benchmark.metric_names(streaming=whole is None)
    for name in goal.metrics:
        if name not in given:
            lacks_stream = name in benchmark.metric_names(streaming=True)
            why = f" without streaming, which {whole} turns off" if lacks_stream else ""
            raise Problem(
                f"gptManagerBenchmark, which measures compiled engines, gives no {name}{why}. It "
                f"gives: {', '.join(given)}.",
                ("goal", "limits", name) if name in goal.limits else ("goal", "objective"),
            )


def _engine_plan(job: Job, plan: Plan, position: int) -> Iterator[str]:
    sweep, space = plan.sweep, job.space
    names = [str(workload.name) for workload in sweep.workloads]
    for name in space.settings.get("profiles", {}):
        if name not in names:
            problem = f"no workload has this name. {suggest(name, names)}"
            raise Problem(problem, ("spaces", position, "profiles", name))
    _require_measurable(plan, space)
    for index, workload in enumerate(sweep.workloads):
        if workload.trace:
            raise Problem(
                "cannot be replayed by gptManagerBenchmark, which makes its own arrivals. Send the "
                "file as 'prompts' at a 'request_rate', or use the serve recipe.",
                ("workloads", index, "trace"),
            )
        has_text = workload.name in plan.real_text_workloads
        if has_text and plan.model.commit and "tokenizer.json" not in plan.model.files:
            problem = "need a tokenizer.json to become token ids. Name one in 'inputs.tokenizer'."
            raise Problem(problem, ("workloads", index, "text" if workload.text else "prompts"))
    if sweep.quality and sweep.quality.evaluator:
        raise Problem(
            "needs a server, and a compiled engine has none while it is measured. Remove it, or "
            "use the serve recipe.",
            ("quality", "evaluator"),
        )
    if differing := effective.settings(job)["per_workload"]:
        yield f"The workloads differ in {differing}, so no one server runs them all as measured."
    if not sweep.quality:
        for key in ("do_test_run", "run_summarize_py"):
            if space.settings.get(key):
                yield f"'{key}' has no effect, because the quality gate is off."
        return
    articles = toolchain.data(job, "rouge_dataset_dir")
    if articles and checks.wants(job, "run_summarize_py") and not os.path.isdir(articles):
        yield f"'rouge_dataset_dir' names {articles}, which is no folder here. The workers need it."
    if sweep.quality.prompts and not space.settings.get("do_test_run", True):
        yield "'quality.prompts' are part of the smoke test, which do_test_run turns off."
    if not checks.has_tokenizer(job):
        yield (
            "The model has no tokenizer, so do_test_run and run_summarize_py are skipped, and a "
            "winner needs approval. Add a tokenizer input."
        )
    elif not space.settings.get("run_summarize_py", True) and sweep.promote.mode == "apply":
        yield "run_summarize_py is off, so quality is not compared, and a winner needs approval."


def _require_trust(job: Job, position: int) -> None:
    """Raises Problem if the model names Python code that the space does not trust.

    The scripts of 0.17 and 0.18, and the loader of 1.x up to early 1.3, trust every model.
    """
    if job.space.settings.get("trust_remote_code") or not effective.checks(job, _REMOTE_CODE):
        return
    has_code = any(name.endswith(".py") for name in job.model.files)
    for name in ("config.json", "tokenizer_config.json"):
        classes = resolve.read_json(job.model, name).get("auto_map")
        # A class named as repo--module.Class is downloaded from that repository.
        if classes and (has_code or "--" in str(classes)):
            raise Problem(
                f"{job.model.id} names Python code of its own in {name}, and TensorRT-LLM may run "
                "it whatever it is told. If you trust that code, set 'trust_remote_code: true'.",
                ("spaces", position),
            )


def _serve_plan(job: Job, plan: Plan) -> Iterator[str]:
    def is_set(key: str) -> bool:
        return bool(yaml_options.values_of(job.space, key))

    levels = [level for load in loads.of(job) for level in load.levels]
    users = max(level.concurrency or 0 for level in levels)
    has_graphs = effective.case(job).cuda_graph_mode
    if users > _EVERY_BATCH_HAS_A_GRAPH and has_graphs and not is_set("cuda_graph_padding"):
        yield (
            f"Most batches above {_EVERY_BATCH_HAS_A_GRAPH} run without a CUDA graph unless they "
            "are padded. Set or sweep 'cuda_graph_padding'."
        )
    if users >= _MANY_USERS and not (
        is_set("stream_interval") or is_set("num_postprocess_workers")
    ):
        yield (
            f"With {users} users, trtllm-serve's front end may be the limit, and not the GPU. Set "
            "or sweep 'stream_interval' and 'num_postprocess_workers'."
        )


def plan(plan: Plan, position: int) -> list[str]:
    space, hardware, warnings = plan.sweep.spaces[position], plan.hardware[position], []
    tokens = plan.longest_request_tokens
    job = Job(space, space.point(0), plan.model, hardware, Path(plan.folder), tokens, plan)
    if space.hardware != "local" and hardware.family != "gpu":
        problem = f"'{space.hardware}' has no NVIDIA GPU. Name a GPU, or an instance that has one."
        raise Problem(problem, ("spaces", position, "hardware"))
    if (hardware.compute_capability or 80) < 80:
        warnings.append(
            f"{space.hardware} is older than Ampere, and not in TensorRT-LLM's support matrix."
        )
    _require_trust(job, position)
    is_engine = options.recipe_of(space) == "engine"
    is_defaulted = is_engine and None in space.grid.values.get("dtype", [None])
    if is_defaulted and effective.lacks_the_models_dtype(job):
        warnings.append(f"{space.hardware} has no bfloat16, so 'dtype' defaults to float16.")
    shares = any(w.shared_prefix_tokens or w.prompts or w.trace for w in plan.sweep.workloads)
    if "enable_kv_cache_reuse" in map(yaml_options.usual_name, space.grid.varied) and not shares:
        warnings.append(
            "'enable_kv_cache_reuse' is swept, but no prompts share a prefix, so it can show no "
            "gain. Give a workload 'shared_prefix_tokens'."
        )
    if is_engine:
        return [*warnings, *_engine_plan(job, plan, position)]
    if plan.model.trtllm_checkpoint is not None:
        raise Problem(
            "the serve recipe cannot load a TensorRT-LLM checkpoint. Name the Hugging Face model, "
            "or set 'trtllm_version' to 0.18.2.",
            ("spaces", position),
        )
    return [*warnings, *_serve_plan(job, plan)]
