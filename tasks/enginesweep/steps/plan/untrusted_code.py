"""Keeps what can run a stranger's code off the workers, unless the sweep allows it."""

from pathlib import PurePosixPath

from enginesweep.core.errors import Problem
from enginesweep.core.model import Model
from enginesweep.models import resolve
from enginesweep.steps.plan.request import Request

PICKLES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")


def _dangers(model: Model) -> dict[str, str]:
    found = {}
    configs = ("config.json", "tokenizer_config.json")
    if coded := [name for name in configs if resolve.read_json(model, name).get("auto_map")]:
        found["remote_code"] = f"brings code of its own (auto_map in {coded[0]})"
    pickled = [name for name in model.files if name.endswith(PICKLES)]
    # Loaders prefer safetensors, so a pickle beside them is never opened.
    safe = [PurePosixPath(name).parent for name in model.files if name.endswith(".safetensors")]
    is_covered = PurePosixPath() in safe
    pickled = [
        name for name in pickled if not is_covered and PurePosixPath(name).parent not in safe
    ]
    if pickled:
        found["pickled_weights"] = f"has pickled weights ({pickled[0]}), which can run code"
    return found


def review(request: Request, model: Model) -> list[str]:
    """Refuses such a model in an unattended run, and otherwise returns a warning."""
    unattended = request.origin == "scheduler"
    # Another tool's file has no place to allow anything, and names each of its models.
    if model.folder or (request.is_translated and not (unattended and request.model)):
        return []
    dangers = {k: text for k, text in _dangers(model).items() if k not in request.written.allow}
    if not dangers:
        return []
    what = f"{model.id} {' and '.join(dangers.values())}"
    remedy = f"If you trust its publisher, write 'allow: [{', '.join(dangers)}]'."
    if unattended:
        raise Problem(f"{what}. {remedy}", ("allow",))
    return [f"{what}, so scheduled and triggered runs refuse it. {remedy}"]
