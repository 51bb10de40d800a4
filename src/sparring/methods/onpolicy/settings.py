"""The settings that all on-policy methods share."""

from typing import Any, Literal, Self

from pydantic import PositiveInt, model_validator

from sparring.envs.settings import Env
from sparring.recipe.base import SettingError
from sparring.recipe.schema import Recipe
from sparring.recipe.sections.collecting import CollectEpisodes
from sparring.recipe.sections.evaluation import Evaluate, RefereeKind
from sparring.recipe.sections.metrics import STEP_FIELDS


class RecordEpisodes(CollectEpisodes):
    """Episodes are recorded as RLDS. Training does not read them."""

    actions: Literal["greedy", "sampled"] = "sampled"
    """How the agent acts in them."""


class EvaluateEpisodes(Evaluate):
    referee = "episode"
    record_fields = STEP_FIELDS

    actions: Literal["greedy", "sampled", "both"] = "sampled"
    """How the agent acts when it is judged, played or exported. With `both` it is greedy, and the
    sampled policy is scored too, as `sampled_return` and so on."""
    max_steps: PositiveInt = 10_000
    """Where an episode outside training is cut off, if its environment has not ended it."""

    def check_in_recipe(self, referee: RefereeKind, scores: list[str]) -> None:
        """`check`, with the sampled policy's scores added, and keys named from the recipe's top."""
        if referee == "episode" and self.actions == "both":
            scores = [*scores, *(f"sampled_{name}" for name in scores)]
        try:
            self.check(referee, scores)
        except SettingError as error:
            raise SettingError(f"evaluate.{error.key}", str(error)) from error


class OnPolicyRecipe(Recipe):
    """`train.batch_size` is the number of environments, and an update is one rollout."""

    env: Env
    collect: RecordEpisodes = RecordEpisodes()
    evaluate: EvaluateEpisodes = EvaluateEpisodes()

    @model_validator(mode="after")
    def _gate_names_a_score(self) -> Self:
        self.evaluate.check_in_recipe("episode", ["return", "length", "success"])
        return self

    @property
    def collects(self) -> bool:
        return self.collect.episodes > 0

    def checkpoint_shape(self) -> dict[str, Any]:
        return super().checkpoint_shape() | self.env.checkpoint_shape()

    def smoke_overrides(self) -> dict[str, Any]:
        return super().smoke_overrides() | {
            "train.batch_size": min(self.env.most_copies, 8),
            "collect.episodes": min(self.collect.episodes, 2),
            "evaluate.max_steps": min(self.evaluate.max_steps, 100),
        }
