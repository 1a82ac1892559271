"""What a backend is given, and what it promises.

A backend never imports its toolchain, and never starts a build or a server. It describes them as
argument lists, so that `plan` can show the very commands that a trial runs, and so that leases,
deadlines, engine reuse and logs work alike for all.

Start at `Backend`, the last class. tests/backends/test_interface.py tests these promises.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import BaseModel

from enginesweep.backends.server_flags.read_back import ServerFlags
from enginesweep.core.auto_options import Advice, Offers, Suggestion
from enginesweep.core.config.goal import Goal
from enginesweep.core.config.quality import Quality
from enginesweep.core.config.space import ENV_PREFIX, Candidate, Options, Space
from enginesweep.core.config.workload import Level, Workload
from enginesweep.core.fields import Section
from enginesweep.core.hardware import Device, Family, Hardware
from enginesweep.core.model import Model
from enginesweep.core.option_roles import OptionRole, Roles, usual_role
from enginesweep.core.prompt import Form
from enginesweep.core.records.measurements import Measurement
from enginesweep.core.records.run import Drift, Plan, Toolchain
from enginesweep.core.shortlist import ShortlistRank
from enginesweep.host.processes.children import Command


@dataclass(frozen=True)
class Job:
    """One candidate, with all that its commands depend on."""

    space: Space
    options: Options
    """Only those that the space lists. `Choices.model_validate` fills in the rest."""
    model: Model
    hardware: Hardware
    folder: Path
    """The sweep file's folder."""
    longest_request_tokens: int
    """The most input plus output tokens that a workload asks for."""
    plan: Plan | None = None
    """For rules that depend on the workloads. None outside a run, as in `doctor`."""

    @classmethod
    def of(cls, plan: Plan, candidate: Candidate, device: Device | None = None) -> Self:
        return cls(
            space=plan.sweep.spaces[candidate.space],
            options=candidate.options,
            model=plan.model,
            hardware=plan.hardware_of(candidate, device),
            folder=Path(plan.folder),
            longest_request_tokens=plan.longest_request_tokens,
            plan=plan,
        )

    @property
    def checkpoint(self) -> Model:
        """What is served: `model`, unless the candidate names another checkpoint of it."""
        return (self.plan and self.plan.other_checkpoint(self.options)) or self.model

    @property
    def env_options(self) -> Options:
        """The options that are environment variables, under their names with `env.`."""
        return {name: value for name, value in self.options.items() if name.startswith(ENV_PREFIX)}

    def device_shortage(self, devices: int) -> str | None:
        """Says why the hardware cannot give a replica so many devices, if it is known not to."""
        most = self.hardware.max_devices
        if self.space.hardware != "local" and most and devices > most:
            return f"it needs {devices} devices, and {self.space.hardware} has {most}"
        return None


@dataclass(frozen=True)
class CommandContext:
    """What is known only on the worker. `plan` shows the defaults."""

    toolchain: Toolchain | None = None
    model_dir: str = "{model_dir}"
    """The model at its pinned commit, with at least the `model_files` that were asked for."""
    input_dir: str = "{input_dir}"
    """What the stage before has built."""
    engine_dir: str = "{engine_dir}"
    """For a stage, the empty folder to fill. For the server, what the last stage has built."""
    port: str = "{port}"
    served_name: str = "{served_name}"
    """A model name used only once. A server that lists it is ours, even inside a container."""
    work_dir: str = "{work_dir}"
    """An empty folder, which is removed afterwards."""


Runner = Callable[[Command], str]
"""Runs a command on the trial's devices, with its deadline and log, and returns the output."""


class AssumedTime(NamedTuple):
    """How long `plan` takes something to last, until a run has timed it."""

    fixed_s: float
    s_per_gb: float
    """The further seconds for each GB of the model's weights."""


@dataclass(frozen=True)
class Stage:
    """One step of a build. Its result is stored, and shared by all candidates that need it."""

    name: str
    inputs: Mapping[str, object]
    """All that decides the result, beyond the model, toolchain, device and earlier stages.

    It is JSON data, and becomes the engine's key. What is left out lets a stale engine be reused,
    and what only the server needs costs builds."""
    command: Callable[[CommandContext], Command]
    """Fills `engine_dir`. If it fails or is killed, nothing of it is kept."""
    model_files: Sequence[str] = ()
    """What must be in `model_dir`. It is downloaded only if the stage really runs, and its size
    is taken for the disk space that the stage needs."""
    perform: Callable[[CommandContext, Runner], Options] | None = None
    """For a stage that is more than its command. Returns facts for the manifest, or raises.
    MLflow gets their numbers as metrics and their texts as tags. A stage that compiles may report
    `compile_s` and `cache_hit`."""
    is_tuned: bool = False
    """Whether the result suits only the very model of device, and not its whole architecture."""
    assumed_time: AssumedTime | None = None
    """Without it, `plan` goes by the kind of device."""


@dataclass(frozen=True)
class Preflight:
    """A quick check of something that a trial needs only after its build.

    It can have the toolchain's own classes validate the server's config, or load the data of a
    quality check. A trial runs it before it downloads or builds anything, unless the engine is
    stored or there is no stage. `doctor --deep` runs it for the sweep's own candidates.
    """

    name: str
    """One word for what is checked, such as `config`."""
    check: Callable[[CommandContext, Runner], Sequence[str]]
    """Returns warnings. Raises TrialFailure or Unavailable if the trial would be in vain.

    It runs on the trial's leased devices. `work_dir` holds the recipe's `files`. There is no
    `engine_dir` yet, and `model_dir` may have no weights."""
    inputs: Mapping[str, object] = field(default_factory=dict)
    """What of the candidate decides the outcome, as JSON data. `doctor` runs equal ones once."""
    needs_devices: bool = True
    """If so, it is left out on a worker that only builds the engine."""


@dataclass(frozen=True)
class BenchmarkContext:
    """What a vendor's benchmark is given to measure an engine with."""

    plan: Plan
    context: CommandContext
    settings: Options
    """What is really in force."""
    run: Runner
    artifacts: Path
    """Files left here are stored with the trial."""
    usd_per_hour: float | None
    """The price of this one replica."""
    quality: Quality | None
    """None if the gate is off, or if a trial is only measured again."""
    next_level: Callable[[Workload, Options], Level | None]
    """The workload's next load level under these settings, or None once it is measured."""
    record: Callable[[Measurement], None]
    record_drift: Callable[[Drift], None]
    warn: Callable[[str], None]
    requests: Callable[[Workload, int], list[tuple[list[int], int]]]
    """So many requests of a workload: each prompt's token ids, and the length of its reply."""
    once: Callable[[Mapping[str, object], Callable[[], str]], str]
    """A text that is computed once for these inputs, the model, the toolchain and the device."""


@dataclass(frozen=True)
class VendorBenchmark:
    """A vendor's benchmark, for engines that no OpenAI-compatible server can run as built."""

    commands: Callable[[Plan, CommandContext], Sequence[Command]]
    """What `plan` shows."""
    examine: Callable[[BenchmarkContext], str | None]
    """Checks quality and measures every workload. Returns why the trial is rejected, if it is."""
    checks: Callable[[], str]
    """How it checks quality, in words for `plan`. Empty if it does not."""


@dataclass(frozen=True)
class Usage:
    """A program's help, and the flags that it must know."""

    help: Command
    flags: Sequence[str]


@dataclass(frozen=True)
class Recipe:
    """How one candidate is built and served. Most need only the first five fields."""

    stages: Sequence[Stage]
    """Empty if the model's own files are the engine."""
    serve: Callable[[CommandContext], Command] | VendorBenchmark | None
    """Starts an OpenAI-compatible server on 127.0.0.1, which stays in the foreground.

    None for an engine that is only built."""
    settings: Options
    """The options with all defaults filled in. A promotion writes these."""
    devices: int
    """How many of the machine's devices one replica takes."""
    model_files: Sequence[str] = ()
    """What the server needs in `model_dir`."""
    forms: Sequence[Form] = ("ids", "text", "chat")
    """The forms of prompt to try. The first that the server accepts is measured."""
    files: Callable[[CommandContext], Mapping[str, str]] = lambda _: {}
    """Texts by file name, which are written into `work_dir` before the server starts."""
    read_back: Callable[[CommandContext], Options] | None = None
    """The settings that the built engine really has. Raises TrialFailure if they will not do."""
    obstacle: Callable[[Device], str | None] | None = None
    """For an engine that any host can build: why this one cannot serve it. It ends as `built`."""
    publish: Callable[[CommandContext, Runner], Sequence[str]] | None = None
    """Called once the engine is there, whether built or reused. Returns warnings.

    A backend that has it has the key `publish`, which is set to false for a model that a sweep
    only tries out."""
    scripts_digest: Callable[[Toolchain], str] | None = None
    """A digest of the user's own files that the server runs with. Results last until it changes."""
    preflights: Sequence[Preflight] = ()
    warm_up_s: float = 0
    """What a cold start takes beyond reading the weights, such as compiling kernels. It is added
    to the default deadline."""
    ready_route: str | None = None
    """A route that answers 503 while the server warms itself up, though it takes requests."""
    assumed_start: AssumedTime | None = None
    """Without it, `plan` goes by the kind of device."""


@dataclass(frozen=True)
class InstallHints:
    """What shows that a toolchain is meant to be on a worker, without installing or starting it."""

    family: Family | None
    """The workers that are expected to have it, if any are."""
    programs: Sequence[str]
    variable: str
    """The environment variable that names its folder."""
    releases: Mapping[str, Options] = field(default_factory=lambda: {"": {}})
    """The keys of a space for each release, by the ending of that release's own variable."""
    is_downloaded: Callable[[], bool] | None = None
    """For a toolchain that is installed on first use: whether that has happened."""


@dataclass(frozen=True)
class AutoOptions:
    """How a backend spells `options: auto`. Which values to try is decided by role.

    A job's `options` are what the baseline names and what the space fixes."""

    offers: Callable[[Job], Offers]
    """Raises Problem for a model that `auto` cannot serve."""
    extras: Callable[[Job, Advice], Iterable[Suggestion]] = lambda _job, _advice: ()
    """Options that no role covers, given what was chosen for the roles."""
    usual_names: Callable[[Space, Options], Options] = lambda _space, options: options
    """The options under the names that `offers` and `extras` use, if there are other spellings."""
    decided: Callable[[Job], Options] = lambda _job: {}
    """What is set beside the options, and so is not to be swept."""


@dataclass(frozen=True, kw_only=True)
class Backend:
    """Only the first three are required.

    All that are not about the toolchain are also called where there is no toolchain and no
    device, and may be given a model that could not be read, whose `commit` is None. They start no
    process, and answer the same each time.
    """

    Choices: type[BaseModel] | None
    """The options, each with its type and default. None if users name their own."""
    recipe: Callable[[Job], Recipe]
    """For a candidate with no objection. It is called often, and is quick."""
    find_toolchain: Callable[[Job, Device], tuple[Toolchain, list[str]]]
    """On the worker: finds or installs the programs, and returns them with any warnings.

    The version must change whenever engines or results would. Raises TrialFailure if there are
    none, and Unavailable if a retry may help."""

    Settings: type[BaseModel] = Section
    """The keys that a space has beyond the common ones."""
    objection: Callable[[Job], str | None] = lambda _job: None
    """Why the candidate is known to fail. It is asked thousands of times."""
    toolchain_objection: Callable[[Job, Toolchain], str | None] | None = None
    """Why the programs that were found would refuse the candidate, as for a flag that they do not
    have. A trial asks before it takes a device, and `doctor` asks in place of `usages`."""
    flags: ServerFlags | None = None
    """For a server whose every flag is an option. Its trials are held to what the running server
    says of its settings, and the option `model` names another checkpoint of the sweep's model."""
    identity: Callable[[Job], Options] = lambda job: job.options
    """Equal for candidates that the toolchain would make the same. Only one is tried."""
    reference: Callable[[Job], Options] = lambda job: job.space.point(0)
    """The options with the truest output, the same for all candidates of the job's space."""

    auto: AutoOptions | None = None
    """None if its spaces must list their options."""
    own_roles: Callable[[Space], Mapping[str, OptionRole | None]] = lambda _space: {}
    """The roles that differ from those of the usual names. None takes a name's role away."""
    fixed_settings: Callable[[Space], Options] = lambda _space: {}
    """What the space sets beside its options. The value "{name}" follows that option."""
    program: Callable[[Space], str] = lambda space: space.backend
    """Names the server. The search expects spaces with the same one to behave alike."""
    common_names: Mapping[str, str] = field(default_factory=dict)
    """The names under which options compare with other backends', if not the usual ones."""
    shortlist: Callable[[Space, Options, Goal], ShortlistRank | None] = lambda *_: None
    """Ranks a candidate by its settings, if only a shortlist of the space's trials can win.

    The rank may depend only on the options for parallel sizes and quantization."""

    review_space: Callable[[Space], list[str]] = lambda _space: []
    """Raises Problem for what the types cannot catch, and returns warnings. Reads no file."""
    review_model: Callable[[Model], None] = lambda _model: None
    """Raises Problem if no candidate could use this model."""
    review_plan: Callable[[Plan, int], list[str]] = lambda _plan, _position: []
    """Like `review_space`, but holds it against the goal, the workloads and the hardware."""

    usages: Callable[[Job, Toolchain], list[Usage]] = lambda _job, _toolchain: []
    """For `doctor`: the programs that the candidate runs, with the flags that it passes. With
    none, the programs are only looked for."""
    install_hints: InstallHints | None = None
    """Lets `doctor` check the toolchain when it has no sweep to go by."""
    cuda_version: Callable[[Toolchain], int | None] = lambda _toolchain: None
    """For `doctor`: the major version of CUDA that the toolchain needs, if that is known."""
    tiny_model: Callable[[Job], str | None] = lambda _job: "HuggingFaceTB/SmolLM2-135M-Instruct"
    """For `doctor --deep`: a small chat model that is not gated, and that the space's toolchain
    can quantize, build and serve. Its context should be well above 2,048 tokens. None if the
    job's model is of a kind that a chat model cannot stand for."""
    worker_options: Sequence[str] = ()
    """The options that suit the worker and not the model, which the tiny model's trial keeps."""
    version_setting: str | None = None
    """The one of a recipe's `settings` that names the toolchain's version, if a space can ask for
    one. A candidate that the servers' runtime could not load is then excluded before its trial."""

    def implied_settings(self, space: Space) -> Options:
        """Returns what is in force where the space has no option: defaults and fixed settings."""
        fields = self.Choices.model_fields if self.Choices else {}
        return {name: one.default for name, one in fields.items()} | self.fixed_settings(space)

    def roles(self, space: Space) -> Roles:
        """Returns the role of each option and implied setting that has one."""
        usual = {name: usual_role(name) for name in (*space.options, *self.implied_settings(space))}
        return {name: role for name, role in {**usual, **self.own_roles(space)}.items() if role}
