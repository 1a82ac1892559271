"""A sweep: what a sweep file says, as typed data."""

import itertools
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from enginesweep.core.config.goal import Goal
from enginesweep.core.config.launcher import LauncherSettings
from enginesweep.core.config.on_release import OnRelease, shorthand
from enginesweep.core.config.promote import Promote
from enginesweep.core.config.quality import Quality
from enginesweep.core.config.search import Search
from enginesweep.core.config.space import MAX_SPACES, Candidate, Options, Space
from enginesweep.core.config.workload import MAX_WORKLOADS, Level, Workload
from enginesweep.core.errors import Problem
from enginesweep.core.fields import Amount, Name, Reference, Section, as_text, listed
from enginesweep.core.model import Inputs, Output


class Timeouts(Section):
    """Deadlines, in seconds."""

    build_s: Amount = 4 * 3600
    """Each build command may take this many seconds."""
    start_s: Amount | None = None
    """A server must give its first completion within this many seconds of its start. Default: 600,
    plus 15 for each GB of weights; 900, plus 30 for each GB, if the server fetches them itself."""
    silence_s: Amount = 120
    """A server with open requests may send nothing on any of them for this many seconds."""
    request_s: Amount = 1800
    """Each request may take this many seconds."""
    lease_s: Amount = 12 * 3600
    """A trial waits this many seconds for a device that another trial holds, and a job for its
    hardware."""
    evaluator_s: Amount = 3600
    """The quality gate's `evaluator` may take this many seconds."""
    reload_s: Amount = 600
    """A promotion's `reload` may take this many seconds, and its `check` as many again."""


def _switch(value: Any) -> Any:
    if isinstance(value, bool | str | None):
        word = as_text(value).lower()
        if word in ("false", "off", "no"):
            return False
        if word in ("true", "on", "yes", "null"):
            return {}
    return value


class Sweep(Section):
    """A named, repeatable search for one model's best engine."""

    name: Name
    """The DAG, the MLflow experiment and the champion get this name, so two files with one name
    share a champion. It has up to 100 of `A-Z`, `a-z`, `0-9`, `_`, `.` and `-`. Default: the file's
    stem."""
    model: Reference
    """The model is a Hub id, `id@revision`, a local folder, a GGUF file, an archive's URL or an
    `ngc://` address. A run pins its commit when it starts."""
    inputs: Inputs = Inputs()
    """This section says what `model` alone does not, such as where the tokenizer is."""
    output: Output | None = None
    """With this section, a run uploads its results and best engines to the NGC private registry."""
    spaces: Annotated[tuple[Space, ...], Field(min_length=1, max_length=MAX_SPACES)]
    """Each space is a backend, a piece of hardware, and options with the values to try."""
    workloads: Annotated[tuple[Workload, ...], Field(min_length=1, max_length=MAX_WORKLOADS)]
    """Each workload has the requests and the load under which candidates are measured."""
    goal: Goal = Goal()
    """The goal says what to rank by, and which limits a winner must keep."""
    search: Search = Search()
    """This section says which candidates a run tries, and how many."""
    quality: Annotated[
        Quality | Literal[False], BeforeValidator(_switch, json_schema_input_type=bool | Quality)
    ] = Quality()
    """A trial must pass the quality gate, however fast it is. `false` turns the gate off. Default:
    `true`."""
    promote: Promote = Promote()
    """This section says what happens to a winner. Without it, a winner is only proposed."""
    timeouts: Timeouts = Timeouts()
    """This section has the deadlines of builds, servers and requests."""
    schedule: str | None = None
    """A deployed Airflow runs the sweep at the times of this cron expression, in UTC."""
    on_release: Annotated[
        OnRelease,
        BeforeValidator(shorthand, json_schema_input_type=bool | str | list[str] | OnRelease),
    ] = OnRelease(revisions=False)
    """With `true`, a deployed Airflow runs the sweep for each new revision of its model. A pattern,
    or a list of them, also watches for new repos. Default: `false`."""
    allow: Annotated[
        tuple[Literal["remote_code", "pickled_weights"], ...], BeforeValidator(listed)
    ] = ()
    """A scheduled or triggered run refuses a Hub model with code of its own or with only pickled
    weights, unless this list allows that. A TensorRT Cloud sweep or a Neuron cache config is
    trusted for the models that it names."""

    @field_validator("workloads")
    @classmethod
    def _name_workloads(cls, workloads: tuple[Workload, ...]) -> tuple[Workload, ...]:
        named: dict[str, Workload] = {}
        for index, workload in enumerate(workloads):
            name = workload.name or f"w{index + 1}"
            if name in named:
                raise Problem(f"two workloads are called '{name}'. Rename one.", (index, "name"))
            named[name] = workload.model_copy(update={"name": name})
        return tuple(named.values())

    @model_validator(mode="after")
    def _one_baseline(self) -> Self:
        positions = [index for index, space in enumerate(self.spaces) if space.baseline is not None]
        if len(positions) > 1:
            raise Problem(
                "only one candidate can be live. Keep the baseline of one space.",
                ("spaces", positions[1], "baseline"),
            )
        return self

    @model_validator(mode="after")
    def _one_place_a_queue(self) -> Self:
        first: dict[str | None, Space] = {}
        for index, space in enumerate(self.spaces):
            other = first.setdefault(space.queue, space).launcher
            if space.queue and other != space.launcher and (launcher := other or space.launcher):
                raise Problem(
                    f"another space has the queue '{space.queue}' and a different "
                    f"'{launcher.key}'. Give each a queue of its own.",
                    ("spaces", index, "queue"),
                )
        return self

    def launcher_of(self, queue: str) -> LauncherSettings | None:
        return next((space.launcher for space in self.spaces if space.queue == queue), None)

    @property
    def queues(self) -> list[str]:
        """The spaces' queues. The reader fills in the defaults."""
        return list(dict.fromkeys(space.queue or "cpu" for space in self.spaces))

    @property
    def size(self) -> int:
        return sum(space.size for space in self.spaces)

    @property
    def baseline(self) -> Candidate | None:
        for position, space in enumerate(self.spaces):
            if space.baseline is not None:
                return Candidate.of(position, space, space.point_with(space.baseline))
        return None

    def levels(self, workload: Workload, settings: Options | None = None) -> list[Level]:
        """Returns the load levels under these settings, or without them all that may occur."""
        if settings is not None:
            return workload.levels(settings, self.goal.samples_needed)
        values = [
            [value for space in self.spaces for value in space.grid.values.get(name, ())] or [1]
            for name in workload.named_levels
        ]
        chosen: list[Options] = [
            {name: value or 1 for name, value in zip(workload.named_levels, row, strict=True)}
            for row in itertools.product(*values)
        ]
        return list(dict.fromkeys(level for one in chosen for level in self.levels(workload, one)))

    def label(self, candidate: Candidate) -> str:
        """Returns a name for people: the options that tell this candidate from the others."""
        space = self.spaces[candidate.space]
        written = space.grid.written(candidate.options)
        words = [
            f"{name}={'default' if value is None else as_text(value)}"
            for name, value in candidate.options.items()
            if space.options.get(name) != (written[name],)
        ]
        if words and space.size == 1:  # As the reference of a cache config's entry is another one.
            for other in self.spaces:
                is_it = other.size == 1 and other.point(0) == candidate.options
                if is_it and other.name and other.key == space.key:
                    return other.name
        if len(self.spaces) > 1:
            words.insert(0, space.name or f"{space.backend}#{candidate.space + 1}")
        return " ".join(words) or space.name or space.backend
