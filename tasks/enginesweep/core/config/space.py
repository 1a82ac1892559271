"""Spaces, and the candidates in them."""

import math
import re
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from enginesweep.core.config.aws_batch import Batch
from enginesweep.core.config.launcher import LauncherSettings
from enginesweep.core.digest import digest
from enginesweep.core.errors import KeyPath, Problem, suggest
from enginesweep.core.fields import Amount, Name, Scalar, Section, Value, Word, as_text, listed

Options = dict[str, Scalar]

SECRET_NAME = re.compile(
    r"(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|API_?KEY|ACCESS_KEY|CREDENTIALS?|WEBHOOK)(_|$)",
    re.IGNORECASE,
)
"""Environment variables whose values must never be stored or shown."""

# The search compares each value with every other, and climbs along each option.
MAX_VALUES = 2000
MAX_OPTIONS = 128
MAX_SPACES = 256

_Values = Annotated[tuple[Value, ...], Field(min_length=1, max_length=MAX_VALUES)]


class Space(Section):
    """A backend, a piece of hardware, and options with the values to try."""

    # The keys beyond these belong to the backend, which checks them.
    model_config = ConfigDict(extra="allow")

    backend: str
    name: Name | None = None
    """Tells this space from the others in tables and task names."""
    hardware: str = "local"
    """An instance type or accelerator from the catalogue, or `local` for whatever the worker is."""
    queue: Name | None = None
    """The Airflow queue of its workers. Default: gpu, trn1 or cpu, by the hardware."""
    batch: Batch | None = None
    """Runs its trials as AWS Batch jobs, in place of a worker's."""
    usd_per_hour: Amount | None = None
    """The price of the whole machine. Default: the catalogue's."""
    options: dict[
        str, Annotated[_Values, BeforeValidator(listed, json_schema_input_type=Value | _Values)]
    ] = Field(default={}, max_length=MAX_OPTIONS)
    """A list is swept, a single value is fixed."""
    baseline: dict[str, Value] | None = None
    """What is live today: tried first, and the first champion."""
    priority: tuple[dict[str, Value], ...] = ()
    """Candidates to try before the search begins. An option left out takes its first value."""
    reference: dict[str, Value] = Field(default={})
    """Options of the quality gate's reference, where they are to differ from the default."""
    env: dict[str, Word] = Field(default={})
    """Environment variables for the build and the server. They are stored, so no secrets."""

    @model_validator(mode="after")
    def _check_queue(self) -> Self:
        if self.launcher and self.queue in ("cpu", "gpu", "trn1"):
            problem = f"is a queue of workers, but this space has '{self.launcher.key}'. Remove it."
            raise Problem(f"'{self.queue}' {problem}", ("queue",))
        return self

    @model_validator(mode="after")
    def _no_value_twice(self) -> Self:
        for name, values in self.options.items():
            seen: set[str] = set()
            for index, value in enumerate(values):
                if (text := as_text(value)) in seen:
                    raise Problem(f"{text} is listed twice. Remove one.", ("options", name, index))
                seen.add(text)
        return self

    @model_validator(mode="after")
    def _check_env(self) -> Self:
        for name in filter(SECRET_NAME.search, self.env):
            raise Problem(
                "looks like a secret, and sweep files are stored with their results. Set it in "
                "the worker's environment, which children inherit.",
                ("env", name),
            )
        for name in self.env.keys() & {"CUDA_VISIBLE_DEVICES", "NEURON_RT_VISIBLE_CORES"}:
            problem = "is set by the device lease. Set it in the worker's environment instead."
            raise Problem(problem, ("env", name))
        return self

    @model_validator(mode="after")
    def _check_named_candidates(self) -> Self:
        for place, chosen in (self.named_candidates | {("reference",): self.reference}).items():
            for name in chosen.keys() - self.options.keys():
                remedy = suggest(name, self.options)
                problem = f"'{name}' is not among this space's options. {remedy}"
                raise Problem(problem, (*place, name))
        missing = [name for name in self.swept if name not in (self.baseline or ())]
        if self.baseline is not None and missing:
            raise Problem(f"has no value for {', '.join(missing)}. Add it.", ("baseline",))
        return self

    @property
    def settings(self) -> dict[str, Any]:
        """The backend's own keys, such as `serve`."""
        return self.model_extra or {}

    @property
    def named_candidates(self) -> dict[KeyPath, Options]:
        """The baseline and the priorities, by their place in the space."""
        first: dict[KeyPath, Options] = {("baseline",): self.baseline or {}}
        return first | {("priority", index): chosen for index, chosen in enumerate(self.priority)}

    @property
    def launcher(self) -> LauncherSettings | None:
        """The section that has its trials run as jobs, such as `batch`."""
        return next((v for v in vars(self).values() if isinstance(v, LauncherSettings)), None)

    @property
    def swept(self) -> list[str]:
        return [name for name, values in self.options.items() if len(values) > 1]

    @property
    def size(self) -> int:
        return math.prod(len(values) for values in self.options.values())

    @property
    def key(self) -> str:
        """What a candidate takes from its space, apart from the options."""
        # `local` is whatever the queue's workers are, so there the queue names the hardware.
        hardware = f"local/{self.queue}" if self.hardware == "local" else self.hardware
        return digest(self.backend, hardware, self.settings, self.env)

    def point(self, index: int) -> Options:
        """Returns the options at a position in the grid, where the last option changes fastest."""
        chosen: Options = {}
        for name, values in reversed(self.options.items()):
            index, position = divmod(index, len(values))
            chosen[name] = values[position]
        return dict(reversed(chosen.items()))


class Candidate(BaseModel):
    """One value for every option of a space."""

    model_config = ConfigDict(frozen=True)

    key: str
    """Equal for candidates that would run the same thing, even in different spaces."""
    space: int
    """The space's position in its sweep."""
    backend: str
    hardware: str
    options: Options

    @classmethod
    def of(cls, position: int, space: Space, options: Mapping[str, Scalar]) -> Self:
        return cls(
            key=digest(space.key, {name: as_text(value) for name, value in options.items()}),
            space=position,
            backend=space.backend,
            hardware=space.hardware,
            options=dict(options),
        )
