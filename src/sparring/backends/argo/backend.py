"""Argo Workflows as a back end. It talks to Kubernetes alone, and needs no Argo Server."""

import hashlib
import json
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from typing import Any

import yaml

from sparring.backends.argo import doctor
from sparring.backends.argo.doctor import CRON_WORKFLOWS
from sparring.backends.argo.manifests import (
    SOURCE,
    STORE,
    build_cron_workflow,
    build_workflow,
    object_name,
)
from sparring.backends.base import Backend, Schedule, Submission
from sparring.backends.findings import Finding
from sparring.backends.witness import WORKFLOWS
from sparring.backends.workflow import LINE, UNNOTICED
from sparring.common.errors import InputError, ServerError
from sparring.common.kube import Custom, Kubernetes, KubernetesError, Object
from sparring.common.retry import retrying
from sparring.recipe.cluster import Cluster
from sparring.recipe.schema import Recipe

_UNNOTICED_SECONDS = 60


class ArgoBackend(Backend):
    @staticmethod
    def compile(recipe: Recipe, store: str) -> str:
        # By way of JSON, or parts that are shared would become YAML aliases.
        workflow = json.loads(json.dumps(build_workflow(recipe, store)))
        return yaml.safe_dump(workflow, sort_keys=False)

    @staticmethod
    def compile_schedule(recipe: Recipe, store: str, compiled: str, cron: str) -> str:
        manifest = build_cron_workflow(recipe.name, store, yaml.safe_load(compiled), cron)
        manifest["metadata"]["annotations"][SOURCE] = "manifest"
        if namespace := recipe.cluster.namespace:
            manifest["metadata"]["namespace"] = namespace
        return yaml.safe_dump(json.loads(json.dumps(manifest)), sort_keys=False)

    def __init__(self, cluster: Cluster, host: str | None) -> None:
        _refuse(host)
        self._kubernetes = Kubernetes(cluster.namespace, patience=10)
        self._namespace = self._kubernetes.namespace
        self._workflows = Custom(self._kubernetes, WORKFLOWS)
        self._schedules = Custom(self._kubernetes, CRON_WORKFLOWS)

    @classmethod
    def examine(cls, cluster: Cluster, host: str | None) -> Iterator[Finding]:
        _refuse(host)
        return doctor.examine(cluster)

    @property
    def namespace(self) -> str:
        return self._namespace

    def runs(self, line: str) -> Iterator[tuple[str, bool, Callable[[], dict[str, Any]]]]:
        with self._explained("list the runs"):
            found = self._workflows.every(label_selector="app.kubernetes.io/name=sparring")
        found.sort(key=lambda each: each["metadata"]["creationTimestamp"], reverse=True)
        for each in found:
            if each["metadata"]["name"].startswith(f"{object_name(line)}-"):
                ended = each.get("status", {}).get("phase") in ("Succeeded", "Failed", "Error")
                yield each["metadata"]["name"], ended, partial(dict, each)

    def definition(self, which: Schedule) -> object:
        with self._explained(f"read the schedule {which.id}"):
            return (self._schedules.find(which.id) or {}).get("spec")

    def submit(self, recipe: Recipe, store: str, compiled: str) -> Submission:
        workflow = yaml.safe_load(compiled)
        # Named here, so that a request that is sent twice starts one run.
        name = workflow["metadata"].pop("generateName") + secrets.token_hex(5)
        workflow["metadata"]["name"] = name
        url = self._url("workflow", name)
        try:
            with self._explained(f"start the run {name}"):
                self._workflows.create(workflow)
        except ServerError as error:
            if error.transient:
                advice = f"It may have started. Look before you submit again: {url}"
                raise ServerError(str(error), advice, error.status) from error
            if error.status != 409:  # An earlier try got through.
                raise
        version = f"sparring-{recipe.name}-{hashlib.sha256(compiled.encode()).hexdigest()[:12]}"
        return Submission(name, url, name, version)

    def workflow(self, run_id: str) -> dict[str, Any]:
        if not (found := self._workflows.find(run_id)):
            raise ServerError(f"{self._namespace} has no Workflow {run_id}.", status=404)
        age = datetime.now(UTC) - datetime.fromisoformat(found["metadata"]["creationTimestamp"])
        if not found.get("status", {}).get("phase") and age.total_seconds() > _UNNOTICED_SECONDS:
            raise ServerError(f"{run_id}: {UNNOTICED}")
        return found

    def log(self, run_id: str, pod: str) -> str:
        read = self._kubernetes.core.read_namespaced_pod_log
        return self._kubernetes.text(read, name=pod, container="main")

    def terminate(self, run_id: str) -> None:
        with self._explained(f"terminate the run {run_id}"):
            self._workflows.patch(run_id, shutdown="Terminate")

    def schedules(self) -> list[Schedule]:
        with self._explained("list the schedules"):
            ours = [each for each in self._schedules.every() if _is_schedule(each["metadata"])]
        return sorted(map(self._schedule, ours), key=lambda each: each.line)

    def schedule(
        self, recipe: Recipe, store: str, compiled: str, cron: str, *, active: bool = True
    ) -> tuple[Schedule, str]:
        wanted = build_cron_workflow(recipe.name, store, yaml.safe_load(compiled), cron)
        if not active:
            wanted["spec"]["suspend"] = True
        # The controller writes the status at any moment, and a write in between is refused.
        again = retrying(lambda error: getattr(error, "status", None) == 409, attempts=5)
        with self._explained(f"schedule {recipe.name}"):
            outcome = again(self._put, wanted)
        return self._schedule(wanted), outcome

    def switch(self, which: Schedule, *, active: bool) -> None:
        with self._explained(f"{'resume' if active else 'pause'} the schedule {which.id}"):
            self._schedules.patch(which.id, suspend=not active)

    def delete(self, which: Schedule) -> None:
        with self._explained(f"delete the schedule {which.id}"):
            # Kubernetes would otherwise delete the Workflow that the schedule has under way.
            self._schedules.delete(which.id, propagationPolicy="Orphan")

    def _put(self, wanted: Object) -> str:
        """An old CronWorkflow keeps its status, by which Argo knows of a run under way."""
        name, line = wanted["metadata"]["name"], wanted["metadata"]["annotations"][LINE]
        if not (old := self._schedules.find(name)):
            self._schedules.create(wanted)
            return "created"
        if old["metadata"].get("annotations", {}).get(LINE) != line:
            raise InputError(
                f"{self._namespace} has a CronWorkflow {name} that is not Sparring's schedule of "
                f"{line}. Delete it, or give the line another name."
            )
        if old["metadata"].get("deletionTimestamp"):
            raise KubernetesError("The old one is still being deleted. Try again.", status=409)
        labels = old["metadata"].get("labels", {}) | wanted["metadata"]["labels"]
        changes = {"metadata": old["metadata"] | {"labels": labels}, "spec": wanted["spec"]}
        new = self._schedules.replace(name, old | changes)
        return "unchanged" if new["spec"] == old["spec"] else "replaced"

    def _schedule(self, item: Object) -> Schedule:
        name, annotations = item["metadata"]["name"], item["metadata"]["annotations"]
        url, cron = self._url("cronworkflow", name), "; ".join(item["spec"].get("schedules", []))
        active = not item["spec"].get("suspend")
        store, source = annotations[STORE], annotations.get(SOURCE, "")
        return Schedule(annotations[LINE], name, url, cron, active, store, source)

    def _url(self, kind: str, name: str) -> str:
        return f"kubectl describe {kind} {name} -n {self._namespace}"

    @contextmanager
    def _explained(self, doing: str) -> Iterator[None]:
        try:
            yield
        except KubernetesError as error:
            problem = f"Could not {doing}. {str(error).rstrip('.')}."
            raise ServerError(problem, doctor.remedy(error), error.status) from error


def _refuse(host: str | None) -> None:
    if host:
        raise InputError(
            "--host names a Kubeflow Pipelines server, and Argo is reached through your "
            "kubeconfig. Leave it out, and choose the cluster with `kubectl config use-context`."
        )


def _is_schedule(metadata: Object) -> bool:
    """A deleted CronWorkflow lingers until its Workflows have been orphaned."""
    return STORE in metadata.get("annotations", {}) and "deletionTimestamp" not in metadata
