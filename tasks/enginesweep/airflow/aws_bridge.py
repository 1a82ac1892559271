"""The SageMaker calls of `servers.sagemaker`: `python -m ...aws_bridge EXCHANGE_FILE`.

The file holds the request, and afterwards the result or an error. Each action
can be repeated, since names come from contents.
"""

import hashlib
import json
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from airflow.providers.amazon.aws.hooks.s3 import S3Hook
from airflow.providers.amazon.aws.hooks.sagemaker import SageMakerHook
from airflow.sdk.exceptions import AirflowException
from boto3.exceptions import Boto3Error
from botocore import exceptions
from botocore.exceptions import BotoCoreError, ClientError

from enginesweep.core.digest import digest
from enginesweep.core.errors import BadInput, PromotionError
from enginesweep.formats import catalogue
from enginesweep.host.secrets import excerpt

Data = dict[str, Any]
Needs = tuple[str | None, int]
"""The instance family that a candidate was measured on, and the devices of one replica."""

_BUSY = ("Creating", "Updating", "SystemUpdating", "RollingBack")
_SPOKEN = ("content", "reasoning", "reasoning_content")
"""A reasoning model's first tokens are all thought, and vLLM has renamed that field."""
_OF_THE_OLD_MODEL = ("ModelDataUrl", "ModelDataSource")


class Endpoint:
    def __init__(
        self,
        endpoint: str,
        variant: str | None,
        region: str | None,
        aws_conn_id: str | None,
        poll_s: float,
    ) -> None:
        self.name, self.variant, self.poll_s = endpoint, variant, poll_s
        self.hook = SageMakerHook(aws_conn_id, region_name=region)  # type: ignore[no-untyped-call]
        self.s3 = S3Hook(aws_conn_id=aws_conn_id, region_name=region)
        if aws_conn_id:  # The hooks would fall back to the worker's own account.
            self.hook.get_connection(aws_conn_id)

    def current(self) -> str:
        return str(self.hook.describe_endpoint(self.name)["EndpointConfigName"])

    def check(
        self, instance_type: str | None, needs: Sequence[Needs], model_data: str | None
    ) -> list[str]:
        """Raises what `prepare` would for all these needs, and returns why some are not met."""
        _, variant, model = self._copies(instance_type)
        _container(model)
        misfits = [why for own in needs if (why := _misfit(variant, own))]
        if misfits and len(misfits) == len(needs):
            raise PromotionError(misfits[0])
        if model_data:
            # An upload that is begun and given up proves the right to write, and leaves no object.
            bucket, _, prefix = model_data.removeprefix("s3://").partition("/")
            place = {"Bucket": bucket, "Key": f"{prefix.rstrip('/')}/check".lstrip("/")}
            begun = self.s3.get_conn().create_multipart_upload(**place)
            with suppress(ClientError):
                self.s3.get_conn().abort_multipart_upload(**place, UploadId=begun["UploadId"])
        return list(dict.fromkeys(misfits))

    def prepare(self, wanted: Data, needs: Needs, files: Mapping[str, Sequence[str]]) -> str:
        """Makes copies of the live model and endpoint config, with only what is wanted changed."""
        config, variant, model = self._copies(wanted["instance_type"])
        if why := _misfit(variant, needs):
            raise PromotionError(why)
        _refresh(_container(model), wanted)
        for name, (path, sha256) in files.items():
            self._upload(Path(path), wanted["model_data"] + name, sha256)
        variant["ModelName"] = self._create(
            "Model", model, self.hook.describe_model, self.hook.create_model
        )
        return self._create(
            "EndpointConfig",
            config,
            self.hook.describe_endpoint_config,
            self.hook.create_endpoint_config,
        )

    def switch(self, config: str, wait_s: float, request: Data | None) -> str:
        state = self._settled(wait_s)
        if state["EndpointConfigName"] != config:
            update = {"EndpointName": self.name, "EndpointConfigName": config}
            # The count that autoscaling has reached, and the user's canary and alarms.
            kept: Data = {"RetainAllVariantProperties": True}
            if deployment := state.get("LastDeploymentConfig"):
                kept["DeploymentConfig"] = deployment
            self.hook.update_endpoint(update | kept, wait_for_completion=False)
            state = self._settled(wait_s)
        # An update that SageMaker has rolled back ends as InService too.
        why = f": {state['FailureReason']}" if state.get("FailureReason") else ""
        if state["EndpointConfigName"] != config:
            raise PromotionError(
                f"it rolled back to {state['EndpointConfigName']} from {config}{why}"
            )
        if state["EndpointStatus"] != "InService":
            raise PromotionError(f"it is {state['EndpointStatus']}{why}")
        if request:
            self._invoke(request)
        return config

    def _copies(self, instance_type: str | None) -> tuple[Data, Data, Data]:
        """Returns the live config, our variant in it on the wanted instance, and its model."""
        config = self.hook.describe_endpoint_config(self.current())
        variant = self._variant(config["ProductionVariants"])
        if instance_type not in (None, live := variant.get("InstanceType")):
            if self._has_autoscaling(variant["VariantName"]):
                raise PromotionError(
                    f"it has autoscaling, so SageMaker will not change it from {live} to "
                    f"{instance_type}. Deregister its scalable target, or remove 'instance_type'"
                )
            variant["InstanceType"] = instance_type
        return config, variant, self.hook.describe_model(variant["ModelName"])

    def _has_autoscaling(self, variant: str) -> bool:
        resources = [f"endpoint/{self.name}/variant/{variant}"]
        with suppress(ClientError):  # Without this right, UpdateEndpoint will tell.
            scaling = self._client("application-autoscaling")
            found = scaling.describe_scalable_targets(
                ServiceNamespace="sagemaker", ResourceIds=resources
            )
            return bool(found["ScalableTargets"])
        return False

    def _client(self, service: str) -> Any:
        return self.hook.get_session(region_name=self.hook.region_name).client(
            service, endpoint_url=self.hook.conn_config.get_service_endpoint_url(service)
        )

    def _variant(self, variants: list[Data]) -> Data:
        ours = [variant for variant in variants if self.variant in (None, variant["VariantName"])]
        if len(ours) != 1:
            names = ", ".join(variant["VariantName"] for variant in variants)
            raise PromotionError(f"it has the variants {names}. Name one as 'variant'")
        if "ModelName" not in ours[0]:
            raise PromotionError("it hosts inference components, which cannot be promoted to")
        return ours[0]

    def _create(
        self,
        noun: str,
        like: Data,
        describe: Callable[[str], object],
        create: Callable[[Data], object],
    ) -> str:
        shape = self.hook.conn.meta.service_model.operation_model(f"Create{noun}").input_shape
        request = {k: v for k, v in like.items() if k in shape.members and v and k != f"{noun}Name"}
        name = f"{self.name[:42].rstrip('-')}-{digest(request)}"
        try:
            describe(name)
        except ClientError:  # It is missing, or the next call says what else is wrong.
            create(request | {f"{noun}Name": name})
        return name

    def _upload(self, file: Path, url: str, sha256: str) -> None:
        bucket, key = self.s3.parse_s3_url(url)

        def is_there() -> bool:
            if not self.s3.check_for_key(key, bucket):
                return False
            found = hashlib.sha256()
            for chunk in self.s3.get_key(key, bucket).get()["Body"].iter_chunks(1 << 20):
                found.update(chunk)
            return found.hexdigest() == sha256

        if not is_there():
            self.s3.load_file(file, key, bucket, replace=True)
            if not is_there():
                raise PromotionError(f"{url} does not have the SHA-256 of what was measured")

    def _settled(self, wait_s: float) -> Data:
        deadline_s = time.monotonic() + wait_s
        while (state := self.hook.describe_endpoint(self.name))["EndpointStatus"] in _BUSY:
            if time.monotonic() > deadline_s:
                raise PromotionError(f"it is still {state['EndpointStatus']} after {wait_s:g} s")
            time.sleep(self.poll_s)
        return state

    def _invoke(self, request: Data) -> None:
        answer = (
            self._client("sagemaker-runtime")
            .invoke_endpoint(
                EndpointName=self.name,
                ContentType="application/json",
                Body=json.dumps(request),
                **({"TargetVariant": self.variant} if self.variant else {}),
            )["Body"]
            .read()
        )
        try:
            message = json.loads(answer)["choices"][0]["message"]
            said = "".join(message.get(field) or "" for field in _SPOKEN)
        except (ValueError, LookupError, TypeError, AttributeError):
            said = ""
        if not str(said).strip():
            raise PromotionError(f"it gave no completion: {excerpt(answer, 200)}")


def _misfit(variant: Data, needs: Needs) -> str | None:
    (family, devices), kind = needs, str(variant.get("InstanceType"))
    remedy = "Sweep that hardware, or give this server an 'instance_type'"
    if family and kind.split(".")[1:2] != [family]:
        return f"it runs on {kind}, and the engine was measured on {family}. {remedy}"
    sheet = catalogue.entries().get(kind.removeprefix("ml."))
    if sheet and devices > sheet.devices:
        has = f"{sheet.devices} of the {devices} devices that a replica takes"
        return f"it runs on {kind}, which has {has}. {remedy}"
    return None


def _container(model: Data) -> Data:
    containers = model.get("Containers") or [model["PrimaryContainer"]]
    if len(containers) > 1:
        raise PromotionError("its model has several containers, which cannot be promoted to")
    container: Data = containers[0]
    return container


def _refresh(container: Data, wanted: Data) -> None:
    new = wanted["environment"]
    container["Image"] = wanted["image"] or container["Image"]
    old = container.get("Environment", {})
    if "SM_ON_MODEL" in old and "SM_ON_MODEL" in new:  # Clients know it by that name.
        old.setdefault("SM_ON_SERVED_MODEL_NAME", old["SM_ON_MODEL"])
    container["Environment"] = old | new
    if uri := wanted["model_data"]:
        for key in _OF_THE_OLD_MODEL:
            container.pop(key, None)
        source = {"S3Uri": uri, "S3DataType": "S3Prefix", "CompressionType": "None"}
        container["ModelDataSource"] = {"S3DataSource": source}


def _is_outage(error: Exception) -> bool:
    if isinstance(error, ClientError):
        is_throttled = "Throttl" in error.response["Error"].get("Code", "")
        return is_throttled or error.response["ResponseMetadata"]["HTTPStatusCode"] >= 429
    return isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError | OSError)


def main(exchange: Path) -> None:
    call = json.loads(exchange.read_bytes())
    try:
        answer = {"result": getattr(Endpoint(**call["to"]), call["action"])(**call["arguments"])}
    except (
        BadInput,
        PromotionError,
        AirflowException,
        BotoCoreError,
        ClientError,
        Boto3Error,
        OSError,
    ) as error:
        answer = {"error": str(error), "is_outage": _is_outage(error)}
    exchange.write_text(json.dumps(answer))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
