"""The inputs and the output of a TensorRT Cloud sweep. Its secrets stay in this process."""

import re
from typing import Any

from enginesweep.core.errors import KeyPath, Problem
from enginesweep.formats import tensorrt_cloud_schema as schema
from enginesweep.formats.document import Document
from enginesweep.host import secrets
from enginesweep.models import archives, ngc

_TOKENS = ("token", "nvapi_token")
_CHECKPOINTS = ("huggingface_checkpoint", "trtllm_checkpoint")
_WHY_NOT = {
    "huggingface_checkpoint_weightless": "it has no weights, so its engine could not be served",
    "trtllm_checkpoint_config": "it has no weights, so its engine could not be served",
    "lora_huggingface_checkpoints": "no workload sends requests for an adapter",
    "trtllm_engine": "a sweep builds its own engines",
}


def handle(name: str, place: KeyPath) -> str:
    """Names a secret by its place and not its value, so that a new token is no new sweep."""
    return f"{name}:{'.'.join(map(str, place))}"


def without_secrets(data: Any, name: str, place: KeyPath = ()) -> Any:
    """Replaces each token by its handle. Call it before validation, which quotes values."""
    if isinstance(data, list):
        return [without_secrets(item, name, (*place, at)) for at, item in enumerate(data)]
    if isinstance(data, str) and "://" in data and "build_inputs" in place and place[-1] != "url":
        raise Problem("cannot be a URL. Write a source with source_type 'url' and a 'url'.", place)
    if not isinstance(data, dict):
        return data
    clean = {}
    for key, value in data.items():
        here = handle(name, (*place, key))
        if (name_part := key.partition(":")[0]) != key and name_part in (*_TOKENS, "url"):
            raise Problem(f"needs a space after '{name_part}:'.", place)
        if key in _TOKENS and value not in (None, ""):
            # An HTTP client would quote it in its complaint, and escaped, so that it is not hidden.
            if isinstance(value, str) and re.search("[^!-~]", value.strip()):
                problem = "has a space, a line break or a character outside ASCII. Copy it again."
                raise Problem(problem, (*place, key))
            secrets.keep(here, str(value).strip())
            secrets.hide(str(value).strip())
            value = here if isinstance(value, str | int) else []
        elif key == "url" and isinstance(value, str):
            url, value = value.strip(), _public(value.strip(), (*place, key))
            secrets.keep(here, url)
            if url.lower() != value.lower():
                secrets.hide(url)
        clean[key] = without_secrets(value, name, (*place, key))
    return clean


def _public(url: str, place: KeyPath) -> str:
    if not url.lower().startswith(("http://", "https://")):
        raise Problem("needs a URL that starts with https:// or http://.", place)
    try:
        return archives.public(url)
    except Problem as problem:
        raise Problem(str(problem), place) from None


def _patterns(part: schema.NgcSource | schema.NgcOutput) -> dict[str, Any]:
    return {
        "include": part.file_patterns or (),
        "exclude": part.exclude_patterns or (),
        "credential": part.nvapi_token or None,
    }


def output(written: schema.NgcOutput) -> dict[str, Any]:
    return _patterns(written) | {"target": written.target, "artifact_type": written.artifact_type}


def _address(source: schema.Source, url_handle: str) -> tuple[str, dict[str, Any]]:
    if isinstance(source, schema.UrlSource):
        return source.url, {"credential": url_handle}
    if isinstance(source, schema.NgcSource):
        return f"{ngc.SCHEME}{source.artifact_type}/{source.target}", _patterns(source)
    include = [f"*{extension}" for extension in source.allowed_extensions or ()]
    reference = f"{source.id}@{source.revision}" if source.revision else source.id
    return reference, {"include": include, "credential": source.token or None}


def inputs(
    written: tuple[schema.BuildInput, ...], document: Document, root: KeyPath, name: str
) -> tuple[dict[str, Any], dict[KeyPath, KeyPath], dict[KeyPath, schema.Source]]:
    """The keys `model` and `inputs`, where they stand in the file, and the sources by place."""
    data: dict[str, Any] = {"inputs": {}}
    places: dict[KeyPath, KeyPath] = {}
    sources = {}
    for index, one in enumerate(written):
        place = (*root, "build_inputs", index)
        role = ("inputs", "tokenizer") if one.type == "tokenizer" else ("model",)
        with document.blaming(*place, "type"):
            if one.type not in (*_CHECKPOINTS, "tokenizer"):
                why = _WHY_NOT.get(one.type, "it is not a language model's checkpoint")
                remedy = f"Use {', '.join(_CHECKPOINTS)} or tokenizer."
                raise Problem(f"a sweep cannot use {one.type}: {why}. {remedy}")
            if role in places:
                raise Problem(f"this is a second {role[-1]}, and a sweep has one. Remove it.")
        with document.blaming(*place, "source"):
            sources[*place, "source"] = source = schema.source_of(one.source)
            reference, access = _address(source, handle(name, (*place, "source", "url")))
        places[role] = (*place, "source")
        if one.type == "tokenizer":
            data["inputs"] |= {"tokenizer": reference, "tokenizer_access": access}
        else:
            key = reference if "://" in reference else reference.partition("@")[0]
            data["model"] = reference
            data["inputs"] |= {"type": one.type, "access": {key: access}}
    with document.blaming(*root, "build_inputs"):
        if "model" not in data:
            raise Problem(f"has no model. Add an input of the type {' or '.join(_CHECKPOINTS)}.")
    return data, places, sources
