"""What a back end for a cluster offers: it compiles a graph, submits, follows and schedules it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from sparring.backends.findings import Finding
from sparring.backends.outline import Outline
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
    source: str = ""
    """The manifest that it comes from, if no command made it."""

    def uses(self, store: str | None) -> bool:
        """None stands for any store."""
        return store is None or self.store.rstrip("/") == store.rstrip("/")


class Backend(ABC):
    """One namespace of one cluster. Failed calls raise `ServerError`."""

    @staticmethod
    @abstractmethod
    def compile(recipe: Recipe, store: str) -> str:
        """The run as the orchestrator's YAML. Refuses one that would be too large."""

    @staticmethod
    @abstractmethod
    def compile_schedule(recipe: Recipe, store: str, compiled: str, cron: str) -> str:
        """A schedule as a manifest for `kubectl apply`."""

    @abstractmethod
    def __init__(self, cluster: Cluster, host: str | None) -> None:
        """`host` is the command line's."""

    @classmethod
    @abstractmethod
    def examine(cls, cluster: Cluster, host: str | None) -> Iterator[Finding]:
        """What `sparring doctor` finds on the cluster."""

    @property
    @abstractmethod
    def namespace(self) -> str:
        """Where the runs' pods are."""

    @abstractmethod
    def runs(self, line: str) -> Iterator[tuple[str, bool, Callable[[], dict[str, Any]]]]:
        """The recent runs that may be a line's, newest first.

        Each is its id, whether it has ended, and a function that fetches its Workflow.
        """

    @abstractmethod
    def definition(self, which: Schedule) -> object:
        """What a schedule runs, as the orchestrator's JSON."""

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
        self, recipe: Recipe, store: str, compiled: str, cron: str, *, active: bool = True
    ) -> tuple[Schedule, str]:
        """Leaves the line one schedule: `created`, `replaced` or `unchanged`."""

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

    def recipe_of(self, which: Schedule) -> Outline:
        if not (recipe := Outline.within(self.definition(which))):
            raise InputError(f"The schedule of {which.line} holds no recipe. Create it again.")
        return recipe

    def require_changeable(self, which: Schedule) -> None:
        if which.source:
            raise InputError(
                f"The schedule of {which.line} comes from a manifest, which would undo this. Write "
                "that again with `sparring compile --cron` and apply it, or delete it with kubectl."
            )

    def require_schedulable(self, line: str, store: str) -> None:
        for other in (each for each in self.schedules() if each.line == line):
            self.require_changeable(other)
            if not other.uses(store):
                raise InputError(
                    f"A line called {line} is already scheduled with the store {other.store}. Give "
                    f"this one another name, or run `sparring schedule delete {line}` first."
                )


def backend_of(cluster: Cluster) -> type[Backend]:
    backend: type[Backend] = resolve_name(_BACKENDS[cluster.backend])
    return backend
