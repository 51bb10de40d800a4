"""Kubeflow Pipelines as a back end."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from sparring.backends.base import Backend, Schedule, Submission
from sparring.backends.findings import Finding
from sparring.backends.kubeflow import doctor, schedule
from sparring.backends.kubeflow.client import Kubeflow, choose_host
from sparring.backends.kubeflow.dag import compile_pipeline
from sparring.backends.kubeflow.submit import recent_runs, submit
from sparring.recipe.cluster import Cluster
from sparring.recipe.schema import Recipe


class KubeflowBackend(Backend):
    @staticmethod
    def compile(recipe: Recipe, store: str) -> str:
        return compile_pipeline(recipe, store)

    @staticmethod
    def compile_schedule(recipe: Recipe, store: str, compiled: str, cron: str) -> str:
        return schedule.as_manifest(recipe, store, compiled, cron)

    def __init__(self, cluster: Cluster, host: str | None) -> None:
        self._server = Kubeflow(choose_host(host, cluster), cluster)

    @classmethod
    def examine(cls, cluster: Cluster, host: str | None) -> Iterator[Finding]:
        return doctor.examine(cluster, host)

    @property
    def namespace(self) -> str:
        return self._server.namespace or "kubeflow"

    def runs(self, line: str) -> Iterator[tuple[str, bool, Callable[[], dict[str, Any]]]]:
        for run in recent_runs(self._server, line):
            ended = run.get("state") in ("SUCCEEDED", "FAILED", "CANCELED", "SKIPPED")
            yield run["run_id"], ended, partial(self.workflow, run["run_id"])

    def definition(self, which: Schedule) -> object:
        return schedule.definition(self._server, which)

    def submit(self, recipe: Recipe, store: str, compiled: str) -> Submission:
        return submit(self._server, recipe, store, compiled)

    def workflow(self, run_id: str) -> dict[str, Any]:
        runtime = self._server.run_with_workflow(run_id).get("pipeline_runtime", {})
        return dict(json.loads(runtime.get("workflow_manifest") or "{}"))

    def log(self, run_id: str, pod: str) -> str:
        # A single-user server ignores the user's namespace.
        namespace = self.workflow(run_id).get("metadata", {}).get("namespace")
        return self._server.log(run_id, pod, namespace)

    def terminate(self, run_id: str) -> None:
        method = self._server.runs.run_service_terminate_run
        self._server.call("terminate the run", method, run_id=run_id)

    def schedules(self) -> list[Schedule]:
        return [each for each, _ in schedule.recurring_runs(self._server)]

    def schedule(
        self, recipe: Recipe, store: str, compiled: str, cron: str, *, active: bool = True
    ) -> tuple[Schedule, str]:
        return schedule.create(self._server, recipe, store, compiled, cron, active=active)

    def switch(self, which: Schedule, *, active: bool) -> None:
        schedule.switch(self._server, which, active=active)

    def delete(self, which: Schedule) -> None:
        schedule.delete(self._server, which)
