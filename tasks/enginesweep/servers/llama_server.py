"""`llama-server`: a section of a presets file, or the LLAMA_ARG_* variables of an .env file."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from enginesweep.backends.llama_cpp import toolchain
from enginesweep.backends.llama_cpp.flags import SPELLINGS, flags
from enginesweep.core.errors import BadInput
from enginesweep.core.fields import Name, Section
from enginesweep.core.records.run import Toolchain
from enginesweep.host.processes import ownership
from enginesweep.host.processes.children import Command
from enginesweep.host.processes.ports import LOOPBACK
from enginesweep.servers import asking, edit_lines, interface
from enginesweep.servers.interface import DeployableCandidate, Files, Target, as_saved, text_of

_ANSWER_TOKENS = 48
_OTHER_SOURCES = (
    "hf",
    "hfr",
    "hf-repo",
    "mu",
    "model-url",
    "LLAMA_ARG_HF_REPO",
    "LLAMA_ARG_MODEL_URL",
)


class Settings(Section):
    section: Name | None = None
    """This section of a presets file is written. Its name is the model's id in requests. Default:
    the sweep's name."""
    try_prompt: str | None = None
    """Before the config goes live, a private llama-server is started from it and must answer this
    prompt."""


def _section(target: Target) -> str:
    return Settings(**target.server.settings).section or target.sweep


def _variables(deployable: DeployableCandidate) -> dict[str, str]:
    values = flags(str(deployable.engine_file), deployable.settings)
    return {SPELLINGS[flag][-1]: value for flag, value in values.items()}


def _holds_variables(target: Target, content: str) -> bool:
    """Tells whether it is an .env file, by its name or by its content, as in /etc/default."""
    assigns = any(name.startswith("LLAMA_ARG_") for name in edit_lines.variables(content))
    has_sections = re.search(r"^[ \t]*\[", content, re.MULTILINE)
    return edit_lines.is_env_file(target.server.path) or (assigns and not has_sections)


def _entries(target: Target, content: str) -> dict[str, str]:
    """Returns what the file says of our model."""
    if _holds_variables(target, content):
        return edit_lines.variables(content)
    return edit_lines.entries(edit_lines.only_sections(content, [_section(target)]))


def _render(target: Target, before: Files, deployable: DeployableCandidate) -> dict[Path, bytes]:
    content, section = text_of(before, target.path), _section(target)
    for source in filter(_entries(target, content).get, _OTHER_SOURCES):
        raise BadInput(f"'{source}' names another model than the engine. Remove that line.")
    if _holds_variables(target, content):
        content = edit_lines.set_variables(content, _variables(deployable))
    elif {"#", ";"}.intersection(str(deployable.engine_file)):
        raise BadInput(f"'#' and ';' start comments, so it cannot name {deployable.engine_file}.")
    else:
        values = flags(str(deployable.engine_file), deployable.settings)
        if not edit_lines.only_sections(content, [section]):
            values["load-on-startup"] = "true"
        content = edit_lines.set_in_section(content, section, values, SPELLINGS)
    return as_saved({target.path: content}, before)


def _staleness(target: Target, files: Files) -> str | None:
    content, section = text_of(files, target.path), _section(target)
    entries = _entries(target, content)
    flag_of = {name: flag for flag, others in SPELLINGS.items() for name in (flag, *others)}
    written = {flag_of[name]: value for name, value in entries.items() if name in flag_of}
    if _holds_variables(target, content):
        props = asking.field(target, "/props", dict)
        said = {"model": props.get("model_path"), "parallel": props.get("total_slots")}
        # With -1 the server chooses the number of slots.
        return asking.difference(said, {k: v for k, v in written.items() if v != "-1"})
    for model in asking.field(target, "/v1/models", list, "data"):
        if model.get("id") == section:
            pairs = itertools.pairwise(model.get("status", {}).get("args", ()))
            said = {flag_of.get(word.lstrip("-"), ""): value for word, value in pairs}
            return asking.difference(said, written)
    return f"it has no model '{section}'" if entries else None


def _must_restart(arguments: Sequence[str]) -> bool:
    is_router = any(word.startswith("--models-preset") for word in arguments)
    return Path(arguments[0]).name == "llama-server" and not is_router


def _start_command(target: Target, found: Toolchain | None) -> list[str]:
    if target.path.suffix != ".ini" or target.server.reload or not target.path.exists():
        return []
    program = Path((found and found.folder) or "", "llama-server")
    return [str(program), "--models-preset", str(target.path)]


def _rehearse(
    target: Target, files: Files, deployable: DeployableCandidate, timeout_s: float
) -> list[str]:
    if (prompt := Settings(**target.server.settings).try_prompt) is None:
        return []
    # Not at the top, because reading a sweep file imports this module and needs no HTTP client.
    from enginesweep.measure import lexicon, readiness, serving
    from enginesweep.measure.prompts import Prompts

    content, section = text_of(files, target.path), _section(target)
    with ownership.scratch() as folder:
        if _holds_variables(target, content):
            arguments, env = ["--alias", section], _variables(deployable)
        else:
            # Without the other models, which would all be loaded for nothing.
            presets = edit_lines.only_sections(content, ["*", section])
            (folder / "presets.ini").write_text(presets, encoding="utf-8")
            arguments, env = ["--models-preset", str(folder / "presets.ini"), "--offline"], {}

        def command(port: int, _served_name: str) -> Command:
            address = ("--host", LOOPBACK, "--port", str(port))
            return toolchain.command(
                deployable.toolchain, "llama-server", *arguments, *address, env=env
            )

        deadline = readiness.Deadline(timeout_s, setting=None)
        with serving.serving(command, deadline) as running:
            prompts = Prompts(lexicon.load(None, None), seed=section)
            endpoint = readiness.Endpoint(running.address, [section])
            dialect = readiness.await_completion(
                endpoint, ["chat"], prompts, deadline, running.require_alive
            )
            answer = serving.ask(dialect, prompt, _ANSWER_TOKENS, timeout_s)
    return [f'llama-server, started from the new config, was asked "{prompt}": {answer.strip()}']


KIND = interface.ServerKind(
    interface.ConfigFormat(Settings, _render, backend="llama-cpp", start_command=_start_command),
    interface.ServerCheck(
        rehearse=_rehearse, staleness=_staleness, must_restart=_must_restart, served_name=_section
    ),
)
