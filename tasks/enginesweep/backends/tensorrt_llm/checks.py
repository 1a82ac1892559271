"""The quality gate of an engine: a smoke test with run.py, and ROUGE with summarize.py."""

import itertools
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from enginesweep.backends.interface import BenchmarkContext, CommandContext, Job
from enginesweep.backends.tensorrt_llm import loads, logs, toolchain
from enginesweep.backends.tensorrt_llm.effective import Case
from enginesweep.backends.tensorrt_llm.loads import Load
from enginesweep.core.config.quality import ANSWER_TOKENS, Probe, Quality
from enginesweep.core.config.space import Options
from enginesweep.core.errors import TrialFailure
from enginesweep.core.plural import counted
from enginesweep.core.records.run import Drift
from enginesweep.host.processes.children import Command
from enginesweep.host.secrets import redact
from enginesweep.models import resolve

ARTICLES = 32
ARTICLES_NAME = "ccdv/cnn_dailymail"
SUMMARIZE = "examples/summarize.py"
_DEFAULT_MIN_ROUGE1 = 15.0
# These two are the scripts' own defaults.
_ARTICLE_TOKENS = 923
_SUMMARY_TOKENS = 100
_MOST_AT_ONCE = 16
_OPENINGS = (
    "The lighthouse keeper opened his diary and wrote that",
    "To make a good loaf of bread, you first need to",
)
# Linux refuses an argument above 128 KiB.
_LONGEST_PROMPT_CHARS = 120_000
_LONG_PROMPT = "{long_prompt}"


@dataclass(frozen=True)
class _Lengths:
    prompt: int
    reply: int


def _fit(case: Case, prompt: int, reply: int) -> _Lengths:
    """Cuts a check's lengths to the engine's context, beyond which the scripts refuse to start."""
    context = case.max_seq_len or prompt + reply
    reply = max(1, min(reply, context // 2))
    return _Lengths(max(1, min(prompt, context - reply, loads.longest_prompt_allowed(case))), reply)


def _runtime(case: Case) -> Options:
    """Returns the settings that can change the output, in the scripts' spelling."""
    return {
        "kv_cache_free_gpu_memory_fraction": case.kv_cache_free_gpu_mem_fraction,
        "kv_cache_enable_block_reuse": case.enable_kv_cache_reuse,
        "enable_chunked_context": case.enable_chunked_context,
        "enable_context_fmha_fp32_acc": case.enable_context_fmha_fp32_acc,
        "cuda_graph_mode": case.cuda_graph_mode,
        "multi_block_mode": None if case.multi_block_mode else "false",
        "max_attention_window_size": case.max_attention_window,
        "sink_token_length": case.sink_token_len,
        "gpu_weights_percent": case.asked.get("gpu_weights_percent"),
        "medusa_choices": case.medusa_choices,
        "eagle_choices": case.eagle_choices,
        "lookahead_config": getattr(case, "executor_lookahead_config", None),
    }


def has_tokenizer(job: Job) -> bool:
    """Tells whether the model has a tokenizer. One that is out of reach is taken to."""
    return not job.model.commit or bool(resolve.tokenizer_files(job.model))


def wants(job: Job, key: str) -> bool:
    return bool(job.space.settings.get(key, True)) and has_tokenizer(job)


def _long_prompt(tokens: int) -> str:
    """Returns a prompt of at least so many tokens, which run.py cuts.

    Its lines differ, so that none invites a loop.
    """
    goods = itertools.cycle(("timber", "salt", "wool", "copper", "barley", "rope", "tea"))
    lines = (
        f"On day {day} the harbour took in {day * 37 % 89 + 2} crates of {next(goods)}."
        for day in range(1, tokens // 11 + 2)
    )
    return " ".join(lines)[:_LONGEST_PROMPT_CHARS]


def _longest(all_loads: Sequence[Load]) -> Load:
    return max(all_loads, key=lambda load: load.prompt_tokens)


def _batches(load: Load, quality: Quality, long_prompt: str) -> list[list[Probe]]:
    probes = [*(Probe(prompt=text) for text in (*_OPENINGS, long_prompt)), *quality.prompts]
    size = load.case.max_batch_size
    return [probes[at : at + size] for at in range(0, len(probes), size)]


def _smoke_command(
    job: Job, load: Load, probes: Sequence[Probe], context: CommandContext
) -> Command:
    lengths = _fit(load.case, max(load.prompt_tokens, _ARTICLE_TOKENS), ANSWER_TOKENS)
    values: Options = {"engine_dir": context.engine_dir, "tokenizer_dir": context.model_dir}
    values |= {"max_input_length": lengths.prompt, "max_output_len": lengths.reply}
    # argparse would take a prompt that begins with a dash for a flag.
    texts = [re.sub("^-", " -", probe.prompt) for probe in probes]
    words = [*toolchain.flags(values | _runtime(load.case)), "--input_text", *texts]
    return toolchain.script(job, context, "examples/run.py", words, load.case.ranks)


def flaw(text: str) -> str | None:
    """Names a gross defect of the text. A raw continuation may run on and repeat a sentence."""
    words = text.split()
    if not re.search(r"\w", text):
        return "blank"
    if len(words) >= 8 and sum(a == b for a, b in itertools.pairwise(words)) >= 0.4 * len(words):
        return "a word on a loop" if len(set(words)) <= 2 else "doubled"
    if re.search(r"(\S.{0,15}?)\1{7,}\S{0,15}$", " ".join(words), re.S):
        return "a loop"
    return None


def _smoke_test(job: Job, bench: BenchmarkContext, quality: Quality, load: Load) -> str | None:
    long_prompt, flawed = _long_prompt(load.prompt_tokens), {}
    for probes in _batches(load, quality, long_prompt):
        output = bench.run(_smoke_command(job, load, probes, bench.context))
        texts = logs.completions(output)
        if len(texts) < len(probes):
            message = (
                f"run.py ended well, but answered {len(texts)} of {counted(len(probes), 'prompt')}"
            )
            raise TrialFailure("crashed", message, output[-2000:])
        for at, probe in enumerate(probes):
            row = {"format_version": 1, "probes": "smoke", "prompt_end": probe.prompt[-200:]}
            with (bench.artifacts / "quality-answers.jsonl").open("a") as file:
                print(redact(json.dumps(row | {"answer": texts[at]})), file=file)
            if probe.contains and probe.contains.casefold() not in texts[at].casefold():
                return f"quality: the answer to {probe.prompt[:60]!r} lacks {probe.contains!r}"
            if found := flaw(texts[at]):
                flawed[probe.prompt] = f"the output is {found}: {texts[at][:80]!r}"
    # With no reference to compare with, one odd continuation of two proves nothing.
    if all(opening in flawed for opening in _OPENINGS):
        return f"quality: in the smoke test, {flawed[_OPENINGS[0]]}"
    if long_prompt in flawed:
        return f"quality: at the prompt length of {load.workload.name}, {flawed[long_prompt]}"
    return None


def articles_folder(job: Job, context: CommandContext) -> str | None:
    """Returns the local data set, under a path that ends in its name, as summarize.py demands."""
    if (written := toolchain.data(job, "rouge_dataset_dir")) is None:
        return None
    folder = Path(written)
    if folder.match(ARTICLES_NAME):
        return str(folder)
    is_the_set = folder.is_dir() and not (folder / ARTICLES_NAME).exists()
    if not is_the_set or not Path(context.work_dir).is_dir():
        return str(folder / ARTICLES_NAME)
    link = Path(context.work_dir, ARTICLES_NAME)
    if not link.exists():
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(folder)
    return str(link)


def _summarize(
    job: Job, context: CommandContext, lengths: _Lengths, own: Options, ranks: int
) -> Command:
    values: Options = {"engine_dir": context.engine_dir, "hf_model_dir": context.model_dir}
    values |= {"max_input_length": lengths.prompt, "output_len": lengths.reply}
    values |= {"dataset_dir": articles_folder(job, context)}
    values |= {"rouge_dir": toolchain.data(job, "rouge_dir")}
    words = toolchain.flags(own | values)
    return toolchain.script(job, context, SUMMARIZE, words, ranks)


def _rouge_command(job: Job, all_loads: Sequence[Load], context: CommandContext) -> Command:
    """Returns the ROUGE check's command.

    It runs in batches, as the workloads do, because some engines are right only for one prompt at a
    time.
    """
    case = _longest(all_loads).case
    users = max(level.concurrency or _MOST_AT_ONCE for load in all_loads for level in load.levels)
    batch = 1 << min(users, case.max_batch_size, _MOST_AT_ONCE).bit_length() - 1
    own: Options = {"test_trt_llm": True, "batch_size": batch, "max_ite": ARTICLES // batch}
    lengths = _fit(case, _ARTICLE_TOKENS, _SUMMARY_TOKENS)
    return _summarize(job, context, lengths, own | _runtime(case), case.ranks)


def _score(bench: BenchmarkContext, command: Command, system: str) -> float:
    output = bench.run(command)
    if (score := logs.rouge1(output, system)) is None:
        raise TrialFailure(
            "crashed", "summarize.py ended well, but printed no ROUGE-1", output[-2000:]
        )
    return score


def _reference(job: Job, bench: BenchmarkContext, case: Case) -> float | None:
    """Returns the original model's score on the same summaries.

    A score is kept for good, and a failure for this run.
    """
    if job.model.trtllm_checkpoint is not None:
        return None
    lengths = _fit(case, _ARTICLE_TOKENS, _SUMMARY_TOKENS)
    dtype = job.model.shape.dtype if job.model.shape else None
    own: Options = {"test_hf": True, "hf_device_map_auto": True, "max_ite": ARTICLES}
    own["hf_data_type"] = "bfloat16" if "bfloat16" in (dtype, case.dtype) else "float16"
    if (job.hardware.compute_capability or 80) < 80:
        own["hf_data_type"] = "float16"
    command, tokenizer = _summarize(job, bench.context, lengths, own, 1), job.model.tokenizer
    inputs = {
        **own,
        **vars(lengths),
        "dataset": job.space.settings.get("rouge_dataset_dir"),
        "tokenizer": tokenizer and tokenizer.commit,
    }

    def score() -> str:
        shape, memory_gib = job.model.shape, job.hardware.memory_gib
        # It would spill into the host's memory, and hold the GPUs for hours.
        if shape and memory_gib and 2 * shape.params / (1 << 30) > memory_gib * case.ranks:
            raise TrialFailure("out_of_memory", f"it does not fit {case.ranks} of these GPUs.")
        return str(_score(bench, command, "HF"))

    def attempt() -> str:
        try:
            return bench.once(inputs, score)
        except TrialFailure as failure:
            return f"failed: {failure}"

    text = bench.once(inputs | {"run": bench.plan.run, "gpus": case.ranks}, attempt)
    if not text.startswith("failed"):
        return float(text)
    bench.warn(f"The unquantized model's ROUGE is unknown, so only a floor applies. It {text}")
    return None


def _rouge(
    job: Job, bench: BenchmarkContext, quality: Quality, all_loads: Sequence[Load]
) -> str | None:
    score = _score(bench, _rouge_command(job, all_loads, bench.context), "TensorRT-LLM")
    reference = _reference(job, bench, _longest(all_loads).case)
    drift = Drift(
        positions=ARTICLES, kl=None, agreement=None, rouge1=score, reference_rouge1=reference
    )
    bench.record_drift(drift)
    if reference is not None and score < reference * (1 - quality.max_rouge_drop):
        return (
            f"quality: ROUGE-1 is {score:.1f}, {1 - score / reference:.0%} below the unquantized "
            f"model's {reference:.1f}, and quality.max_rouge_drop is {quality.max_rouge_drop:g}"
        )
    floor = quality.min_rouge1
    if floor is None:
        floor = _DEFAULT_MIN_ROUGE1 if reference is None else 0
    if score < floor:
        return f"quality: ROUGE-1 is {score:.1f}, and quality.min_rouge1 is {floor:g}"
    return None


def summary(job: Job) -> str:
    basis = "the unquantized model's" if job.model.trtllm_checkpoint is None else "a floor"
    parts = {"do_test_run": "a smoke test", "run_summarize_py": f"ROUGE-1 against {basis}"}
    return " and ".join(words for key, words in parts.items() if wants(job, key))


def commands(job: Job, quality: Quality, context: CommandContext) -> list[Command]:
    all_loads = loads.of(job)
    load, found = _longest(all_loads), []
    if wants(job, "do_test_run"):
        batches = _batches(load, quality, _LONG_PROMPT)
        found += [_smoke_command(job, load, probes, context) for probes in batches]
    if wants(job, "run_summarize_py"):
        found.append(_rouge_command(job, all_loads, context))
    return found


def gate(
    job: Job, bench: BenchmarkContext, quality: Quality, all_loads: Sequence[Load]
) -> str | None:
    """Says why the engine is not worth measuring, if it is not."""
    if wants(job, "do_test_run") and (why := _smoke_test(job, bench, quality, _longest(all_loads))):
        return redact(why)
    return _rouge(job, bench, quality, all_loads) if wants(job, "run_summarize_py") else None
