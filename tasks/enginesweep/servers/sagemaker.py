"""`sagemaker`: a SageMaker endpoint. Its `path` is a JSON file of ours that says what it is to run.

The amazon provider needs Airflow, which a rollback must not. So `airflow/aws_bridge.py` makes the
calls, in a child process with an Airflow home of its own.
"""

import json
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import Field

from enginesweep.backends.neuron import exporting
from enginesweep.core.config.promote import Server
from enginesweep.core.digest import digest, file_sha256
from enginesweep.core.errors import (
    BadInput,
    EnginesweepError,
    PromotionError,
    TrialFailure,
    Unavailable,
)
from enginesweep.core.fields import Amount, Name, Section, Value, as_text
from enginesweep.core.placeholders import fill, names_in
from enginesweep.core.records.decisions import FileChange
from enginesweep.core.text import line_end
from enginesweep.host import settings
from enginesweep.host.processes import children, ownership
from enginesweep.host.secrets import redact
from enginesweep.models import resolve
from enginesweep.servers import asking, interface, local_files, neuron_vllm, trees
from enginesweep.servers.file import unfilled
from enginesweep.servers.interface import DeployableCandidate, Files, Target, as_saved, text_of

_MODEL_DIR = Path("/opt/ml/model")
_UPLOAD_S = 12 * 3600
_START_S = 300
_S3_ADDRESS = "AWS_ENDPOINT_URL_S3"


class Settings(Section):
    endpoint: Annotated[str, Field(pattern=r"^[a-zA-Z0-9](-*[a-zA-Z0-9]){0,62}$")]
    """This endpoint must exist, with one container and no inference components. Its role, network,
    scaling and other variables are kept."""
    variant: Name | None = None
    """This production variant is refreshed, if the endpoint has several."""
    region: Name | None = None
    """The endpoint is in this region. Default: the worker's."""
    aws_conn_id: Name | None = None
    """AWS is reached through this Airflow connection, which is read from `AIRFLOW_CONN_<ID>`.
    Name one if the store is on another S3 service, as under Compose, because the worker's keys are
    then the store's. Default: the worker's credentials."""
    model_data: Annotated[str, Field(pattern=r"^s3://[^/\s]+(/\S*)?$")] | None = None
    """Engines are uploaded under this `s3://` prefix. The container finds its engine in
    `/opt/ml/model`."""
    image: str | None = None
    """The container gets this image, which may have placeholders. For Neuron, give this or
    `runtime`. Default: the one that it has."""
    instance_type: Annotated[str, Field(pattern=r"^ml\.\w+\.\w+$")] | None = None
    """The variant gets this type, which must be of the family that was measured and have the
    devices for a replica. If you state it, a candidate that needs more cannot win. SageMaker does
    not change the type of a variant that has autoscaling, so deregister that first. Default: the
    one that it has."""
    set: dict[str, Value] = {}
    """The container gets these variables, whose values may have placeholders. Neuron's `SM_ON_*`
    are set without it."""
    invoke: bool = True
    """The endpoint must answer a chat completion afterwards."""
    wait_s: Amount = 2 * 3600
    """The update may take this many seconds."""
    poll_s: Amount = 30
    """The update is looked at every so many seconds."""


def _settings(target: Target) -> Settings:
    return Settings(**target.server.settings)


def _objection(target: Target, deployable: DeployableCandidate) -> str | None:
    own = _settings(target)
    if deployable.engine_dir and not own.model_data:
        return "its engine has nowhere to go. Give this server a 'model_data'"
    if deployable.backend == "neuron" and not (own.image or target.server.runtime):
        return "an engine loads only in its own version. Give this server an 'image' or a 'runtime'"
    if deployable.backend != "neuron" and not own.set:
        return "nothing says how the container takes its options. Give this server a 'set'"
    family, declared = _family(deployable), own.instance_type
    if family and declared and family != declared.split(".")[1]:
        return f"it is measured on {family}, and the endpoint's instance_type is {declared}"
    return unfilled(deployable, own.image, *own.set.values()) or (
        neuron_vllm.objection(target, deployable) if deployable.backend == "neuron" else None
    )


def _placeholders(target: Target, backend: str) -> set[str] | None:
    own = _settings(target)
    uploaded = {"engine_dir"} if own.model_data else set()
    named = names_in(own.image or "", *map(as_text, own.set.values()))
    return None if backend == "neuron" else named | uploaded


def _family(deployable: DeployableCandidate) -> str | None:
    """Returns the family of the instance that the space names, if it names one."""
    named = re.fullmatch(r"(?:ml\.)?([\w-]+)\.\w+", deployable.hardware)
    return named[1] if named else None


def _digests(deployable: DeployableCandidate) -> dict[str, str]:
    return deployable.engine.digests if deployable.engine else {}


def _render(target: Target, before: Files, deployable: DeployableCandidate) -> dict[Path, bytes]:
    own, values, model_data = _settings(target), deployable.values(), None
    if deployable.engine_dir and deployable.engine_file:
        inside = _MODEL_DIR / deployable.engine_file.relative_to(deployable.engine_dir)
        values |= {"engine_dir": str(_MODEL_DIR), "engine_file": str(inside)}
        folder = f"{deployable.sweep}/engine-{digest(_digests(deployable))}"
        model_data = f"{str(own.model_data).rstrip('/')}/{folder}/"
    variables = (
        neuron_vllm.variables(deployable, _MODEL_DIR) if deployable.backend == "neuron" else {}
    )
    variables |= {name: fill(as_text(template), values) for name, template in own.set.items()}
    content = text_of(before, target.path)
    old = trees.read_json(content) if content.strip() else None
    if old is not None and not (isinstance(old, dict) and old.get("endpoint") == own.endpoint):
        raise BadInput(f"it is not our record of the endpoint {own.endpoint}. Choose another path.")
    wanted = {
        "endpoint": own.endpoint,
        "image": own.image and fill(own.image, values),
        "instance_type": own.instance_type,
        "model_data": model_data,
        "environment": variables,
    }
    if old != wanted:
        content = f"{json.dumps(wanted, indent=2)}\n".replace("\n", line_end(content))
    return as_saved({target.path: content}, before)


def _store_variables() -> tuple[str, ...]:
    """Names the variable with the store's address, if that is not at Amazon.

    It is unset for the calls, because SageMaker could read no engine there.
    """
    host = urlsplit(os.environ.get(_S3_ADDRESS, "")).hostname or ""
    is_amazon = host.endswith((".amazonaws.com", ".amazonaws.com.cn"))
    return (_S3_ADDRESS,) if isinstance(settings.store(), str) and not is_amazon else ()


class _Unreachable(PromotionError):
    """AWS did not refuse; it could not be asked."""


def _call(target: Target, action: str, timeout_s: float, **arguments: Any) -> Any:
    own = _settings(target)
    request = own.model_dump(include={"endpoint", "variant", "region", "aws_conn_id", "poll_s"})
    connections = {k: v for k, v in os.environ.items() if k.startswith("AIRFLOW_CONN_")}
    with ownership.scratch() as folder:
        exchange = folder / "exchange.json"
        exchange.write_text(json.dumps({"to": request, "action": action, "arguments": arguments}))
        command = children.Command(
            [sys.executable, "-P", "-m", "enginesweep.airflow.aws_bridge", str(exchange)],
            connections | {"AIRFLOW_HOME": str(folder)},
            unset=_store_variables(),
        )
        try:
            children.run(command, timeout_s + _START_S)
        except TrialFailure as failure:
            raise _Unreachable(f"the call to SageMaker broke off: {failure}") from None
        answer = json.loads(exchange.read_bytes())
    if "error" in answer:
        kind = _Unreachable if answer["is_outage"] else PromotionError
        raise kind(f"SageMaker endpoint {own.endpoint}: {redact(answer['error'])}")
    return answer["result"]


def _needs(deployable: DeployableCandidate) -> tuple[str | None, int]:
    return _family(deployable), deployable.devices


def _preflight(target: Target, deployables: Sequence[DeployableCandidate]) -> list[str]:
    own, needs = _settings(target), list(dict.fromkeys(map(_needs, deployables)))
    has_engine = any(deployable.engine_dir for deployable in deployables)
    model_data = own.model_data if has_engine else None
    try:
        misfits = _call(
            target, "check", 0, instance_type=own.instance_type, needs=needs, model_data=model_data
        )
    except _Unreachable as error:
        raise Unavailable(str(error)) from None
    return [
        f"Some candidates could win and then not be promoted to {own.endpoint}, since {why}."
        for why in misfits
    ]


def _uploads(deployable: DeployableCandidate, source: Path | None) -> dict[str, tuple[str, str]]:
    """Each file's path and SHA-256, by its name in the container.

    A Neuron engine without weights would fetch them from the Hub, which an endpoint often cannot
    reach. The server looks for them beside the engine first.
    """
    files = {name: (f"{source}/{name}", sha256) for name, sha256 in _digests(deployable).items()}
    if deployable.backend == "neuron" and not exporting.holds_weights(files):
        names = exporting.weights_files(deployable.model)
        try:
            folder = resolve.fetch(deployable.model, names)
        except EnginesweepError as error:
            raise PromotionError(f"the endpoint needs the engine's weights. {error}") from None
        files |= {name: (str(folder / name), file_sha256(folder / name)) for name in names}
    return files


def _prepare(
    target: Target, files: Files, deployable: DeployableCandidate, source: Path | None
) -> str:
    wanted, needs = json.loads(text_of(files, target.path)), _needs(deployable)
    uploads = _uploads(deployable, source)
    return str(_call(target, "prepare", _UPLOAD_S, wanted=wanted, needs=needs, files=uploads))


def _apply(target: Target, changes: Sequence[FileChange], config: str | None) -> None:
    local_files.ROLLOUT.apply(target, changes, None)
    if config:
        own = _settings(target)
        timeout_s = 2 * own.wait_s  # An update that is under way is waited for first.
        request = own.invoke and asking.CHAT
        _call(target, "switch", timeout_s, config=config, wait_s=own.wait_s, request=request)


def _default_path(server: Server) -> str:
    return f"{{home}}/servers/{server.settings['endpoint']}.json"


_ROLLOUT = replace(
    local_files.ROLLOUT,  # For our own JSON file.
    current=lambda target: _call(target, "current", 0),
    preflight=_preflight,
    prepare=_prepare,
    apply=_apply,
    uploads_engine=True,
)


KIND = interface.ServerKind(
    interface.ConfigFormat(
        Settings,
        _render,
        objection=_objection,
        placeholders=_placeholders,
        default_path=_default_path,
        instance=lambda target: (_settings(target).instance_type or "").removeprefix("ml.") or None,
    ),
    rollout=_ROLLOUT,
)
