"""The requests that the launcher makes. `include/kubernetes/rbac.yaml` allows these and no more.

The provider's KubernetesJobOperator creates a Job anew on every try, which would pay twice. This
uses its hook. Jobs go through the client for custom objects, which passes on plain data: the typed
one drops the fields of a pod template that it does not know.
"""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

from airflow.providers.cncf.kubernetes.hooks.kubernetes import KubernetesHook
from airflow.sdk.exceptions import AirflowException, AirflowNotFoundException
from kubernetes.client.exceptions import ApiException
from kubernetes.config import ConfigException
from urllib3.exceptions import HTTPError
from yaml import YAMLError

from enginesweep.core.config.kubernetes import Kubernetes
from enginesweep.core.errors import BadInput, Unavailable
from enginesweep.host.secrets import excerpt

Object = dict[str, Any]

_JOBS = ("batch", "v1")
_TIMEOUT_S = 20
_REMEDIES = {
    400: "Check the pod template.",
    403: "Bind the role of rbac.yaml in that namespace to the worker's account.",
    404: "Create the namespace, or correct the space's 'kubernetes.namespace'.",
    422: "Check the pod template and the space's 'kubernetes'.",
}
"""For the statuses that no retry changes. A 401 may be a token that is being renewed."""


@contextlib.contextmanager
def _errors(*, harmless: int | None = None) -> Iterator[None]:
    """Turns the client's errors into ours, but for the HTTP status that is `harmless`."""
    try:
        yield
    except ApiException as error:
        if error.status == harmless:
            return
        said = str(error.reason)
        with contextlib.suppress(ValueError, TypeError, KeyError):
            said = json.loads(error.body or "")["message"]
        said = excerpt(said, 600).rstrip(".")
        # If a login plugin fails, as it may at any look, the client goes on without credentials.
        is_anonymous = 'User "system:anonymous"' in said
        if not is_anonymous and (remedy := _REMEDIES.get(error.status)):
            raise BadInput(f"Kubernetes refuses: {said}. {remedy}") from None
        raise Unavailable(f"Kubernetes failed with status {error.status}: {said}") from None
    except (HTTPError, OSError) as error:
        raise Unavailable(f"Kubernetes is out of reach: {excerpt(str(error), 600)}") from None


class Cluster:
    def __init__(self, section: Kubernetes) -> None:
        name = section.kubernetes_conn_id
        remedy = f"Set AIRFLOW_CONN_{name.upper()}, or correct the space's 'kubernetes'."
        hook = KubernetesHook(conn_id=name, cluster_context=section.context)
        try:
            self._custom: Any = hook.custom_object_client
        except AirflowNotFoundException:
            raise BadInput(f"Airflow has no connection '{name}'. {remedy}") from None
        except (AirflowException, ConfigException, YAMLError, OSError) as error:
            # The parser's message would quote the file, which has credentials.
            why = "the kubeconfig is not YAML" if isinstance(error, YAMLError) else str(error)
            why = excerpt(why, 300).rstrip(".")
            raise BadInput(f"No Kubernetes cluster is set up: {why}. {remedy}") from None
        if section.context and hook.is_in_cluster:  # The hook has ignored the context.
            raise BadInput(
                f"The worker would use its own cluster, and not the context '{section.context}'. "
                f"Give the connection '{name}' a 'kube_config_path', or remove 'context'."
            )
        self._core: Any = hook.core_v1_client
        self.default_namespace: str = hook.get_namespace() or hook.DEFAULT_NAMESPACE

    def create_job(self, namespace: str, job: Object) -> None:
        """Creates the Job, unless one has its name. A misspelt field is refused."""
        with _errors(harmless=409):
            self._custom.create_namespaced_custom_object(
                *_JOBS,
                namespace,
                "jobs",
                job,
                field_validation="Strict",
                _request_timeout=_TIMEOUT_S,
            )

    def job(self, namespace: str, name: str) -> Object | None:
        with _errors(harmless=404):
            found: Object = self._custom.get_namespaced_custom_object(
                *_JOBS, namespace, "jobs", name, _request_timeout=_TIMEOUT_S
            )
            return found
        return None

    def delete_job(self, namespace: str, name: str) -> None:
        """Deletes its pod first, so that the Job is there for as long as it holds a device."""
        with _errors(harmless=404):
            self._custom.delete_namespaced_custom_object(
                *(*_JOBS, namespace, "jobs", name),
                propagation_policy="Foreground",
                _request_timeout=_TIMEOUT_S,
            )

    def pods_of(self, job: Object) -> list[Object]:
        labels = job["spec"]["selector"]["matchLabels"]
        selector = ",".join(f"{key}={value}" for key, value in labels.items())
        return _items(self._core.list_namespaced_pod, job, label_selector=selector)

    def warnings(self, subject: Object) -> list[Object]:
        """Returns the warnings among the events of a Job or a pod, the newest last."""
        selector = f"involvedObject.uid={subject['metadata']['uid']},type=Warning"
        events = _items(self._core.list_namespaced_event, subject, field_selector=selector)
        return sorted(events, key=lambda event: event.get("lastTimestamp") or "")


def _items(request: Any, beside: Object, **selector: str) -> list[Object]:
    with _errors():
        namespace = beside["metadata"]["namespace"]
        answer = request(namespace, **selector, _preload_content=False, _request_timeout=_TIMEOUT_S)
        items: list[Object] = json.loads(answer.data)["items"]
    return items
