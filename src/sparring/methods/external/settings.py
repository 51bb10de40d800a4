"""The recipe of `method: external`."""

from importlib.util import find_spec
from typing import Any, ClassVar, Self

from pydantic import PositiveFloat, model_validator

from sparring.common.errors import MissingExtraError
from sparring.data.tables.settings import Columns
from sparring.envs.unsimulated.settings import Space
from sparring.recipe.base import SettingError, Settings
from sparring.recipe.schema import Recipe
from sparring.recipe.sections.judging import LOGGED, Judging
from sparring.recipe.sections.production import Production
from sparring.recipe.sections.rules import Transforms
from sparring.recipe.sections.scorer import Command, Scored

_NO_JUDGE = (
    "name a scorer here. To have policy.onnx judged off-policy instead, name logs in evaluate.data "
    "and their evaluate.columns with `probability`, or add a `production` section"
)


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
    devices: ClassVar[None] = None
    fit_devices: ClassVar[bool] = True
    transforms: ClassVar[Transforms] = Transforms()

    command: Command
    """This command trains, and writes a checkpoint."""
    timeout_seconds: PositiveFloat | None = None
    """One call of the command may take this many seconds."""


class EvaluateByCommand(Scored):
    referee = "episode"

    columns: Columns | None = None
    """Without a scorer, this section says what the columns of the
    [logs in `data`](judging.md#another-programs-policy) mean."""
    action: Space | None = None
    """Without a scorer, the model's actions lie in this [space](logs.md#without-a-simulator),
    unless `production.action` gives it."""

    @property
    def judging(self) -> Judging | None:
        return super().judging if self.command else LOGGED

    @model_validator(mode="after")
    def _has_a_scorer(self) -> Self:
        for key in ("columns", "action") if self.command else ("params", "timeout_seconds"):
            if getattr(self, key):
                whose = "the off-policy gate, which judges where there is no" * bool(self.command)
                raise SettingError(key, f"it is only for {whose or 'a'} scorer in evaluate.command")
        if self.command:
            return self
        if self.data and not (self.columns and self.columns.probability):
            raise SettingError("command", _NO_JUDGE)
        if self.columns and not self.data:
            raise SettingError("data", "name the held-out logs that have these columns")
        if self.columns and self.columns.next_observation:
            raise SettingError("columns.next_observation", "the gate needs `episode` in its place")
        return self


class ExternalProduction(Production):
    action: Space
    """The output `action` of `policy.onnx` lies in this [space](logs.md#without-a-simulator)."""


class ExternalRecipe(Recipe):
    implementation = "sparring.methods.external.method:External"
    reader = "sparring.methods.external.reader:FileReader"
    runs_in_process = False
    no_production = None
    if_diverged = "Mend train.command or its params"

    train: TrainByCommand  # type: ignore[assignment]
    evaluate: EvaluateByCommand = EvaluateByCommand()
    production: ExternalProduction | None = None
    params: dict[str, Any] = {}
    """Your commands get these settings of the agent and its training. They are stored, so keep
    secrets out."""

    @property
    def served(self) -> ExternalProduction | None:
        """How `policy.onnx` acts behind a server, if its actions are declared."""
        if self.production or not self.evaluate.action:
            return self.production
        return ExternalProduction(explore=0, action=self.evaluate.action)

    @property
    def holds_out_rows(self) -> bool:
        return not (self.evaluate.command or self.evaluate.data)

    @model_validator(mode="after")
    def _can_be_judged(self) -> Self:
        evaluate = self.evaluate
        if evaluate.command:
            return self
        if not (evaluate.data or self.production) or self.sweep:
            problem = "a sweep's trials need a scorer. Name one" if self.sweep else _NO_JUDGE
            raise SettingError("evaluate.command", problem)
        if bool(evaluate.action) == bool(self.production):
            problem = "give the actions' space either here or in `production`, as in {discrete: 3}"
            raise SettingError("evaluate.action", problem)
        try:
            evaluate.check(LOGGED, ["return"])
        except SettingError as error:
            raise SettingError(f"evaluate.{error.key}", str(error)) from error
        return self

    def require_packages(self, *names: str) -> None:
        """The small image of `images/external.txt` lacks what reads logs and runs a model."""
        if missing := [name for name in names if not find_spec(name)]:
            raise MissingExtraError(
                f"`production` and the off-policy gate need {', '.join(missing)}. In Sparring's "
                "checkout, or in the build of cluster.image, run: "
                "pip install -r images/external-logs.txt"
            )

    def try_out(self) -> list[str]:
        if self.served:
            self.require_packages("gymnasium", "safetensors")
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
