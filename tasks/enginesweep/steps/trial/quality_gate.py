"""The quality gate: a trial's output is compared with that of the unquantized reference."""

import json
import os
import re
import shutil
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from enginesweep.core.config.quality import ANSWER_TOKENS, Quality
from enginesweep.core.errors import TrialFailure
from enginesweep.core.model import Model
from enginesweep.core.placeholders import fill
from enginesweep.core.prompt import Form
from enginesweep.core.records.references import Reference, Reply
from enginesweep.core.records.run import Drift, Plan
from enginesweep.host import input_limits
from enginesweep.host.processes import children
from enginesweep.host.secrets import excerpt, redact, tail
from enginesweep.measure import defects, drift, probes
from enginesweep.measure.bench import Bench
from enginesweep.measure.dialect import Dialect
from enginesweep.measure.lexicon import lexicon_of
from enginesweep.models import resolve
from enginesweep.steps.trial.running_trial import Rejection, RunningTrial

Connect = Callable[[Sequence[Form]], Dialect]
"""Gives the first of these forms that the running server accepts."""

# For probes a chat template comes first, because it makes a model stop. For drift, plain text does.
_PROBE_FORMS: Sequence[Form] = ("chat", "text")
_DRIFT_FORMS: Sequence[Form] = ("text", "chat")
_IDLE = "when idle"
"""Names the short probes, beside each workload's padded ones. No workload's name has a space."""
_KEY_VARIABLE = "OPENAI_API_KEY"
"""Where an evaluator gets the server's key, since the usual clients look there."""
_ONLY_AGREEMENT = (
    "The server gives no usable log-probabilities, so drift is judged by quality.min_agreement "
    "and not by quality.max_kl. That is coarser, and may reject a good quantization."
)


def _must_stop(quality: Quality, model: Model, dialect: Dialect) -> bool:
    """Tells whether the probes' answers must end by themselves.

    Only a chat model that gets its template, and does not think first, answers briefly.
    """
    if quality.chat_model is not None:
        return quality.chat_model
    if dialect.form != "chat":
        return False
    if "chat_template.jinja" in model.files:
        file = resolve.fetch(model, ["chat_template.jinja"]) / "chat_template.jinja"
        template = input_limits.read_bytes(file).decode(errors="replace")
    elif config := resolve.read_json(model, "tokenizer_config.json"):
        template = str(config.get("chat_template") or "")
    else:
        return not any(name.endswith(".gguf") for name in model.files)
    return bool(template) and not re.search("think|reasoning", template)


def _probe_tokens(plan: Plan) -> dict[str, int]:
    """Returns each workload's prompt length for the loaded probes.

    For real traffic it is the mean, since a whole batch of its longest prompts is not its load.
    """
    means = {str(w.name): w.input_tokens.mean for w in plan.sweep.workloads if w.input_tokens}
    return plan.prompt_tokens | {name: means[name] for name in plan.traffic}


def _probes(plan: Plan, quality: Quality, workload: str, dialect: Dialect) -> list[str]:
    if workload == _IDLE:
        return [*probes.QUESTIONS, *(probe.prompt for probe in quality.prompts)]
    tokens = min(_probe_tokens(plan)[workload], plan.longest_request_tokens - ANSWER_TOKENS)
    lexicon = lexicon_of(plan.model)
    return [probes.padded(q, tokens - dialect.added_tokens, lexicon) for q in probes.QUESTIONS]


def require_evaluator(plan: Plan, quality: Quality) -> None:
    """Raises if the evaluator cannot start. It runs last, so that would cost a whole trial."""
    for program in (quality.evaluator or ())[:1]:
        folder = Path(plan.folder if Path(plan.folder).is_dir() else ".").absolute()
        if not shutil.which(folder / program if "/" in program else program):
            raise TrialFailure(
                "unavailable",
                f"this worker cannot start the evaluator '{program}'. Install it, make it "
                "executable, or correct 'quality.evaluator'.",
            )


def reference_inputs(plan: Plan, quality: Quality) -> dict[str, object]:
    """Returns what a reference depends on, beyond the server that gives it."""
    own = [probe.prompt for probe in quality.prompts]
    return {
        "prompts": [*probes.QUESTIONS, *drift.OPENINGS, *own],
        "prompt_tokens": _probe_tokens(plan),
        "longest_request_tokens": plan.longest_request_tokens,
    }


def record_reference(plan: Plan, quality: Quality, bench: Bench, connect: Connect) -> Reference:
    """Records the server's answers, one at a time, so that nothing disturbs the model."""
    chat, text = connect(_PROBE_FORMS), connect(_DRIFT_FORMS)
    asked: dict[tuple[str, ...], list[Reply]] = {}
    replies = {}
    for name in (_IDLE, *plan.prompt_tokens):
        prompts = tuple(_probes(plan, quality, name, chat))
        if prompts not in asked:
            asked[prompts] = probes.ask(bench, chat, prompts)
        if error := next((reply.error for reply in asked[prompts] if reply.error), None):
            raise TrialFailure("crashed", f"a probe got an error: {error}")
        replies[name] = tuple(asked[prompts])
    openings = [*drift.OPENINGS, *(probe.prompt for probe in quality.prompts)]
    prefixes = drift.prefixes(bench, text, openings)
    reference = Reference(replies=replies, positions=tuple(drift.observe(bench, text, prefixes)))
    if text.form == "chat" or any(position.logprobs for position in reference.positions):
        return reference
    for tokenizer in dict.fromkeys([lexicon_of(plan.model).tokenizer, None]):
        if found := drift.observe_in_chat(bench, text, prefixes, tokenizer):
            update = {"chat_positions": tuple(found), "chat_takes_ids": tokenizer is not None}
            return reference.model_copy(update=update)
    return reference


@dataclass(frozen=True)
class Gate:
    """Each check returns why the trial is rejected, or None."""

    running: RunningTrial
    quality: Quality
    reference: Reference | None
    reference_label: str
    bench: Bench
    connect: Connect

    def before_load(self) -> Rejection | None:
        """Runs the checks that need no load, since a bad engine is not worth measuring."""
        self.running.enter("measure", "checking quality")
        with self.running.stopwatch.timing("quality_gate"):
            return self._check_drift() or self._ask(_IDLE, users=1, where=_IDLE)

    def under_load(self, workload: str, users: int) -> Rejection | None:
        self.running.enter("measure", f"checking quality under {workload}")
        where = f"at the prompt length of {workload} and {users} at a time"
        with self.running.stopwatch.timing("quality_gate"):
            return self._ask(workload, users, where)

    def has_drifted(self) -> bool:
        return bool(self.reference and self._excess(self._drift(self.reference)))

    def _drift(self, reference: Reference) -> Drift:
        dialect = self.connect(_DRIFT_FORMS)
        if expected := reference.chat_positions:
            lexicon = lexicon_of(self.running.run.plan.model)
            prefixes = [position.prefix for position in expected]
            tokenizer = lexicon.tokenizer if reference.chat_takes_ids else None
            if observed := drift.observe_in_chat(self.bench, dialect, prefixes, tokenizer):
                return drift.compare(expected, observed)
        prefixes = [position.prefix for position in reference.positions]
        return drift.compare(reference.positions, drift.observe(self.bench, dialect, prefixes))

    def _excess(self, found: Drift) -> str | None:
        quality = self.quality
        if found.kl is not None and found.kl > quality.max_kl:
            return f"KL divergence {found.kl:.3g}, and quality.max_kl is {quality.max_kl:g}"
        if found.kl is None and (found.agreement or 0) < quality.min_agreement:
            limit = f"quality.min_agreement is {quality.min_agreement:g}"
            return f"token agreement {found.agreement:.2f}, and {limit}"
        return None

    def _check_drift(self) -> Rejection | None:
        if self.reference is None:
            return None
        self.running.note(drift=(found := self._drift(self.reference)))
        if found.kl is None:
            self.running.warn(_ONLY_AGREEMENT)
        if how := self._excess(found):
            reason = f"quality: it drifts from the reference ({self.reference_label}): {how}"
            return Rejection("quality", reason)
        return None

    def _ask(self, name: str, users: int, where: str) -> Rejection | None:
        plan, dialect = self.running.run.plan, self.connect(_PROBE_FORMS)
        prompts = _probes(plan, self.quality, name, dialect)
        replies = probes.ask(self.bench, dialect, prompts, users)
        with (self.running.artifacts / "quality-answers.jsonl").open("a") as file:
            for reply in replies:
                row = {
                    "probes": name,
                    "prompt_end": tail(prompts[reply.probe], 200),
                    "answer": reply.text,
                }
                row |= reply.model_dump(include={"stopped", "error"})
                print(redact(json.dumps({"format_version": 1, **row})), file=file)
        answered = [reply for reply in replies if reply.error is None]
        if len(answered) < (1 if plan.sweep.goal.allows_errors else len(replies)):
            error = next(reply.error for reply in replies if reply.error)
            return Rejection("probe_errors", f"quality: {where}, errors: {error}")
        expected = self.reference.replies[name] if self.reference else None
        chat_model = _must_stop(self.quality, plan.model, dialect)
        flaw = defects.judge(answered, expected, chat_model=chat_model)
        if expected and not flaw:
            flaw = defects.wrong_answers(answered, expected, probes.FACTS)
        if name == _IDLE:
            flaw = flaw or self._missing_text(answered)
            if gaps_ms := [reply.itl_ms for reply in answered if reply.itl_ms is not None]:
                self.running.note(probe_itl_ms=statistics.median_low(gaps_ms))
        return Rejection("quality", f"quality: {where}, {flaw}") if flaw else None

    def _missing_text(self, replies: Sequence[Reply]) -> str | None:
        for reply in replies:
            if (own := reply.probe - len(probes.QUESTIONS)) >= 0:
                probe = self.quality.prompts[own]
                if probe.contains and probe.contains.casefold() not in reply.text.casefold():
                    return f"the answer to {excerpt(probe.prompt, 60)!r} lacks {probe.contains!r}"
        return None

    def evaluate(self) -> Rejection | None:
        """Runs the user's own command. It comes last, since it may be the most expensive."""
        if self.quality.evaluator is None:
            return None
        self.running.enter("measure", "running the evaluator")
        plan, dialect = self.running.run.plan, self.connect(_PROBE_FORMS)
        values = {"url": dialect.address, "served_name": dialect.model}
        arguments = [fill(word, values) for word in self.quality.evaluator]
        is_named = plan.sweep.spaces[self.running.trial.candidate.space].api_key_env is not None
        # A key that the sweep does not name may not be needed, so it displaces no other.
        key = dialect.api_key if is_named or _KEY_VARIABLE not in os.environ else None
        env = {_KEY_VARIABLE: key} if key else {}
        command = children.Command(arguments, env, folder=Path(plan.folder))
        timeout_s = plan.sweep.timeouts.evaluator_s
        with (
            self.running.stopwatch.timing("quality_gate"),
            children.running(command, self.running.artifacts / "evaluator.log") as child,
        ):
            if (status := child.wait(timeout_s)) == 0:
                return None
            self.bench.require_alive()
            # Only an exit status is a verdict, and later runs do not question a verdict.
            if status is None:
                late = f"the evaluator did not end in {timeout_s:g} s. Raise 'timeouts.evaluator_s'"
                raise TrialFailure("timed_out", late)
            if not isinstance(death := child.death(status), TrialFailure):
                raise death
            if status < 0:
                raise TrialFailure("crashed", f"the evaluator: {death}", death.log_tail)
            return Rejection("evaluator", f"quality: the evaluator refused it: {death}")
