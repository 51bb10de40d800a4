"""A step's view of its namespace's Workflows. Without the rights for it, a run still works."""

from contextlib import suppress

from sparring.backends.outline import KFP_RUN, ClusterRun
from sparring.backends.workflow import Workflow
from sparring.common.errors import InputError
from sparring.common.kube import Custom, Kubernetes, KubernetesError
from sparring.loop.outcome import OrchestratorReport
from sparring.loop.step import Task
from sparring.store.leases import open_runs

WORKFLOWS = {"group": "argoproj.io", "version": "v1alpha1", "plural": "workflows"}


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
        found = {}
        for resource in failed:
            with suppress(InputError):  # Another line's, of a release that cannot be read.
                run = ClusterRun.of(resource)
                if run and run.trains(self._task.recipe.name, self._task.store):
                    found[run.id] = run.workflow()
        for other in open_runs(self._task.line).keys() - found.keys() - {self._task.run_id}:
            if workflow := self._find(other):
                found[other] = workflow
        return {run: each.report() if each.ended else None for run, each in found.items()}

    def _find(self, run_id: str) -> Workflow | None:
        """Kubeflow labels a Workflow with its run's id. On plain Argo, the id is its name."""
        label = f"{KFP_RUN}={run_id}"
        if len(run_id) < 64 and (own := self._workflows.every(label_selector=label)):
            return Workflow(own[0], self._task.recipe)
        return self._get(run_id)

    def _get(self, name: str) -> Workflow | None:
        found = self._workflows.find(name)
        return Workflow(found, self._task.recipe) if found else None
