"""What the loop asks of any method: to create, train and load a checkpoint, and to judge it.

This imports no JAX. `methods.base.Method` is the kind that trains with Sparring's own learner.
"""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from sparring.arena.referees import Referee
from sparring.common.accelerators import ask_for_equal_bits
from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.experience.base import Experience, Shard
from sparring.learner.hooks import Hooks
from sparring.learner.metrics import Row
from sparring.recipe.schema import Recipe
from sparring.store.code_imports import use_code
from sparring.store.records.manifests import Manifest
from sparring.store.store import Attempt, Store

R = TypeVar("R", bound=Recipe)

SPACES_BLOB = "agent/spaces.json"
PROBES_BLOB = "agent/probes.safetensors"


@dataclass(frozen=True)
class Job(Hooks):
    """One generation's training."""

    parent: Manifest
    experience: Experience
    seed: Seed
    out: Attempt


@dataclass(frozen=True)
class Written:
    """A checkpoint whose blobs are written."""

    params_sha256: str
    updates: int = 0
    """Counted over the whole line."""
    rows: list[Row] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    """More for the manifest's summary."""
    write_segment: Callable[[Attempt], dict[str, Any]] | None = None
    """Writes the steps that training adds to the episode log, and returns their summary."""


class BaseMethod(ABC, Generic[R]):
    recipe_class: ClassVar[type[Recipe]] = Recipe
    """The class of its settings, where a recipe's `method` names this class itself."""

    def __init__(self, recipe: R) -> None:
        """Keeps the recipe as `self.recipe`."""
        self.recipe = recipe

    @classmethod
    def set_up(cls, recipe: R, store: Store, processes: int = 1) -> None:
        """Prepares this process, before the method is built. `processes` share the machine."""

    @classmethod
    def require_accelerator(cls, stage: str) -> None:
        """Refuses to work without the accelerator that the step's pod was promised."""

    @classmethod
    def require_machine_used(cls, recipe: R) -> None:
        """Refuses, or warns of, a local run that would leave the machine's accelerators idle."""

    @classmethod
    def require_devices(cls, recipe: R) -> None:
        """Refuses a recipe that this machine could not train."""

    def require_buildable(self, parent: Manifest | None, changed: list[str]) -> None:
        """Refuses a recipe that could not go on from `parent`, before it is frozen in a plan."""

    def spaces(self) -> dict[str, Any] | None:
        """What the agent's observations and actions are, as `envs.stored.record` gives them."""
        return None

    def agent_blobs(self, params: Any) -> dict[str, bytes]:
        """What a checkpoint carries beside these parameters, so that it always acts alike."""
        return {}

    def scheduled_values(self, updates: int) -> dict[str, float]:
        """The value of each setting that follows a schedule, by its key."""
        return {}

    def collect(self, params: Any, shard: Shard) -> dict[str, Any]:
        """Writes episodes to `shard.out`; the summary has at least `episodes` and `steps`."""
        raise InputError(f"The method '{self.recipe.method}' does not collect episodes.")

    @abstractmethod
    def create_checkpoint(self, experience: Experience, seed: Seed, out: Attempt) -> Written:
        """Writes the untrained agent, which is generation 0."""

    @abstractmethod
    def train_checkpoint(self, job: Job) -> Written | None:
        """Trains and writes one generation. Of several hosts, all but the first return None."""

    @abstractmethod
    def import_checkpoint(self, path: Path, out: Attempt) -> Written:
        """Takes in a checkpoint that was trained elsewhere."""

    @classmethod
    @abstractmethod
    def load_checkpoint(cls, store: Store, manifest: Manifest) -> Any:
        """Reads what the referee gets as a contestant's `params`."""

    @abstractmethod
    def referee(self, experience: Experience) -> Referee:
        """The referee that scores this method's checkpoints, and judges them at the gate."""


def method_class(recipe: Recipe) -> type[BaseMethod[Any]]:
    found: type[BaseMethod[Any]] = pkgutil.resolve_name(recipe.implementation)
    return found


def prepare_method(recipe: Recipe, store: Store, processes: int = 1) -> type[BaseMethod[Any]]:
    """Readies one of Sparring's own processes for the recipe's code and method."""
    if recipe.gpu_deterministic:  # First, since importing the user's code may compute something.
        ask_for_equal_bits()
    if recipe.runs_in_process:
        use_code(recipe, store)
    kind = method_class(recipe)
    kind.set_up(recipe, store, processes)
    return kind


def open_method(recipe: Recipe, store: Store, processes: int = 1) -> BaseMethod[Any]:
    return prepare_method(recipe, store, processes)(recipe)
