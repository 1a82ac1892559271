"""An MLflow experiment, and the notes in the store that keep anything from being logged twice."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Self

from enginesweep.core.digest import digest
from enginesweep.core.errors import Unavailable
from enginesweep.core.records.pins import Link
from enginesweep.host import settings
from enginesweep.store.objects import Store
from enginesweep.tracking import fields, service

# Otherwise MLflow's UI opens an experiment on its traces, of which there are none.
_KIND = {"mlflow.experimentKind": "custom_model_development"}
_RECORD_TAG = "enginesweep.record"


def _milliseconds(time: datetime) -> int:
    return int(time.timestamp() * 1000)


def _connect(name: str) -> tuple[Any, Any]:
    """MLflow's client, and the experiment, which is created if need be."""
    service.require_plugin()
    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException

    uri, folder = settings.tracking_uri(), settings.home() / "mlflow"
    with service.opening_database():
        client = MlflowClient(uri, registry_uri=service.registry_uri())
        if experiment := client.get_experiment_by_name(name):
            return client, experiment
        # With no server, MLflow would put artifacts under the current directory.
        artifacts = folder / "artifacts" / name.lstrip("/")
        location = artifacts.as_uri() if uri.startswith("sqlite") else None
        try:
            return client, client.get_experiment(client.create_experiment(name, location, _KIND))
        except MlflowException:
            if experiment := client.get_experiment_by_name(name):  # Another host was faster.
                return client, experiment
            raise


@dataclass(frozen=True)
class Experiment:
    client: Any
    id: str
    store: Store
    name: str
    """The sweep's or the import's, without what `service.experiment_name` puts before it."""
    prefix: str
    """Where the store notes what this experiment has. Another MLflow starts with no notes."""

    @classmethod
    def open(cls, store: Store, name: str, notes: str) -> Self:
        client, experiment = _connect(service.experiment_name(name))
        if experiment.lifecycle_stage == "deleted":
            raise Unavailable(
                f"Its experiment '{experiment.name}' is deleted: 'mlflow experiments restore -x "
                f"{experiment.experiment_id}' brings it back, and 'mlflow gc' frees the name."
            )
        prefix = f"{notes}/{digest(experiment.experiment_id, experiment.creation_time)}"
        link = store.settle(f"{prefix}/experiment.json", Link(id=experiment.experiment_id))
        return cls(client, link.id, store, name, prefix)

    def linked(self, name: str, find_or_create: Callable[[], str]) -> str:
        key = f"{self.prefix}/{name}.json"
        link = self.store.read(key, Link) or self.store.settle(key, Link(id=find_or_create()))
        return link.id

    def run_id(self, record: str, name: str, started: datetime, parent: str | None = None) -> str:
        """Finds or creates a record's run. In a race the store picks one, and the other goes."""
        created = None

        def find_or_create() -> str:
            nonlocal created
            # A process may have died between creating the run and noting it.
            if found := self.client.search_runs([self.id], f"tags.`{_RECORD_TAG}` = '{record}'"):
                return str(found[-1].info.run_id)
            tags = fields.texts({_RECORD_TAG: record, "mlflow.parentRunId": parent})
            created = self.client.create_run(self.id, _milliseconds(started), tags, name[:250])
            return str(created.info.run_id)

        run_id = self.linked(f"runs/{record}", find_or_create)
        if created and created.info.run_id != run_id:
            self.client.delete_run(created.info.run_id)
        return run_id

    def is_done(self, record: str) -> bool:
        return self.store.get(f"{self.prefix}/done/{record}.json") is not None

    def is_deleted(self, run_id: str) -> bool:
        """Tells whether a user has deleted the run, which then takes no more data."""
        return bool(self.client.get_run(run_id).info.lifecycle_stage == "deleted")

    def open_since(self, run_id: str) -> datetime | None:
        """Its start, unless it has ended or is deleted."""
        info = self.client.get_run(run_id).info
        is_open = (info.status, info.lifecycle_stage) == ("RUNNING", "active")
        return datetime.fromtimestamp(info.start_time / 1000, UTC) if is_open else None

    def finish(self, record: str, run_id: str, status: str, ended: datetime) -> None:
        if not self.is_deleted(run_id):
            self.client.set_terminated(run_id, status, _milliseconds(ended))
        self.note_done(record, run_id)

    def reopen(self, run_id: str) -> None:
        info = self.client.get_run(run_id).info
        if (info.status, info.lifecycle_stage) == ("KILLED", "active"):
            self.client.update_run(run_id, "RUNNING")

    def note_done(self, record: str, run_id: str) -> None:
        self.store.create(f"{self.prefix}/done/{record}.json", Link(id=run_id))

    def log(self, run_id: str, values: fields.Fields, time: datetime) -> None:
        """Logs them at the record's time, so that MLflow drops a metric that is sent again."""
        from mlflow.entities import Metric, Param, RunTag

        known = ((name, value) for name, value in values.metrics.items() if value is not None)
        self.client.log_batch(
            run_id,
            metrics=[Metric(name, value, _milliseconds(time), 0) for name, value in known],
            params=[Param(*pair) for pair in fields.texts(values.params).items()],
            tags=[RunTag(*pair) for pair in fields.texts(values.tags).items()],
        )
