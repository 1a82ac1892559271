"""`neuron-vllm`: the environment file of optimum-neuron's vLLM image, with the image's version."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import Field

from enginesweep.backends.neuron.options import DECODER_TASK, SHAPE
from enginesweep.core.fields import Section, as_text
from enginesweep.servers import asking, edit_lines, interface
from enginesweep.servers.interface import DeployableCandidate, Files, Target, as_saved, text_of

_MODEL = "SM_ON_MODEL"
_SERVED_NAME = "SM_ON_SERVED_MODEL_NAME"


class Settings(Section):
    image_variable: Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")] = "OPTIMUM_NEURON_VERSION"
    """The variable with the image's version. If it holds a whole image name, the tag changes."""


def variables(deployable: DeployableCandidate, model: Path | None) -> dict[str, str]:
    """Returns the image's variables. It turns each SM_ON_X into --x."""
    shape = {f"SM_ON_{name.upper()}": as_text(deployable.settings[name]) for name in SHAPE}
    return {_MODEL: str(model), **shape}


def objection(_: Target, deployable: DeployableCandidate) -> str | None:
    task = deployable.settings.get("task", DECODER_TASK)
    return None if task == DECODER_TASK else f"its task is {task}, and not {DECODER_TASK}"


def _render(target: Target, before: Files, deployable: DeployableCandidate) -> dict[Path, bytes]:
    content = text_of(before, target.path)
    old, variable = edit_lines.variables(content), Settings(**target.server.settings).image_variable
    # An engine loads only in the version that exported it, so the two are promoted together.
    image = as_text(deployable.settings.get("optimum_neuron_version") or "unknown")
    folder, slash, name = old.get(variable, "").partition("@")[0].rpartition("/")
    if slash or ":" in name:
        image = f"{folder}{slash}{name.partition(':')[0]}:{image}"
    # Clients ask for the model by name, and by default its name is its path.
    served = old.get(_MODEL) or deployable.model.id
    values = variables(deployable, deployable.engine_dir) | {variable: image}
    values |= {} if old.get(_SERVED_NAME) else {_SERVED_NAME: served}
    return as_saved({target.path: edit_lines.set_variables(content, values)}, before)


def _staleness(target: Target, files: Files) -> str | None:
    written = edit_lines.variables(text_of(files, target.path))
    return asking.difference(
        asking.field(f"{target.address}/v1/models", dict, "data", 0),
        {"root": written.get(_MODEL), "max_model_len": written.get("SM_ON_SEQUENCE_LENGTH")},
    )


def _must_restart(arguments: Sequence[str]) -> bool:
    return any(Path(word).name in ("optimum-cli", "vllm") for word in arguments[:2])


KIND = interface.ServerKind(
    interface.ConfigFormat(Settings, _render, backend="neuron", objection=objection),
    interface.ServerCheck(staleness=_staleness, must_restart=_must_restart),
)
