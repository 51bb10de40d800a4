"""What a back end for a cluster offers: it compiles a graph, submits, follows and schedules it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from sparring.backends.findings import Finding
from sparring.common.errors import InputError
from sparring.recipe.cluster import Cluster
from sparring.recipe.loading.validation import suggest
from sparring.recipe.schema import Recipe

_BACKENDS = {
    "kubeflow": "sparring.backends.kubeflow.backend:KubeflowBackend",
    "argo": "sparring.backends.argo.backend:ArgoBackend",
}


@dataclass(frozen=True)
class Submission:
    run_id: str
    url: str
    """Where, or with which command, a person looks at the run."""
    name: str
    version: str


@dataclass(frozen=True)
class Schedule:
    line: str
    id: str
    url: str
    cron: str
    """In crontab's five fields."""
    active: bool
    store: str

    def uses(self, store: str | None) -> bool:
        """None stands for any store."""
        return store is None or self.store.rstrip("/") == store.rstrip("/")


class Backend(ABC):
    """One namespace of one cluster. Failed calls raise `ServerError`."""

    @staticmethod
    @abstractmethod
    def compile(recipe: Recipe, store: str) -> str:
        """The run as the orchestrator's YAML. Refuses one that would be too large."""

    @abstractmethod
    def __init__(self, cluster: Cluster, host: str | None) -> None:
        """`host` is the command line's."""

    @classmethod
    @abstractmethod
    def examine(cls, cluster: Cluster, host: str | None) -> Iterator[Finding]:
        """What `sparring doctor` finds on the cluster."""

    @abstractmethod
    def submit(self, recipe: Recipe, store: str, compiled: str) -> Submission: ...

    @abstractmethod
    def workflow(self, run_id: str) -> dict[str, Any]:
        """The run's Argo Workflow, which is empty until the controller has seen it."""

    @abstractmethod
    def log(self, run_id: str, pod: str) -> str:
        """What a step's pod has printed."""

    @abstractmethod
    def terminate(self, run_id: str) -> None:
        """Ends a run at once, without its exit handler."""

    @abstractmethod
    def schedules(self) -> list[Schedule]:
        """Sparring's schedules, by line; a line's newest comes last."""

    @abstractmethod
    def schedule(
        self, recipe: Recipe, store: str, compiled: str, cron: str
    ) -> tuple[Schedule, str]:
        """Leaves the line one active schedule: `created`, `replaced` or `unchanged`."""

    @abstractmethod
    def switch(self, which: Schedule, *, active: bool) -> None: ...

    @abstractmethod
    def delete(self, which: Schedule) -> None:
        """A run that is under way goes on."""

    def schedules_of(self, line: str, store: str | None) -> list[Schedule]:
        """Those of a line that must have one."""
        known = [each for each in self.schedules() if each.uses(store)]
        if found := [each for each in known if each.line == line]:
            return found
        hint = suggest(line, [each.line for each in known], "scheduled lines")
        where = f" in {store}" if store else ""
        raise InputError(f"There is no schedule for the line '{line}'{where}. {hint}")

    def require_schedulable(self, line: str, store: str) -> None:
        for other in self.schedules():
            if other.line == line and not other.uses(store):
                raise InputError(
                    f"A line called {line} is already scheduled with the store {other.store}. Give "
                    f"this one another name, or run `sparring schedule delete {line}` first."
                )


def backend_of(cluster: Cluster) -> type[Backend]:
    backend: type[Backend] = resolve_name(_BACKENDS[cluster.backend])
    return backend
