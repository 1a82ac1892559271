"""What differs between MLflow's own server, Databricks and SageMaker. It imports none of them."""

import importlib.util
import os
import re
from contextlib import AbstractContextManager

from enginesweep.core.errors import BadInput
from enginesweep.host import settings
from enginesweep.host.locks import locked

_PREFIX_VARIABLE = "ENGINESWEEP_MLFLOW_PREFIX"
_DATABRICKS_PREFIX = "/Shared/enginesweep-"
"""Databricks keeps an experiment in a folder that exists, and each workspace has this one."""


def is_databricks(uri: str) -> bool:
    return bool(re.match(r"databricks(-uc)?(:|$)", uri))


def _is_sagemaker(uri: str) -> bool:
    return uri.startswith("arn:")


def is_served(uri: str) -> bool:
    """Tells whether the URI is a server's, as opposed to a database's or a folder's."""
    return uri.startswith(("http://", "https://")) or is_databricks(uri) or _is_sagemaker(uri)


def opening_database() -> AbstractContextManager[None]:
    """Keeps out this host's other processes. Two that create one schema break each other's."""
    lock = settings.home() / "mlflow" / "open.lock"
    return locked(lock, waiting_for="MLflow's database", timeout_s=300)


def experiment_name(name: str) -> str:
    """Returns what MLflow calls the experiment of a sweep or an import."""
    prefix = os.environ.get(_PREFIX_VARIABLE, "")
    if not is_databricks(settings.tracking_uri()):
        return prefix + name
    if prefix and not prefix.startswith("/"):
        raise BadInput(
            f"{_PREFIX_VARIABLE} is '{prefix}', but Databricks names an experiment by its path. "
            "Start it with a folder that exists, such as /Users/me@example.com/."
        )
    return (prefix or _DATABRICKS_PREFIX) + name


def registry_uri() -> str:
    return os.environ.get("MLFLOW_REGISTRY_URI") or settings.tracking_uri()


def uses_registry() -> bool:
    """Tells whether champions are registered as models.

    Databricks' old registry has no aliases, and Unity Catalog takes only models that MLflow can
    load, which an engine is not.
    """
    is_off = os.environ.get("ENGINESWEEP_MLFLOW_REGISTRY", "").lower() in ("0", "false")
    return not is_off and not is_databricks(registry_uri())


def require_plugin() -> None:
    """Raises if MLflow lacks the plugin for its URI. Its own error speaks only of the registry."""
    is_needed = _is_sagemaker(settings.tracking_uri()) or _is_sagemaker(registry_uri())
    if is_needed and not importlib.util.find_spec("sagemaker_mlflow"):
        raise BadInput(
            "An ARN needs the package sagemaker-mlflow. Install it, or enginesweep's extra "
            "'sagemaker', wherever tasks run."
        )
