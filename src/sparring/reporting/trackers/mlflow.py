"""MLflow: a run for the line, and a version of a registered model for each champion."""

import json
import os
import re
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sparring.common.errors import SparringError
from sparring.common.redaction import redact, redact_all
from sparring.reporting.trackers.base import Row, TrackedLine, Tracker
from sparring.store.exports import ONNX_FILE, Export

ALIAS = "champion"
_LINE, _GENERATION = "sparring.line", "sparring.generation"
_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # MLflow's own would wait for minutes, and the step would never learn the cause.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
}


class Mlflow(Tracker):
    def __init__(self, line: TrackedLine, settings: dict[str, Any]) -> None:
        super().__init__(line, settings)
        os.environ.update(_ENVIRONMENT | os.environ)
        import mlflow

        # Uploads through the server look at the global address.
        mlflow.set_tracking_uri(settings["uri"])
        self._mlflow, self._client = mlflow, mlflow.MlflowClient()
        self._run = self._open().info

    def log(self, rows: list[Row]) -> None:
        now = int(time.time() * 1000)
        metrics = [
            self._mlflow.entities.Metric(_key(name), value, now, int(row["update"]))
            for row in rows
            for name, value in row.items()
            if name != "update"
        ]
        self._client.log_batch(self._run.run_id, metrics)

    def set_champion(self, export: Export) -> None:
        if not (name := self.settings["registered_model"]):
            return
        client = self._client
        try:
            client.create_registered_model(name, description=redact(self.line.description))
        except self._mlflow.MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        tags = {_LINE: self.line.id, "sparring.sha256": export.sha256}
        tags[_GENERATION] = str(export.manifest.generation)
        wanted = [f"name = '{name}'", *(f"tag.`{key}` = '{tag}'" for key, tag in tags.items())]
        found = client.search_model_versions(" AND ".join(wanted))
        version = found[0] if found else self._register(name, export, tags)
        client.set_registered_model_alias(name, ALIAS, version.version)

    def close(self, succeeded: bool) -> None:
        self._client.set_terminated(self._run.run_id, "FINISHED" if succeeded else "FAILED")

    def _open(self) -> Any:
        """The line's run, or a new one if that was deleted."""
        client, name = self._client, self.settings["experiment"]
        if (experiment := client.get_experiment_by_name(name)) is None:
            experiment = client.get_experiment(client.create_experiment(name))
        if experiment.lifecycle_stage != "active":
            raise SparringError(
                f"The experiment '{name}' is deleted. Restore it, or change mlflow.experiment."
            )
        own = f"tags.`{_LINE}` = '{self.line.id}'"
        if found := client.search_runs([experiment.experiment_id], own, max_results=1):
            client.update_run(found[0].info.run_id, status="RUNNING")
            return found[0]
        tags = {_LINE: self.line.id, "mlflow.note.content": redact(self.line.description)}
        run = client.create_run(experiment.experiment_id, tags=tags, run_name=self.line.name)
        params = dict(_flattened(redact_all(self.line.recipe)))
        listed = [self._mlflow.entities.Param(*each) for each in params.items()]
        client.log_batch(run.info.run_id, params=listed)
        return run

    def _register(self, name: str, export: Export, tags: dict[str, str]) -> Any:
        path = f"champions/{export.manifest.generation:06d}-{export.sha256[:8]}"
        with tempfile.TemporaryDirectory() as scratch:
            export.unpack(folder := Path(scratch))
            if (folder / ONNX_FILE).exists() and not (folder / "MLmodel").exists():
                model = self._mlflow.models.Model()
                model.add_flavor("onnx", data=ONNX_FILE, providers=["CPUExecutionProvider"])
                model.add_flavor("python_function", data=ONNX_FILE, loader_module="mlflow.onnx")
                model.save(folder / "MLmodel")
            self._client.log_artifacts(self._run.run_id, scratch, path)
        return self._client.create_model_version(
            name,
            f"{self._run.artifact_uri}/{path}",
            self._run.run_id,
            tags | {"sparring.uri": export.uri},
            description=f"{self.line.name}@{export.manifest.generation}",
        )


def _key(name: str) -> str:
    """One name that MLflow refuses would lose a whole batch."""
    parts = [re.sub(r"^\.+$", "_", part) for part in redact(name).split("/") if part]
    return re.sub(r"[^\w./ -]|^\.", "_", "/".join(parts))[:250] or "_"


def _flattened(section: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in section.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield (
                _key(prefix + name),
                (value if isinstance(value, str) else json.dumps(value))[:500],
            )
