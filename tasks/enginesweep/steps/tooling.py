"""Lets a vendor's own benchmark examine a trial's engine."""

import itertools
import random
import uuid
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from enginesweep.backends.interface import Places, Rig, Tool
from enginesweep.core.prompt import text_of
from enginesweep.core.quality import Quality
from enginesweep.core.records import Measurement, Memo
from enginesweep.core.workload import Workload
from enginesweep.formats import prompts_file
from enginesweep.host import devices
from enginesweep.measure.lexicon import Lexicon
from enginesweep.measure.prompts import Prompts
from enginesweep.steps import building, ladder, review
from enginesweep.steps.attempt import Attempt
from enginesweep.store import engines, objects

_FILE = "memo.json"
# For a model whose vocabulary is unknown. These are ordinary tokens in every usual one.
_ANY_IDS = tuple(range(1000, 5000))


def _requests(attempt: Attempt, workload: Workload, count: int) -> list[tuple[list[int], int]]:
    """The lengths that the load generator would send, in the same order."""
    run, known = attempt.run, review.lexicon_of(attempt.run.plan.model)
    prompts = Prompts(Lexicon(known.words, known.ids or _ANY_IDS), seed=uuid.uuid4().hex)

    def shuffled(lengths: list[int], purpose: str) -> list[int]:
        return random.Random(f"{run.plan.sweep.search.seed}/{purpose}").sample(lengths, count)

    def synthetic(tokens: int) -> list[int]:
        ids = prompts.synthetic(tokens, workload.shared_prefix_tokens, as_ids=True)
        assert isinstance(ids, list)
        return ids

    if workload.input_tokens:
        inputs = list(map(synthetic, shuffled(workload.input_tokens.spread(count), "input")))
    else:
        assert known.tokenizer, "The backend refuses own prompts without a tokenizer."
        own = itertools.cycle(prompts_file.load(run.prompts_file(str(workload.name))))
        texts = [text_of(prompts.own(prompt)) for prompt in itertools.islice(own, count)]
        inputs = [known.tokenizer.encode(text).ids for text in texts]
    return list(zip(inputs, shuffled(workload.output_tokens.spread(count), "output"), strict=True))


def examine(
    attempt: Attempt,
    tool: Tool,
    places: Places,
    usd_per_hour: float | None,
    quality: Quality | None,
) -> str | None:
    """Returns why the trial is rejected, if it is."""
    store, plan = attempt.run.store, attempt.run.plan

    def once(inputs: Mapping[str, object], compute: Callable[[], str]) -> str:
        def build(folder: Path) -> None:
            (folder / _FILE).write_text(Memo(text=compute()).model_dump_json(), encoding="utf-8")

        key = building.host_inputs(attempt) | {"stage": "reference", "options": dict(inputs)}
        stored, _ = engines.find_or_build(store, key, build, plan.sweep.timeouts.build_s)
        file = engines.folder_of(store, stored) / _FILE
        return objects.parse(file.read_bytes(), Memo, str(file)).text

    require_alone = devices.watch(attempt.trial.device, attempt.env)

    def record(measurement: Measurement) -> bool:
        require_alone()
        return ladder.record(attempt, measurement)

    attempt.enter("measure", "measuring")
    rig = Rig(
        plan=plan,
        places=places,
        settings=attempt.trial.settings,
        run=attempt.runner("benchmark.log"),
        artifacts=attempt.artifacts,
        usd_per_hour=usd_per_hour,
        quality=quality,
        record=record,
        note=attempt.note,
        warn=attempt.warn,
        requests=partial(_requests, attempt),
        once=once,
    )
    doubts = (ladder.distrust(attempt.trial, str(w.name)) for w in plan.sweep.workloads)
    return tool.examine(rig) or next(filter(None, doubts), None)
