"""The recipe of `method: external`."""

from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, PositiveFloat

from sparring.recipe.base import Settings
from sparring.recipe.schema import Recipe
from sparring.recipe.sections.evaluation import Evaluate
from sparring.recipe.sections.rules import Transforms


def _runnable(words: list[str]) -> list[str]:
    if not words or not words[0] or any("\0" in word for word in words):
        raise ValueError("name a program and its arguments, as in [python, train.py]")
    return words


Command = Annotated[list[str], AfterValidator(_runnable)]


def merged(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """Both sets of params, key by key at every depth. `over` wins."""
    both = under | over
    for key, value in over.items():
        if isinstance(value, dict) and isinstance(under.get(key), dict):
            both[key] = merged(under[key], value)
    return both


class TrainByCommand(Settings):
    # How the loop sees it: one process, with no batch to divide.
    hosts: ClassVar[int] = 1
    batch_size: ClassVar[int] = 1
    accumulate: ClassVar[int] = 1
    fit_devices: ClassVar[bool] = True
    transforms: ClassVar[Transforms] = Transforms()

    command: Command
    """Writes a checkpoint."""
    timeout_seconds: PositiveFloat | None = None
    """For one call."""


class EvaluateByCommand(Evaluate):
    referee = "episode"

    command: Command
    """Scores a checkpoint on `gate.batch` seeds."""
    params: dict[str, Any] = {}
    """The world in which both contestants are scored. It is merged into `SPARRING_PARAMS`."""
    timeout_seconds: PositiveFloat | None = None
    """For one call."""


class ExternalRecipe(Recipe):
    implementation = "sparring.methods.external.method:External"
    reader = "sparring.methods.external.reader:FileReader"
    runs_in_process = False
    if_diverged = "Mend train.command or its params"

    train: TrainByCommand  # type: ignore[assignment]
    evaluate: EvaluateByCommand
    params: dict[str, Any] = {}
    """Your own settings of the agent and its training. They are stored, so keep secrets out."""

    def world_settings(self) -> dict[str, Any]:
        """A recipe that has `evaluate.params` has said that its `params` are the agent's."""
        world = super().world_settings()
        return {key: world[key] for key in world if key != "params" or not self.evaluate.params}

    def checkpoint_shape(self) -> dict[str, Any]:
        return {"method": self.method}

    def smoke_overrides(self) -> dict[str, Any]:
        shared = super().smoke_overrides().items()
        return {key: value for key, value in shared if not key.startswith("train.")}
