"""A step's view of its namespace's Workflows. Without the rights for it, a run still works."""

import json
import re

from sparring.backends.workflow import LINE, Workflow
from sparring.common.kube import Custom, Kubernetes, KubernetesError, Object
from sparring.loop.outcome import OrchestratorReport
from sparring.loop.step import Task
from sparring.store.leases import open_runs

WORKFLOWS = {"group": "argoproj.io", "version": "v1alpha1", "plural": "workflows"}

_KFP_RUN = "pipeline/runid"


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
