"""Where things are. Every setting comes from the environment, and is read when it is needed."""

import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path

from enginesweep.core.digest import digest
from enginesweep.core.errors import BadInput
from enginesweep.host.disk import parse_size

VARIABLES = {
    "ENGINESWEEP_HOME": (
        "This folder has the store or its cache, MLflow's and Airflow's databases, and the logs. "
        "Default: `~/.enginesweep`."
    ),
    "ENGINESWEEP_CONFIGS": (
        "The sweeps are read from this config folder. Default: the shipped examples."
    ),
    "ENGINESWEEP_STORE": (
        "Records and engines are kept here: in a folder that all workers share, or under "
        "`s3://bucket/prefix`. Default: `store` in the home."
    ),
    "ENGINESWEEP_STORE_WAIT_S": (
        "A task sits out an outage of the bucket for this many seconds. Default: 3600."
    ),
    "ENGINESWEEP_QUOTA": (
        "`prune` and `housekeeping` hold the store to this size, such as `500GB`."
    ),
    "ENGINESWEEP_MIN_FREE": (
        "A build, or fetching an engine for a trial, must leave this much free on its disk. "
        "Default: `1GB`."
    ),
    "ENGINESWEEP_PRIVATE_HOME": (
        "`1` says that no server can read the home, as under Compose. A server then needs "
        "`engines`."
    ),
    "ENGINESWEEP_CACHE": (
        "This folder has downloaded toolchains and Airflow's empty database. Default: "
        "`enginesweep` in `XDG_CACHE_HOME`, or else in `~/.cache`."
    ),
    "ENGINESWEEP_RUNTIME": (
        "This folder has the device leases and the records of running children. Users or "
        "containers that share a device need the same one. Default: `enginesweep-<uid>` in the "
        "temporary folder."
    ),
    "ENGINESWEEP_WEBHOOK_URL": "Notifications are posted to this address.",
    "ENGINESWEEP_QUEUES": (
        "Airflow knows the queues by these names, as in `cpu=default`. Default: their own."
    ),
    "ENGINESWEEP_LLAMA_CPP": (
        "llama.cpp's programs are in this folder. Default: by `PATH`, else conda-forge's build."
    ),
    "ENGINESWEEP_VLLM": "`vllm` is in this folder. Default: by `PATH`.",
    "ENGINESWEEP_SGLANG": "`sglang` is in this folder. Default: by `PATH`.",
    "ENGINESWEEP_TENSORRT_LLM": (
        "TensorRT-LLM's programs and their `python3` are in this `bin` folder. Default: by `PATH`."
    ),
    "ENGINESWEEP_TENSORRT_LLM_SOURCE": (
        "For the recipe `engine`, this is TensorRT-LLM's checkout, with `examples/` and a "
        "compiled gptManagerBenchmark. For `serve` it is Model Optimizer's, which is needed only "
        "to quantize. Default: `/app/tensorrt_llm`; for `serve`, `/opt/Model-Optimizer`."
    ),
    "ENGINESWEEP_MODEL_OPTIMIZER_PYTHON": (
        "This Python runs `hf_ptq.py`. Default: `.venv/bin/python` in Model Optimizer's checkout, "
        "else the toolchain's `python3`."
    ),
    "ENGINESWEEP_OPTIMUM_NEURON": "`optimum-cli` is in this folder. Default: by `PATH`.",
    "ENGINESWEEP_NEURON_PUBLISH": (
        "`1` has Neuron spaces upload their compiled graphs, unless they state `publish`."
    ),
    "ENGINESWEEP_VIZIER_PYTHON": (
        "This Python has Vizier. Default: one that is installed on first use."
    ),
    "ENGINESWEEP_AIRFLOW_USER": "`run --remote` logs in as this user. Default: `admin`.",
    "ENGINESWEEP_AIRFLOW_PASSWORD": "`run --remote` logs in with this password.",
    "ENGINESWEEP_AIRFLOW_TOKEN": (
        "`run --remote` uses this token in place of a user and a password."
    ),
    "ENGINESWEEP_MLFLOW_URL": (
        "Airflow's links lead a browser to MLflow at this address. Default: an http "
        "`MLFLOW_TRACKING_URI`."
    ),
    "ENGINESWEEP_MLFLOW_PREFIX": (
        "This text goes before each experiment's name. Default: none; on Databricks, "
        "`/Shared/enginesweep-`."
    ),
    "ENGINESWEEP_MLFLOW_REGISTRY": (
        "`0` keeps champions out of MLflow's model registry. Default: they are registered, except "
        "on Databricks."
    ),
    "MLFLOW_TRACKING_URI": "Runs are logged to this MLflow server. Default: SQLite in the home.",
}
"""Every variable that a user may set, wherever it is read. The manual's table is made from it."""


def absolute(written: str | Path, what: str) -> Path:
    """Expands a path from the environment or the command line. `what` names it in an error."""
    try:
        return Path(written).expanduser().absolute()
    except RuntimeError:
        raise BadInput(f"{what} is '{written}', whose home is unknown. Write it in full.") from None


def _folder(variable: str, default: Path) -> Path:
    return absolute(os.environ.get(variable) or default, variable)


def home() -> Path:
    """Returns the folder of the embedded Airflow, MLflow and store, and of the logs."""
    return _folder("ENGINESWEEP_HOME", Path("~/.enginesweep"))


def is_home_private() -> bool:
    """Tells whether no server can read the home, as under Compose."""
    return os.environ.get("ENGINESWEEP_PRIVATE_HOME", "").lower() not in ("", "0", "false")


def cache() -> Path:
    """Returns the folder of what can be made again: toolchains and Airflow's empty database."""
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return _folder("ENGINESWEEP_CACHE", Path(caches, "enginesweep"))


def store() -> Path | str:
    """Returns the store's folder, or its s3:// address."""
    location = os.environ.get("ENGINESWEEP_STORE", "").strip()
    if "://" not in location:
        return absolute(location, "ENGINESWEEP_STORE") if location else home() / "store"
    if not re.fullmatch(r"s3://[\w.-]+(/[\w.=-]+)*/?", location):
        raise BadInput(f"ENGINESWEEP_STORE is '{location}'. Write a folder, or s3://bucket/prefix.")
    return location.rstrip("/")


def store_wait_s() -> float:
    """Returns how long a task sits out an outage of the store."""
    written = os.environ.get("ENGINESWEEP_STORE_WAIT_S") or "3600"
    if not written.strip().isdecimal():
        raise BadInput(f"ENGINESWEEP_STORE_WAIT_S is '{written}'. Write a number of seconds.")
    return float(written)


def quota_bytes() -> int | None:
    written = os.environ.get("ENGINESWEEP_QUOTA")
    return parse_size(written, "ENGINESWEEP_QUOTA") if written else None


def min_free_bytes() -> int:
    """Returns what a build must leave free on its disk."""
    return parse_size(os.environ.get("ENGINESWEEP_MIN_FREE") or "1GB", "ENGINESWEEP_MIN_FREE")


def bundled(name: str) -> Path:
    """A folder that ships with the package: inside it in a wheel, beside it in a checkout."""
    package = Path(__file__).parents[1]
    root = package / "_bundled"
    return (root if root.is_dir() else package.parents[1]) / name


def configs() -> Path:
    """Returns the config folder that the DAGs read."""
    return _folder("ENGINESWEEP_CONFIGS", bundled("include/configs"))


def _private_temporary_folder() -> Path:
    folder = Path(tempfile.gettempdir()).absolute() / f"enginesweep-{os.getuid()}"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # The records in it decide which processes are killed, and anyone can make a folder in /tmp.
    if folder.lstat().st_uid != os.getuid():
        raise BadInput(f"{folder} belongs to another user. Set ENGINESWEEP_RUNTIME to a folder.")
    return folder


def runtime() -> Path:
    """Returns the folder of leases and records of children, which all homes of a host share."""
    if not (written := os.environ.get("ENGINESWEEP_RUNTIME")):
        return _private_temporary_folder()
    folder = absolute(written, "ENGINESWEEP_RUNTIME")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def plain_path(path: Path) -> Path:
    """Returns a path to the same place that Airflow can take, by way of a link if need be.

    Airflow expands `$`, `%` and braces in its settings, and makes an address of its home's path.
    """
    odd = next((part for part in (path, *path.parents) if re.search("[?#$%{}]", part.name)), None)
    if odd is None:
        return path
    link = _private_temporary_folder() / f"link-{digest(str(odd))}"
    with suppress(FileExistsError):
        link.symlink_to(odd)
    return link / path.relative_to(odd)


def _sqlite_uri(file: Path) -> str:
    return "sqlite:///" + re.sub(r"[?%#]", lambda found: f"%{ord(found[0]):02X}", str(file))


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or _sqlite_uri(home() / "mlflow" / "mlflow.db")


def resolve(path: str, folder: Path) -> Path:
    """Resolves a sweep file's path, which starts at the file's folder, `~` or `{home}`."""
    return Path(os.path.normpath(folder / os.path.expanduser(path.replace("{home}", str(home())))))


def for_tasks(config_folder: Path) -> dict[str, str]:
    """Returns the variables that make a child Airflow's tasks agree with this process."""
    tracking = {k: v for k, v in os.environ.items() if k.startswith("MLFLOW_TRACKING_")}
    places = {"HOME": home(), "STORE": store(), "CACHE": cache(), "RUNTIME": runtime()}
    ours = {f"ENGINESWEEP_{name}": str(place) for name, place in places.items()}
    return tracking | ours | {"ENGINESWEEP_CONFIGS": str(config_folder)}
