"""Makes a backend of a server whose every flag can be an option."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Annotated

from pydantic import BeforeValidator

from enginesweep.backends import programs, script_digests
from enginesweep.backends.interface import (
    AssumedTime,
    Backend,
    CommandContext,
    InstallHints,
    Job,
    Recipe,
)
from enginesweep.backends.server_flags import help_text, review, toolchain
from enginesweep.backends.server_flags.server import Case, ServerProgram
from enginesweep.backends.server_flags.syntax import REVISION, flag_of
from enginesweep.core.config.space import ENV_PREFIX, Options, Space
from enginesweep.core.digest import digest
from enginesweep.core.errors import Problem
from enginesweep.core.fields import Arguments, Scalar, Section, Word, as_text, refuse_one_text
from enginesweep.core.model import CHECKPOINT_OPTION, Model
from enginesweep.core.option_roles import (
    DRAFTING,
    PARALLEL_SIZES,
    PRECISIONS,
    OptionRole,
    usual_role,
)
from enginesweep.core.records.run import Toolchain
from enginesweep.host import settings
from enginesweep.host.processes.children import Command
from enginesweep.host.processes.ports import LOOPBACK
from enginesweep.models import resolve

_NO_TELEMETRY = {"DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
_SERVED_NAME = "served_model_name"
_START_TIME = AssumedTime(60, 3)
"""It follows the reports of vLLM's and SGLang's users, which range from 44 to 695 s."""
_COUNTS = (*PARALLEL_SIZES, OptionRole.ATTENTION_RANKS, OptionRole.BATCH_SIZE)


class Settings(Section):
    toolchain: str | Arguments | None = None
    """The server's program is in this folder, or runs behind this command prefix, such as `[docker,
    run, ...]`. Default: `ENGINESWEEP_VLLM` or `ENGINESWEEP_SGLANG`, then `PATH`."""
    args: Annotated[tuple[Word, ...], BeforeValidator(refuse_one_text)] = ()
    """These are the deployment's own flags, one word an item. They are passed as they are, and
    never swept."""


def _own_flags(server: ServerProgram, options: Options) -> Options:
    return {
        server.flags.syntax.option(name): value
        for name, value in options.items()
        if value is not None and name != CHECKPOINT_OPTION and not name.startswith(ENV_PREFIX)
    }


def _case_of(server: ServerProgram, job: Job) -> Case:
    own = _own_flags(server, job.options)
    return Case(job, server.flags.syntax.args_of(job.space) | own, own.keys())


def _role(server: ServerProgram, name: str) -> OptionRole | None:
    option = server.flags.syntax.option(name)
    if option == CHECKPOINT_OPTION:
        return OptionRole.WEIGHT_FORMAT  # A quantized checkpoint's name tells its format.
    role = server.roles.get(option, usual_role(option))
    if "." in option and option not in server.roles:  # It is about a part, such as a draft model.
        if role in PRECISIONS:
            return OptionRole.OTHER_PRECISION
        return role if role in DRAFTING else None
    return role


def _fixed_settings(server: ServerProgram, space: Space) -> Options:
    swept = set(map(server.flags.syntax.option, space.options))
    fixed = server.defaults | server.flags.syntax.args_of(space)
    return {option: value for option, value in fixed.items() if option not in swept}


def _own_roles(server: ServerProgram, space: Space) -> dict[str, OptionRole | None]:
    option = server.flags.syntax.option
    fixed = {name: (value,) for name, value in _fixed_settings(server, space).items()}
    values = {**fixed, **space.grid.values}
    special = server.roles_in({option(name): listed for name, listed in values.items()})
    return {name: special.get(option(name), _role(server, name)) for name in values}


def _objections(server: ServerProgram, job: Job) -> Iterator[str | None]:
    case, other = _case_of(server, job), job.options.get(CHECKPOINT_OPTION)
    if other and job.plan and other not in job.plan.checkpoints:
        yield f"{other} is not known to be a checkpoint of {job.model.id}"
    for option, value in case.flags.items():
        role, number = _role(server, option), case.number(option)
        if role in _COUNTS and not re.fullmatch(r"[1-9]\d*", as_text(value)):
            yield f"{option} needs a whole number above 0, but got {as_text(value)}"
        if role == OptionRole.MEMORY_SHARE and not 0 < (number or 0) <= 1:
            yield f"{option} needs a share above 0 and up to 1, but got {as_text(value)}"
        if role == OptionRole.CONTEXT_LENGTH and number and number < job.longest_request_tokens:
            yield f"{option} is {value}, and a request needs {job.longest_request_tokens} tokens"
    yield job.device_shortage(server.devices(case))
    yield from server.objections(case)


def _objection(server: ServerProgram, job: Job) -> str | None:
    return next(filter(None, _objections(server, job)), None)


def _toolchain_objection(server: ServerProgram, job: Job, found: Toolchain) -> str | None:
    if not (help_ := toolchain.help_of(job, found)):
        return None
    syntax, args = server.flags.syntax, job.space.settings.get("args", ())
    passed = list(_own_flags(server, job.options).items())
    for flag in syntax.parse(args):
        is_known = flag_of(flag.option.partition(".")[0]) in help_
        resolved = "" if is_known else help_text.resolve(args[flag.start], syntax, help_)
        passed.append((resolved or flag.option, flag.value))
        if resolved not in ("", flag.option) and _role(server, resolved) in PARALLEL_SIZES:
            return f"{args[flag.start]} hides the count of devices. Write {flag_of(resolved)}."
        known = help_.get(flag_of(passed[-1][0]))
        if flag.value is True and known and known.needs_value:
            return f"{server.name} {found.version} needs a value after {args[flag.start]}."
    refusals = (help_text.refusal(option, value, help_) for option, value in passed)
    why = next(filter(None, refusals), None)
    return why and f"{server.name} {found.version} {why}"


def _args_beside_options(server: ServerProgram, case: Case) -> list[str]:
    """Returns `args`, with long names for the dotted flags whose mapping an option also sets.

    Of `-cc.a 1 --compilation-config.b 2`, vLLM would drop the first.
    """
    words = list(case.job.space.settings.get("args", ()))
    swept = {option.partition(".")[0] for option in case.options}
    for flag in server.flags.syntax.parse(words):
        if "." in flag.option and flag.option.partition(".")[0] in swept:
            words[flag.start] = flag_of(flag.option) + "".join(words[flag.start].partition("=")[1:])
    return words


def _serve(server: ServerProgram, case: Case, context: CommandContext) -> Command:
    job, syntax, found = case.job, server.flags.syntax, context.toolchain
    words = [*server.serve, context.model_dir, *_args_beside_options(server, case)]
    words += [word for edit in syntax.edits(job.options, found) for word in edit.words]
    switches = dict(found.switches) if found else {}
    words += [f for o in server.reporting if (f := flag_of(o)) in switches and o not in case.flags]
    # Only its name can prove that a server in a container is ours.
    if _SERVED_NAME not in case.flags or (found and found.prefix):
        words += [flag_of(_SERVED_NAME), context.served_name]
    words += ["--host", LOOPBACK, "--port", context.port]
    env = {**_NO_TELEMETRY, **server.env, **job.space.environment(job.options)}
    cache = os.environ.get(server.cache_variable) or str(settings.cache() / server.serve[0])
    command = programs.command(found, words, {server.cache_variable: cache} | env, handed_in=env)
    renamed = dict(server.renamed_env)
    if job.space.api_key_env and server.key_variable:
        renamed[job.space.api_key_env] = server.key_variable
    return replace(command, folder=job.folder, renamed=renamed)


def _recipe(server: ServerProgram, job: Job) -> Recipe:
    case, own = _case_of(server, job), dict(job.options)
    if CHECKPOINT_OPTION in own:
        own[REVISION] = job.checkpoint.commit  # Results last only until the checkpoint changes.

    def scripts_digest(_: Toolchain) -> str:
        return digest(script_digests.named(map(as_text, case.flags.values()), job.folder))

    return Recipe(
        stages=(),
        serve=partial(_serve, server, case),
        settings=own,
        devices=server.devices(case),
        model_files=resolve.checkpoint_files(job.checkpoint),
        scripts_digest=scripts_digest,
        assumed_start=_START_TIME,
        warm_up_s=server.warm_up_s(case),
        ready_route=server.ready_route,
    )


def _identity(server: ServerProgram, job: Job) -> Options:
    """Returns the settings that tell candidates apart.

    A parallel size that is left out counts as its default.
    """
    checkpoint = {CHECKPOINT_OPTION: f"{job.checkpoint.id}@{job.checkpoint.commit}"}
    sure = {o: v for o, v in server.defaults.items() if _role(server, o) in PARALLEL_SIZES}
    ignored = server.without_effect(_case_of(server, job))
    own = {o: v for o, v in _own_flags(server, job.options).items() if o not in ignored}
    return sure | own | job.env_options | checkpoint


def _reference(server: ServerProgram, job: Job) -> Options:
    """Returns the baseline or else the first candidate, with nothing that changes the output.

    Where a listed value is as true as none, it is kept, so that a trial can be the reference.
    """
    space = job.space
    options = space.point(0) | (space.baseline or {})
    own_dtype = job.model.shape and job.model.shape.dtype

    def truest(name: str) -> Scalar:
        plain = [None, "auto", False, job.model.id if name == CHECKPOINT_OPTION else own_dtype]
        return next((v for v in (options[name], *space.options[name]) if v in plain), None)

    changes: list[Options] = [{}]
    for name, values in space.options.items():
        is_draft = re.fullmatch(server.speculation, server.flags.syntax.option(name))
        if is_draft or _role(server, name) in PRECISIONS:
            options[name] = truest(name)
        else:  # The original weights may need more devices or memory than quantized ones.
            changes += [{name: value} for value in values]
    tries = (options | change for change in changes)
    viable = (one for one in tries if not _objection(server, replace(job, options=one)))
    return next(viable, options)


def _review_model(server: ServerProgram, model: Model) -> None:
    if model.trtllm_checkpoint is not None or (model.gguf_type and model.folder):
        raise Problem(f"{server.name} needs a Hugging Face checkpoint, and {model.id} is not one.")


def backend_of(server: ServerProgram) -> Backend:
    return Backend(
        Choices=None,
        Settings=Settings,
        flags=server.flags,
        recipe=partial(_recipe, server),
        find_toolchain=partial(toolchain.find, server),
        objection=partial(_objection, server),
        toolchain_objection=partial(_toolchain_objection, server),
        identity=partial(_identity, server),
        reference=partial(_reference, server),
        own_roles=partial(_own_roles, server),
        fixed_settings=partial(_fixed_settings, server),
        review_space=partial(review.review_space, server),
        review_model=partial(_review_model, server),
        worker_options=server.worker_options,
        install_hints=InstallHints(None, server.serve[:1], server.variable),
    )
