"""Makes a server kind of a server that takes its flags from a YAML file."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from enginesweep.backends.server_flags.server import ServerProgram
from enginesweep.backends.server_flags.syntax import REVISION, flag_of, options_of
from enginesweep.backends.sglang import backend as sglang
from enginesweep.backends.sglang.flags import WITH_OPPOSITES
from enginesweep.backends.vllm import backend as vllm
from enginesweep.core.config.space import ENV_PREFIX, Options
from enginesweep.core.errors import BadInput
from enginesweep.core.fields import as_text
from enginesweep.core.model import CHECKPOINT_OPTION
from enginesweep.core.option_data import as_data
from enginesweep.servers import edit_tree, interface, model_file, read_back
from enginesweep.servers.interface import DeployableCandidate, Files, Target, as_saved, text_of
from enginesweep.servers.yaml_flags import keys

_SERVED_NAME = "served_model_name"
_MODEL_KEYS = (CHECKPOINT_OPTION, "model_path")
_NOT_IN_A_TRIAL = re.compile(
    r"host|port|uds|root_path|model(_path)?|revision|served_model_name|download_dir|hf_token"
    r"|(admin_)?api_key|ssl_\w+|allowed_(origins|methods|headers)|(\w+_)?log(_\w+)?"
)
"""Flags that a server needs, and that a trial sets for itself or is the same without."""
_NOT_IN_A_FILE = {
    "sglang": dict.fromkeys((*WITH_OPPOSITES, "lora_paths"), "Put it into the space's 'args'")
    | {"enable_dp_attention": "Use attn_dp_size in place of it and dp_size"}
    | {"disable_cuda_graph": "Use disable_decode_cuda_graph and disable_prefill_cuda_graph"}
}
"""By the program: the flags that its config reader refuses, with the remedy."""


def _args(server: ServerProgram, deployable: DeployableCandidate) -> Options:
    return options_of(server.flags.syntax.parse(deployable.args))


def _wanted(server: ServerProgram, deployable: DeployableCandidate) -> Options:
    """Returns the candidate's flags, and a null for each of the champion's that it ran without."""

    def flags(options: Options) -> Options:
        return {
            server.flags.syntax.option(name): value
            for name, value in options.items()
            if not name.startswith(ENV_PREFIX) and name not in (CHECKPOINT_OPTION, REVISION)
        }

    own, args = flags(deployable.settings), _args(server, deployable)
    gone = [name for name in flags(deployable.live_options) if name not in own and name not in args]
    return dict.fromkeys(gone) | own


def _objection(server: ServerProgram, _: Target, deployable: DeployableCandidate) -> str | None:
    refused = _NOT_IN_A_FILE.get(server.serve[0], {})
    for option, value in _wanted(server, deployable).items():
        words = server.flags.syntax.spell(option, value, deployable.toolchain)
        if words and option in refused:
            return f"{server.name} refuses {flag_of(option)} in a config. {refused[option]}"
        if words and "=" in words[0]:
            return (
                f"in a config, {server.name} would take {value}, the value of {option}, for a flag"
            )
    return None


def _model_key(content: str) -> str | None:
    return next(
        (key for key in keys.entries(content) if key.replace("-", "_") in _MODEL_KEYS), None
    )


def _checkpoint(target: Target, files: Files) -> str | None:
    """Returns the checkpoint that the server's files name, if they name one."""
    if file := model_file.path_of(target):
        return model_file.read(file, text_of(files, file))
    key = _model_key(content := text_of(files, target.path))
    return as_text(keys.entries(content)[key]) if key else None


def _with_model(
    server: ServerProgram, target: Target, before: Files, deployable: DeployableCandidate
) -> dict[Path, str]:
    """Names the checkpoint. A folder or a bucket stays while it is a copy of the same one."""
    contents = {path: text_of(before, path) for path in before}
    content, syntax, model = contents[target.path], server.flags.syntax, deployable.model
    named, checkpoint = _checkpoint(target, before), model.folder or model.id
    live = deployable.live_model or model
    file, key = model_file.path_of(target), _model_key(content)
    if live.id != model.id and not (file or key):
        raise BadInput(
            f"it names no model, so the server would keep {live.id} in place of {model.id}. Give "
            "this server a 'model_file', or move the model from the command line into the config."
        )
    is_copy = bool(named and (named.startswith(("/", ".", "~")) or "://" in named))
    is_other = named != checkpoint and bool(named or file) and not is_copy
    present = keys.options(syntax, content)
    if deployable.is_new_model or is_other or (REVISION in present and not is_copy):
        revision = None if model.folder else model.commit or present.get(REVISION)
        content = keys.with_option(syntax, content, REVISION, revision, None)
    if deployable.is_new_model or is_other:
        # Clients ask for the model by name, and by default its name is its path.
        has_name = _SERVED_NAME in present or _SERVED_NAME in _args(server, deployable)
        if named and named != checkpoint and not has_name:
            content = keys.with_option(syntax, content, _SERVED_NAME, named, None)
        contents[target.path] = edit_tree.set_values(content, {key: checkpoint} if key else {})
        if file:
            contents[file] = model_file.written(file, contents[file], checkpoint)
        return contents
    return contents | {target.path: content}


def _render(
    server: ServerProgram, target: Target, before: Files, deployable: DeployableCandidate
) -> dict[Path, bytes]:
    if target.path.suffix not in (".yaml", ".yml"):
        raise BadInput(f"{server.name} reads only a config whose name ends in .yaml or .yml.")
    contents = _with_model(server, target, before, deployable)
    content, refused = contents[target.path], _NOT_IN_A_FILE.get(server.serve[0], {})
    for option, value in _wanted(server, deployable).items():
        value = None if option in refused else value  # Not even as false may it stand there.
        content = keys.with_option(
            server.flags.syntax, content, option, value, deployable.toolchain
        )
    return as_saved(contents | {target.path: keys.loadable(content)}, before)


def _unread_keys(server: ServerProgram, content: str) -> Iterator[str]:
    """Yields what is wrong with lines of the user's own."""
    syntax, refused = server.flags.syntax, _NOT_IN_A_FILE.get(server.serve[0], {})
    for key, value in keys.entries(content).items():
        if value is None:
            yield f"{server.name} reads the null of {key} as the word None. Remove that line."
        elif syntax.is_misspelt(f"--{key}") or keys.option_of(syntax, key) in refused:
            yield f"{server.name} refuses the key {key}, and will not start."
        elif value is False and syntax.has_no_forms and key.startswith("enable"):
            yield f"{server.name} ignores '{key}: false'. For off, write 'no-{key}: true'."


def _cautions(
    server: ServerProgram, target: Target, files: Files, deployable: DeployableCandidate
) -> list[str]:
    after = _render(server, target, files, deployable)
    content, args = text_of(after, target.path), _args(server, deployable)
    cautions = [f"In {target.path}, {why}" for why in _unread_keys(server, content)]
    wanted = _wanted(server, deployable)
    swept = {option.partition(".")[0] for option in wanted}
    kept = [
        option
        for option, value in keys.options(server.flags.syntax, content).items()
        if option.partition(".")[0] not in swept and not _NOT_IN_A_TRIAL.fullmatch(option)
        if value is not False or option in args
        if option not in args or as_data(args[option]) not in (as_data(value), *_items(value))
    ]
    if "config" in args:
        cautions.append(
            f"Trials read a --config too. Where an option is null they have that file's value, "
            f"but a promotion removes the key from {target.path}. List the flags in 'args' instead."
        )
    elif kept:
        cautions.append(
            f"{target.path} keeps {', '.join(kept)}, which no trial ran with. Put the same into "
            "the space's 'args', so that the server runs what was measured."
        )
    if CHECKPOINT_OPTION in deployable.options and not _checkpoint(target, after):
        cautions.append(
            f"{target.path} names no model, so another checkpoint cannot be promoted. Give this "
            "server a 'model_file'."
        )
    return cautions


def _items(value: object) -> list[object]:
    """Returns the forms that a config's list may have in `args`: its first item, or all as text."""
    items = as_data(value) if isinstance(value, str) else None
    return [items[0], list(map(as_text, items))] if isinstance(items, list) and items else []


def _read_back(
    server: ServerProgram, target: Target, files: Files, replaced: Files
) -> interface.ReadBack:
    def options(files: Files) -> Options:
        found = keys.options(server.flags.syntax, text_of(files, target.path))
        found = {name: value for name, value in found.items() if name not in _MODEL_KEYS}
        return found | ({CHECKPOINT_OPTION: one} if (one := _checkpoint(target, files)) else {})

    return read_back.compare(target, server.flags, options(files), options(replaced))


def _must_restart(server: ServerProgram, arguments: Sequence[str]) -> bool:
    return any(Path(word).name.partition(".")[0] == server.serve[0] for word in arguments[:3])


def _kind(server: ServerProgram) -> interface.ServerKind:
    return interface.ServerKind(
        interface.ConfigFormat(
            model_file.Settings,
            partial(_render, server),
            backend=server.serve[0],
            objection=partial(_objection, server),
            paths=model_file.with_config,
            cautions=partial(_cautions, server),
        ),
        interface.ServerCheck(
            read_back=partial(_read_back, server), must_restart=partial(_must_restart, server)
        ),
    )


VLLM = _kind(vllm.SERVER)
SGLANG = _kind(sglang.SERVER)
