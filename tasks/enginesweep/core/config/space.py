"""Spaces, and the candidates in them."""

import functools
import json
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, model_validator
from pydantic.json_schema import SkipJsonSchema

from enginesweep.core.config.aws_batch import Batch
from enginesweep.core.config.kubernetes import Kubernetes
from enginesweep.core.config.launcher import LauncherSettings, PluginLauncher
from enginesweep.core.digest import digest
from enginesweep.core.errors import KeyPath, Problem, suggest
from enginesweep.core.fields import (
    Amount,
    Name,
    Scalar,
    Section,
    Value,
    VariableName,
    Word,
    as_text,
    listed,
)
from enginesweep.core.placeholders import require_known
from enginesweep.core.rules.grid import Grid, grid_of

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
MAX_RULES = 256

AUTO = "auto"
ENV_PREFIX = "env."
"""An option named `env.NAME` is the environment variable NAME, in every backend."""
_SET_BY_THE_LEASE = ("CUDA_VISIBLE_DEVICES", "NEURON_RT_VISIBLE_CORES")
_SCALAR: TypeAdapter[Scalar] = TypeAdapter(Value)


def _json_data(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_json_data(item) for item in value]
    # Bare braces such as {port} read as a mapping with one null, which `Value` explains.
    if isinstance(value, dict) and list(value.values()) != [None]:
        return {as_text(_json_data(key)): _json_data(item) for key, item in value.items()}
    return _SCALAR.validate_python(value)


def _as_json_text(value: Any) -> Any:
    """Gives a mapping or a list one spelling as text, since an option holds one scalar."""
    is_collection = isinstance(value, dict | list | tuple)
    return json.dumps(_json_data(value), sort_keys=True) if is_collection else value


def variables_in(options: Mapping[str, Scalar]) -> dict[str, str | None]:
    """Returns the environment variables among options or settings. None leaves one unset."""
    return {
        name.removeprefix(ENV_PREFIX): None if value is None else as_text(value)
        for name, value in options.items()
        if name.startswith(ENV_PREFIX)
    }


_AnyValue = Scalar | dict[str, Any] | list[Any]
_Value = Annotated[Value, BeforeValidator(_as_json_text, json_schema_input_type=_AnyValue)]
_Values = Annotated[tuple[_Value, ...], Field(min_length=1, max_length=MAX_VALUES)]


class TypedOptions(Section):
    """A backend's options, with their types. It passes over the environment variables."""

    @model_validator(mode="wrap")
    @classmethod
    def _without_variables(cls, data: Any, handler: Callable[[Any], Self]) -> Self:
        if isinstance(data, dict):
            data = {name: value for name, value in data.items() if not name.startswith(ENV_PREFIX)}
        return handler(data)


class Space(Section):
    """A backend, a piece of hardware, and options with the values to try."""

    # The keys beyond these belong to the backend, which checks them.
    model_config = ConfigDict(extra="allow")

    backend: str
    """This backend builds and serves the candidates. Each backend adds keys of its own."""
    name: Name | None = None
    """The name tells this space from the others in tables and task names. Default: its backend and
    position."""
    hardware: str = "local"
    """The hardware is an instance type or accelerator from the catalogue, or `local` for whatever
    the worker is. A trial refuses a worker with other hardware, except that a Neuron trial still
    compiles there."""
    queue: Name | None = None
    """The workers of this Airflow queue run the space's trials. Default: `cpu`, `gpu` or `trn1`, by
    the hardware; with a launcher such as `batch`, one of its own."""
    batch: Batch | None = None
    """With this section, the trials run as AWS Batch jobs and need no standing worker."""
    kubernetes: Kubernetes | None = Field(default=None, exclude_if=lambda section: section is None)
    """With this section, the trials run as Kubernetes Jobs and need no standing worker."""
    plugin_launcher: SkipJsonSchema[PluginLauncher | None] = Field(
        default=None, exclude_if=lambda section: section is None
    )
    """Set by the section of another package's launcher, which the file has under its own key."""
    usd_per_hour: Amount | None = None
    """An hour of the whole machine costs this much. Default: the catalogue's price."""
    options: dict[
        str, Annotated[_Values, BeforeValidator(listed, json_schema_input_type=_Value | _Values)]
    ] = Field(default={}, max_length=MAX_OPTIONS)
    """An option with a list is swept, and one with a single value is fixed. `auto`, or `auto: true`
    beside your own options, has the plan choose them. A value may be a formula such as `"{2 *
    max_num_seqs}"`, a mapping, or a list inside the list of values (`[[1, 2, 4]]`); a `command`
    gets the last two as JSON. The option `env.NAME` is that environment variable, and null leaves
    it unset. A `manifest` server promotes such a variable, and so does a `file` server that names
    `{env.NAME}`."""
    auto: SkipJsonSchema[bool | None] = Field(default=None, exclude_if=lambda auto: auto is None)
    """Set by `options: auto`, or by `auto: true` among the options. A plan works out the rest."""
    require: Annotated[
        tuple[Word, ...], BeforeValidator(listed, json_schema_input_type=str | tuple[str, ...])
    ] = Field(default=(), max_length=MAX_RULES, exclude_if=lambda rules: not rules)
    """A combination of values that breaks one of these rules, such as `max_num_batched_tokens >=
    16 * max_num_seqs`, is no candidate."""
    baseline: dict[str, _Value] | None = None
    """The baseline is what is live today. It needs a value for each swept option, unless the space
    has `auto`. It is tried first, and stands as the champion until the first promotion. Only one
    space may have it."""
    priority: tuple[dict[str, _Value], ...] = ()
    """These candidates, such as `[{parallel: 16}]`, are tried before the search begins. An option
    that is left out takes its first value."""
    reference: dict[str, _Value] = Field(default={})
    """The quality gate's reference runs with these option values. Default: the backend's choice."""
    env: dict[str, Word] = Field(default={})
    """The build and the server get these environment variables. They are stored with the results,
    so names like `HF_TOKEN` are refused: children inherit those from the worker."""
    api_key_env: VariableName | None = Field(default=None, exclude_if=lambda name: name is None)
    """The worker's variable of this name holds the server's API key. Its value is never stored."""
    served_model: Word | None = Field(default=None, exclude_if=lambda name: name is None)
    """Requests ask the server for this model. It can name options, as in `"chat:{tag}"`. Default:
    the one of the server's models that is the sweep's."""

    @model_validator(mode="before")
    @classmethod
    def _take_auto(cls, data: Any) -> Any:
        options = data.get("options") if isinstance(data, dict) else None
        if isinstance(options, str):
            if options != AUTO:
                problem = (
                    f"needs options with their values, or the word {AUTO}, but got '{options}'."
                )
                raise Problem(problem, ("options",))
            options = {AUTO: True}
        if isinstance(options, dict) and isinstance(options.get(AUTO), bool):
            others = {name: values for name, values in options.items() if name != AUTO}
            return data | {"options": others, AUTO: options[AUTO]}
        return data

    @model_validator(mode="after")
    def _check_served_model(self) -> Self:
        require_known(self.served_model or "", self.options, ("served_model",))
        return self

    @model_validator(mode="after")
    def _check_queue(self) -> Self:
        if self.batch and self.kubernetes:
            raise Problem("cannot stand beside 'batch'. Remove one.", ("kubernetes",))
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
        places: list[tuple[str, KeyPath]] = [(name, ("env", name)) for name in self.env]
        for name in variables_in(dict.fromkeys(self.options)):
            place: KeyPath = ("options", ENV_PREFIX + name)
            places.append((name, place))
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
                raise Problem("is no name of a variable. Write one such as env.NCCL_ALGO.", place)
            if name in self.env:
                raise Problem("is also set under 'env'. Remove one of the two.", place)
        for at, chosen in (self.named_candidates | {("reference",): self.reference}).items():
            places += [(name, (*at, ENV_PREFIX + name)) for name in variables_in(chosen)]
        for name, place in places:
            if SECRET_NAME.search(name) or name == self.api_key_env:
                raise Problem(
                    "looks like a secret, and sweep files are stored with their results. Set it in "
                    "the worker's environment, which children inherit.",
                    place,
                )
            if name in _SET_BY_THE_LEASE:
                problem = "is set by the device lease. Set it in the worker's environment instead."
                raise Problem(problem, place)
        return self

    @model_validator(mode="after")
    def _check_named_candidates(self) -> Self:
        if self.auto:  # They may name any option, and leave any to the server.
            return self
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

    @functools.cached_property
    def _grid(self) -> tuple[object, object, Grid]:
        return self.options, self.require, grid_of(self.options, self.require)

    @property
    def grid(self) -> Grid:
        """Its points, and all that depends on its rules and on the options that follow others."""
        options, require, grid = self._grid
        if options is self.options and require is self.require:
            return grid
        del vars(self)["_grid"]  # `model_copy` has carried it over.
        return self.grid

    @property
    def size(self) -> int:
        """The number of points that meet the rules."""
        return self.grid.size

    @property
    def key(self) -> str:
        """What a candidate takes from its space, apart from the options."""
        # `local` is whatever the queue's workers are, so there the queue names the hardware.
        hardware = f"local/{self.queue}" if self.hardware == "local" else self.hardware
        asked = [self.served_model] if self.served_model else []
        return digest(self.backend, hardware, self.settings, self.env, *asked)

    def environment(self, options: Mapping[str, Scalar]) -> dict[str, str]:
        """Returns a candidate's environment variables: the space's `env`, and its own options'."""
        own = variables_in(options)
        return self.env | {name: text for name, text in own.items() if text is not None}

    def point(self, index: int) -> Options:
        """Returns the options of one of its `size` points, where the last changes fastest."""
        return self.grid.point(index)

    def point_with(self, chosen: Mapping[str, Scalar]) -> Options:
        """Returns the first point that has these values, which need not be listed ones."""
        return self.grid.first_with(chosen)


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
