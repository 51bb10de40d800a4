"""A step's view of its namespace's Workflows. Without the rights for it, a run still works."""

import json
import re
import time
from dataclasses import replace
from datetime import UTC, datetime

from sparring.backends.workflow import LINE, NOT_RETRIED, Attempt, Workflow
from sparring.common.errors import SparringError
from sparring.common.kube import Custom, Kubernetes, KubernetesError, Object
from sparring.loop.graph import Graph, title
from sparring.loop.outcome import OrchestratorReport
from sparring.loop.step import Task
from sparring.reporting import events
from sparring.runtime.pod_faults import why_waiting
from sparring.store.leases import RENEWAL_SECONDS, find_lease, open_runs, renew

WORKFLOWS = {"group": "argoproj.io", "version": "v1alpha1", "plural": "workflows"}

_KFP_RUN = "pipeline/runid"
_WATCH_SECONDS = 6


class WorkflowWatcher:
    """Every method raises `KubernetesError` if it may not look."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._kubernetes = Kubernetes(patience=30)
        self._workflows = Custom(self._kubernetes, WORKFLOWS)
        self._name: str | None = None

    def own(self) -> Workflow:
        # A search by label has the server read every Workflow, so it is made once.
        if not (found := self._get(self._name) if self._name else self._find(self._task.run_id)):
            raise KubernetesError(
                f"No Workflow belongs to the run {self._task.run_id}.", status=404
            )
        self._name = found.name
        return found

    def earlier_runs(self) -> dict[str, OrchestratorReport | None]:
        """The line's failed and unreported runs that Argo still has; None for one under way."""
        failed = self._workflows.every(
            label_selector="workflows.argoproj.io/phase in (Failed,Error)"
        )
        known = {
            each["metadata"].get("labels", {}).get(_KFP_RUN, each["metadata"]["name"]): each
            for each in failed
            if self._trains_this_line(each)
        }
        found = {run: Workflow(each, self._task.recipe) for run, each in known.items()}
        for run in open_runs(self._task.line).keys() - found.keys() - {self._task.run_id}:
            if workflow := self._find(run):
                found[run] = workflow
        return {run: each.report() if each.ended else None for run, each in found.items()}

    def watch(self) -> None:
        """Stays until the run is nearly over, and fails any pod that cannot start.

        Argo would wait for such a pod for ever, and a schedule for that run.
        """
        renewed = time.monotonic()
        while True:
            workflow = self.own()
            others = [each for each in workflow.attempts if each.stage != "watch"]
            for attempt, late in workflow.stuck(datetime.now(UTC)).items():
                # A busy controller may not have copied the pod's reason into the Workflow yet.
                reason = attempt.message or self._why_waiting(attempt.pod)
                cause = workflow.cause(replace(attempt, message=reason)) or late
                events.warn(f"{workflow.title(attempt)}: {cause}")
                self._fail_pod(attempt.pod, cause)
            started = [each for each in others if not each.driver and each.phase != "Pending"]
            waiting = any(each.phase in ("Pending", "Running") for each in others)
            if self._is_ending(started) or (workflow.has_given_up() and not waiting):
                return
            working = any(each.phase == "Running" for each in started)
            if not working and time.monotonic() - renewed > RENEWAL_SECONDS:
                renewed = time.monotonic()
                self._renew_lease()
            time.sleep(_WATCH_SECONDS)

    def _is_ending(self, started: list[Attempt]) -> bool:
        recipe = self._task.recipe
        last = Graph.of(recipe).steps[-1]
        own = [each for each in started if (each.stage, each.offset) == (last.stage, last.offset)]
        if not own or last.stage != "generations" or own[0].phase == "Succeeded":
            return bool(own)
        # A packed pod may be taken away after hours, and its successor not find a node.
        final = [title(recipe, stage, recipe.generations - 1) for stage in ("evaluate", "promote")]
        lease = find_lease(self._task.line, self._task.run_id)
        return bool(lease and lease.step in final)

    def _why_waiting(self, name: str) -> str:
        listing = self._kubernetes.core.list_namespaced_pod
        pods = self._kubernetes.call(listing, field_selector=f"metadata.name={name}")["items"]
        return "".join(map(why_waiting, pods))

    def _fail_pod(self, name: str, cause: str) -> None:
        """Stopping the Workflow instead would cost Kubeflow's exit handler."""
        body = {"status": {"phase": "Failed", "message": NOT_RETRIED + cause}}
        patch = self._kubernetes.core.patch_namespaced_pod_status
        # A pod that a quota has refused does not exist. Argo goes on trying to create it.
        self._kubernetes.find(patch, name=name, body=body)

    def _renew_lease(self) -> None:
        """Between two steps, a run may wait long for a node."""
        line, run_id = self._task.line, self._task.run_id
        try:
            if (lease := find_lease(line, run_id)) and not lease.failed:
                renew(line, run_id, lease.step)
        except SparringError as error:
            events.warn(f"`sparring status` will not see that this run is alive: {error}")

    def _find(self, run_id: str) -> Workflow | None:
        """Kubeflow labels a Workflow with its run's id. On plain Argo, the id is its name."""
        label = f"{_KFP_RUN}={run_id}"
        if len(run_id) < 64 and (own := self._workflows.every(label_selector=label)):
            return Workflow(own[0], self._task.recipe)
        return self._get(run_id)

    def _get(self, name: str) -> Workflow | None:
        found = self._workflows.find(name)
        return Workflow(found, self._task.recipe) if found else None

    def _trains_this_line(self, workflow: Object) -> bool:
        """Kubeflow nests the line and the parameters in JSON text, at several depths of quoting."""
        spec = json.dumps(workflow["spec"]).replace("\\", "")
        line, store = self._task.recipe.name, json.dumps(self._task.store).replace("\\", "")
        renamed = re.search(r'"overrides"(: ?|, "value": )"([^"]* )?name=', spec)
        named = re.search(f'"{LINE}": ?"{re.escape(line)}"', spec)
        return bool(named and store in spec and not renamed)
