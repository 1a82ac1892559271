"""Pinning a model to a commit, and getting its files from the Hub, a mirror or a folder."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from enginesweep.core.digest import digest, file_sha256
from enginesweep.core.errors import BadInput, Problem
from enginesweep.core.model import WEIGHT_SUFFIXES, Access, Inputs, Model
from enginesweep.core.model_shape import sections
from enginesweep.core.records.pins import Pin
from enginesweep.host import input_limits, settings
from enginesweep.host.files import read_cached, write_atomically
from enginesweep.models import checkpoint_size, downloads, hub
from enginesweep.models.checkpoint_size import Listing
from enginesweep.models.config_json import described

METADATA_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "model.safetensors.index.json",
)
_TOKENIZER_FILE = re.compile(
    r"tokeniz(er|ation)[\w.]*|special_tokens_map\.json|added_tokens\.json|chat_template\.\w+"
    r"|vocab\.\w+|merges\.txt|\w+\.(model|tiktoken)"
)
_QUANTIZATION_FILE = "hf_quant_config.json"
_MAX_JSON_BYTES = 64 << 20


def local_path(reference: str, folder: Path) -> Path | None:
    """Returns the folder or file that a reference names, or None if it is a Hub id."""
    path = settings.resolve(reference, folder)
    if path.exists():
        return path
    if reference.lower().endswith(".gguf") or not hub.REFERENCE.fullmatch(reference):
        raise Problem(
            f"'{reference}' is not a Hub id, and {path} does not exist. Give org/name, "
            "org/name@revision, or the path of a model folder or GGUF file."
        )
    return None


def pin(
    reference: str, folder: Path, inputs: Inputs | None = None, inputs_folder: Path | None = None
) -> Model:
    """Resolves a sweep's `model`. Raises Problem if it is missing or closed to us."""
    inputs = inputs or Inputs()
    model = _pin_one(reference, folder, inputs.access_to(reference))
    is_converted = model.trtllm_checkpoint is not None
    if inputs.type and is_converted != (inputs.type == "trtllm_checkpoint"):
        really = "trtllm_checkpoint" if is_converted else "huggingface_checkpoint"
        if "config.json" in model.files:
            raise Problem(f"{model.id} is a {really}, not a {inputs.type}. Correct its type.")
    if inputs.tokenizer:
        model = _with_tokenizer(model, inputs, inputs_folder or folder)
    if not model.folder:
        note = Pin(model=model).model_dump_json().encode()
        write_atomically(_last_pin_file(reference, inputs), note)
    return model


def _pin_one(reference: str, folder: Path, access: Access) -> Model:
    if downloads.is_address(reference):
        return _describe_copy(downloads.pin(reference, access))
    path = local_path(reference, folder)
    return _pin_local(path) if path else _describe(*hub.pin(reference, access))


def _with_tokenizer(model: Model, inputs: Inputs, folder: Path) -> Model:
    reference, place = str(inputs.tokenizer), ("inputs", "tokenizer")
    try:
        tokenizer = _pin_one(
            reference, folder, inputs.tokenizer_access or inputs.access_to(reference)
        )
    except Problem as problem:
        raise type(problem)(str(problem), place) from None
    if not (theirs := tokenizer_files(tokenizer)):
        raise Problem(f"{tokenizer.id} has no tokenizer files. Name a model or a tokenizer.", place)
    files = {*model.files}.difference(tokenizer_files(model)).union(theirs)
    return model.model_copy(update={"tokenizer": tokenizer, "files": tuple(sorted(files))})


def last_pin(reference: str, inputs: Inputs | None = None) -> Model | None:
    """Returns what the reference meant when its source last answered this host."""
    last = read_cached(_last_pin_file(reference, inputs or Inputs()), Pin)
    return last.model if last else None


def _last_pin_file(reference: str, inputs: Inputs) -> Path:
    given = [] if inputs == Inputs() else [inputs.model_dump(mode="json")]
    return settings.home() / "pins" / f"{digest(reference, *given)}.json"


def tokenizer_files(model: Model) -> list[str]:
    return list(filter(_TOKENIZER_FILE.fullmatch, model.files))


def checkpoint_files(model: Model) -> list[str]:
    """Returns what transformers loads. Many repos also hold the weights in other forms."""
    names = [name for name in model.files if "/" not in name]
    suffix = ".safetensors" if any(name.endswith(".safetensors") for name in names) else ".bin"
    weights = [name for name in names if name.endswith(suffix)]
    weights = [name for name in weights if not name.startswith("consolidated")] or weights
    return [n for n in names if n in weights or not n.endswith((*WEIGHT_SUFFIXES, ".md", ".ot"))]


def fetch(model: Model, names: Iterable[str]) -> Path:
    """Returns a folder with those of the named files that the pinned commit has."""
    if (tokenizer := model.tokenizer) is None:
        return _fetch_own(model, names)
    wanted = set(model.files if model.folder else names).intersection(model.files)
    theirs = wanted.intersection(tokenizer_files(tokenizer))
    # Programs take one folder for both, so this one links to the files of each.
    key = digest(model.id, model.commit, tokenizer.id, tokenizer.commit)
    joint = settings.cache() / "models" / f"joint-{key}"
    joint.mkdir(parents=True, exist_ok=True)
    for source, own in ((model, wanted - theirs), (tokenizer, theirs)):
        for name in own:
            (joint / name).parent.mkdir(parents=True, exist_ok=True)
            target = _fetch_own(source, [name]) / name
            if (joint / name).is_symlink() and (joint / name).readlink() != target:
                (joint / name).unlink(missing_ok=True)
            with suppress(FileExistsError):
                (joint / name).symlink_to(target)
    return joint


def _fetch_own(model: Model, names: Iterable[str]) -> Path:
    if model.folder:
        return Path(model.folder)
    if downloads.is_address(model.id):
        return downloads.fetch(model)
    return hub.fetch(model, names)


def read_json(model: Model, name: str) -> dict[str, Any]:
    """Returns one of the model's JSON files; empty if it has no such file."""
    if name not in model.files:
        return {}
    path = fetch(model, [name]) / name
    try:
        content = json.loads(input_limits.read_bytes(path, _MAX_JSON_BYTES))
    except BadInput as error:
        raise Problem(str(error)) from None
    except (ValueError, RecursionError) as error:
        raise Problem(f"the model's {name} is not valid JSON ({error}). Get it again.") from None
    if not isinstance(content, dict):
        raise Problem(f"the model's {name} is not a JSON object. Get it again.")
    return content


def has_draft_layers(model: Model) -> bool:
    """Tells whether the checkpoint has layers that predict further tokens, as DeepSeek's do."""
    keys = ("num_nextn_predict_layers", "mtp_num_hidden_layers")
    return any(part.get(key) for part in sections(read_json(model, "config.json")) for key in keys)


def require_unchanged(model: Model) -> None:
    """Raises Problem if a local model's files are no longer the pinned ones."""
    if model.folder and _list_local(Path(model.id)).commit != model.commit:
        raise Problem(f"{model.id} has changed since the run began. Run the sweep again.")
    if model.tokenizer:
        require_unchanged(model.tokenizer)


def _list_local(path: Path) -> Model:
    if path.is_dir():
        folder = path
        paths = [file for file in path.iterdir() if file.is_file()]
    elif path.suffix == ".gguf":
        folder = path.parent
        stem = re.sub(r"-\d{5}-of-\d{5}$", "", path.stem)
        shard = re.compile(re.escape(stem) + r"(-\d{5}-of-\d{5})?\.gguf")
        paths = [file for file in folder.iterdir() if shard.fullmatch(file.name)]
    else:
        raise Problem(f"{path} is neither a folder nor a .gguf file. Name the model's folder.")
    names = sorted(file.name for file in paths if not file.name.startswith("."))
    # Hashing weights would take minutes, so their size and time stand in for their content.
    identity = {name: file_sha256(folder / name) for name in names if name in METADATA_FILES}
    for name in names:
        if name.endswith(WEIGHT_SUFFIXES):
            status = (folder / name).stat()
            identity[name] = f"{status.st_size} {status.st_mtime_ns}"
    commit = f"local-{digest(str(path), identity)}"
    return Model(id=str(path), commit=commit, folder=str(folder), files=tuple(names))


def _pin_local(path: Path) -> Model:
    model = _describe_copy(_list_local(path))
    ggufs = [name for name in model.files if name.endswith(".gguf")]
    if ggufs and "config.json" not in model.files:
        context_tokens, gguf_type = _read_gguf_header(Path(str(model.folder), ggufs[0]))
        lone = path.is_file() or len(ggufs) == 1
        update = {"context_tokens": context_tokens, "gguf_type": gguf_type if lone else None}
        return model.model_copy(update=update)
    return model


def _read_gguf_header(path: Path) -> tuple[int | None, str | None]:
    import gguf

    try:
        fields = gguf.GGUFReader(path).fields
        context = fields.get(f"{fields['general.architecture'].contents()}.context_length")
    except (ValueError, KeyError, IndexError) as error:
        raise Problem(f"{path} is not a whole GGUF file ({error}). Get it again.") from None
    number = fields["general.file_type"].contents() if "general.file_type" in fields else None
    types = {member.value: member.name.split("_", 1)[-1] for member in gguf.LlamaFileType}
    return context.contents() if context else None, None if number is None else types.get(number)


def quantization_in(folder: Path) -> str | None:
    """Returns the algorithm of the checkpoint in a folder, such as FP8."""
    return _pin_local(folder).quantization


def _describe_copy(model: Model) -> Model:
    """Describes a model whose files are all on this host."""
    folder = _fetch_own(model, ())
    return _describe(model, Listing({name: (folder / name).stat().st_size for name in model.files}))


def _describe(model: Model, listing: Listing) -> Model:
    def index(name: str) -> dict[str, Any]:
        with suppress(Problem):
            return read_json(model, name)
        return {}

    if not (config := read_json(model, "config.json")):
        return model
    model = described(model, config, read_json(model, _QUANTIZATION_FILE))
    return model.model_copy(update=checkpoint_size.facts(model, config, listing, index))
