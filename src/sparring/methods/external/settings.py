"""The recipe of `method: external`."""

from typing import Any, ClassVar

from pydantic import PositiveFloat

from sparring.envs.unsimulated.settings import Space
from sparring.recipe.base import Settings
from sparring.recipe.schema import Recipe
from sparring.recipe.sections.production import Production
from sparring.recipe.sections.rules import Transforms
from sparring.recipe.sections.scorer import Command, Scored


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


class EvaluateByCommand(Scored):
    referee = "episode"

    command: Command


class ExternalProduction(Production):
    action: Space
    """The [space](logs.md#without-a-simulator) of the output `action` of `policy.onnx`."""


class ExternalRecipe(Recipe):
    implementation = "sparring.methods.external.method:External"
    reader = "sparring.methods.external.reader:FileReader"
    runs_in_process = False
    no_production = None
    if_diverged = "Mend train.command or its params"

    train: TrainByCommand  # type: ignore[assignment]
    evaluate: EvaluateByCommand
    production: ExternalProduction | None = None
    params: dict[str, Any] = {}
    """Your own settings of the agent and its training. They are stored, so keep secrets out."""

    def try_out(self) -> list[str]:
        if self.production:
            from sparring.acting.exploration import Exploration, declared_parts

            Exploration(declared_parts(self.production.action.built()), self.production)
        return super().try_out()

    def world_settings(self) -> dict[str, Any]:
        """A recipe that has `evaluate.params` has said that its `params` are the agent's."""
        world = super().world_settings()
        return {key: world[key] for key in world if key != "params" or not self.evaluate.params}

    def checkpoint_shape(self) -> dict[str, Any]:
        return {"method": self.method}

    def smoke_overrides(self) -> dict[str, Any]:
        shared = super().smoke_overrides().items()
        return {key: value for key, value in shared if not key.startswith("train.")}
