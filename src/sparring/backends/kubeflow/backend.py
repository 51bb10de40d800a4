"""Kubeflow Pipelines as a back end."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from http import HTTPStatus
from typing import Any

from sparring.backends.base import Backend, Schedule, Submission
from sparring.backends.findings import Finding
from sparring.backends.kubeflow import doctor, schedule
from sparring.backends.kubeflow.client import Kubeflow, choose_host
from sparring.backends.kubeflow.dag import compile_pipeline
from sparring.backends.kubeflow.submit import recent_runs, submit
from sparring.backends.outline import KFP_RUN
from sparring.backends.witness import WORKFLOWS
from sparring.common.errors import ServerError
from sparring.common.kube import Custom, Kubernetes, KubernetesError
from sparring.recipe.cluster import Cluster
from sparring.recipe.schema import Recipe

_ENDED = ("SUCCEEDED", "FAILED", "CANCELED", "SKIPPED")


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
            yield run["run_id"], run.get("state") in _ENDED, partial(self.workflow, run["run_id"])

    def definition(self, which: Schedule) -> object:
        return schedule.definition(self._server, which)

    def submit(self, recipe: Recipe, store: str, compiled: str) -> Submission:
        return submit(self._server, recipe, store, compiled)

    def workflow(self, run_id: str) -> dict[str, Any]:
        try:
            runtime = self._server.run_with_workflow(run_id).get("pipeline_runtime", {})
        except ServerError as error:
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.NOT_IMPLEMENTED):
                raise
            return self._workflow_in_kubernetes(run_id)
        return dict(json.loads(runtime.get("workflow_manifest") or "{}"))

    def _workflow_in_kubernetes(self, run_id: str) -> dict[str, Any]:
        """For a Kubeflow that has dropped its first API. Its second gives only a run's state."""
        get = self._server.runs.run_service_get_run
        state = self._server.call_once("follow the run", get, run_id=run_id).get("state")
        lacking = f"{self._server.host} has no v1beta1 API, so runs are read through Kubernetes."
        fix = (
            "Make this cluster your kubeconfig's current context, with the right to list Workflows."
        )
        try:
            workflows = Custom(Kubernetes(self.namespace), WORKFLOWS)
            found = workflows.every(label_selector=f"{KFP_RUN}={run_id}")
        except KubernetesError as error:
            raise ServerError(f"{lacking} {error.problem}", fix, error.status) from error
        if found:
            return found[0]
        if state not in _ENDED:
            problem = f"{lacking} The namespace {self.namespace} has no Workflow of {run_id}."
            raise ServerError(problem, fix, HTTPStatus.NOT_FOUND)
        message = f"Kubeflow calls the run {state}, and has deleted its Workflow."
        return {
            "status": {
                "phase": "Succeeded" if state == "SUCCEEDED" else "Failed",
                "message": message,
            }
        }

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
