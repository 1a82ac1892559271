"""`neuron-vllm`: the environment file of optimum-neuron's vLLM image, with the image's version."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import Field

from enginesweep.backends.neuron.options import DECODER_TASK, SHAPE, token_budget
from enginesweep.backends.neuron.toolchain import CHECKED_VERSION
from enginesweep.core.errors import BadInput
from enginesweep.core.fields import Section, as_text
from enginesweep.servers import asking, edit_lines, interface
from enginesweep.servers.interface import DeployableCandidate, Files, Target, as_saved, text_of

_MODEL = "SM_ON_MODEL"
_SERVED_NAME = "SM_ON_SERVED_MODEL_NAME"
_VERSION = r"\d+\.\d+\.\d+(?:\.?(?:dev|rc|post)\d+)?"
_IN_AWS_TAG = re.compile(rf"optimum({_VERSION})")
"""As in 0.11.0-optimum0.4.4-neuronx-py310-sdk2.26.1-ubuntu22.04."""


class Settings(Section):
    image_variable: Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")] = "OPTIMUM_NEURON_VERSION"
    """This variable holds the image's version. It may hold a whole image name, of which the tag
    then changes. One of AWS's tags for another optimum-neuron stops the promotion, because the
    other versions in it cannot be guessed."""


def variables(deployable: DeployableCandidate, model: Path | None) -> dict[str, str]:
    """Returns the image's variables. It turns each SM_ON_X into --x."""
    shape = {f"SM_ON_{name.upper()}": as_text(deployable.settings[name]) for name in SHAPE}
    budget = token_budget(int(shape["SM_ON_SEQUENCE_LENGTH"]))
    return {_MODEL: str(model), **shape, "SM_ON_MAX_NUM_BATCHED_TOKENS": str(budget)}


def objection(_: Target, deployable: DeployableCandidate) -> str | None:
    task = deployable.settings.get("task", DECODER_TASK)
    return None if task == DECODER_TASK else f"its task is {task}, and not {DECODER_TASK}"


def _image(old: str, version: str) -> str:
    """Returns the tag, or the whole image name, for this version of optimum-neuron."""
    folder, slash, name = old.partition("@")[0].rpartition("/")
    repository, colon, tag = name.partition(":") if slash or ":" in name else ("", "", name)
    if theirs := _IN_AWS_TAG.search(tag):
        if theirs[1] == version:
            return old
        raise BadInput(
            f"its image has optimum-neuron {theirs[1]}, and the engine loads only in {version}. "
            "The rest of such a tag cannot be guessed. Name an image that has that version."
        )
    named = re.findall(_VERSION, tag)
    if version in named:
        return old
    tag = tag.replace(named[0], version) if len(named) == 1 else version
    return f"{folder}{slash}{repository}:{tag}" if slash or colon else tag


def _cautions(target: Target, files: Files, deployable: DeployableCandidate) -> list[str]:
    """Warns if the image cannot take the version that an engine is presumed to get."""
    if deployable.settings.get("optimum_neuron_version"):
        return []
    variable = Settings(**target.server.settings).image_variable
    try:
        _image(edit_lines.variables(text_of(files, target.path)).get(variable, ""), CHECKED_VERSION)
    except BadInput as error:
        return [f"Workers with {CHECKED_VERSION} cannot promote to {target.path}: {error}"]
    return []


def _render(target: Target, before: Files, deployable: DeployableCandidate) -> dict[Path, bytes]:
    content = text_of(before, target.path)
    old, variable = edit_lines.variables(content), Settings(**target.server.settings).image_variable
    # An engine loads only in the version that exported it, so the two are promoted together.
    version, image = deployable.settings.get("optimum_neuron_version"), old.get(variable, "")
    image = _image(image, as_text(version)) if version else image or "unknown"
    # Clients ask for the model by name, and by default its name is its path.
    served = old.get(_MODEL) or deployable.model.id
    values = variables(deployable, deployable.engine_dir) | {variable: image}
    values |= {} if old.get(_SERVED_NAME) else {_SERVED_NAME: served}
    return as_saved({target.path: edit_lines.set_variables(content, values)}, before)


def _staleness(target: Target, files: Files) -> str | None:
    written = edit_lines.variables(text_of(files, target.path))
    return asking.difference(
        asking.field(target, "/v1/models", dict, "data", 0),
        {"root": written.get(_MODEL), "max_model_len": written.get("SM_ON_SEQUENCE_LENGTH")},
    )


def _must_restart(arguments: Sequence[str]) -> bool:
    return any(Path(word).name in ("optimum-cli", "vllm") for word in arguments[:2])


KIND = interface.ServerKind(
    interface.ConfigFormat(
        Settings, _render, backend="neuron", objection=objection, cautions=_cautions
    ),
    interface.ServerCheck(staleness=_staleness, must_restart=_must_restart),
)
