"""The settings that all on-policy methods share."""

from typing import Any, ClassVar, Literal, Self

from pydantic import PositiveInt, ValidationError, model_validator

from sparring.envs.settings import Env, EnvSettings
from sparring.methods.onpolicy.simulator import Demand, Simulator, fit_copies
from sparring.recipe.base import SettingError
from sparring.recipe.code import find_rule
from sparring.recipe.schema import Recipe
from sparring.recipe.sections.collecting import CollectEpisodes
from sparring.recipe.sections.evaluation import Evaluate
from sparring.recipe.sections.info_scores import split_score
from sparring.recipe.sections.judging import EPISODES, Judging
from sparring.recipe.sections.metrics import STEP_FIELDS

_SCORES = ("return", "length", "success")


class RecordEpisodes(CollectEpisodes):
    """Episodes are recorded as RLDS. Training does not read them."""

    actions: Literal["greedy", "sampled"] = "sampled"
    """In recorded episodes, the agent's actions are `sampled` from its policy, or are the `greedy`
    ones."""


class EvaluateEpisodes(Evaluate):
    referee = "episode"
    record_fields = STEP_FIELDS

    actions: Literal["greedy", "sampled", "both"] = "sampled"
    """When it is judged, played or exported, the agent takes its likeliest action if this is
    `greedy`, and draws one if it is `sampled`. With `both` it is greedy, and the sampled policy is
    scored too, as `sampled_return` and so on."""
    max_steps: PositiveInt | None = None
    """An episode that is scored, shown or recorded is cut off after this many steps. By default
    episodes are whole."""
    env: dict[str, Any] = {}
    """These keys of `env` have other values in evaluation, such as `options` for a held-out
    variant."""
    info: list[str] = []
    """These [scores from `info`](promotion.md#scores-from-info) are reported too, although no gate
    or floor names them."""

    @property
    def info_scores(self) -> list[str]:
        named = [self.gate.score, *(floor.score for floor in self.floors), *self.info]
        sampled = "sampled_" * (self.actions == "both")
        plain = (name.removeprefix(sampled) for name in named if name)
        return [name for name in dict.fromkeys(plain) if name not in _SCORES]

    @property
    def info_keys(self) -> set[str]:
        return {split_score(name)[1] for name in self.info_scores}

    def held_out(self, env: EnvSettings) -> EnvSettings:
        """`env` with this section's changes. `options` are merged key by key."""
        if not self.env:
            return env
        if self.env.get("name", env.name) != env.name:
            raise SettingError("evaluate.env.name", f"it must stay {env.name}")
        values = env.model_dump()
        for key, value in self.env.items():
            both = isinstance(value, dict) and isinstance(values.get(key), dict)
            values[key] = values[key] | value if both else value
        if "vectorized" in values:
            values["vectorized"] = False  # Training's matter, and at odds with wrappers.
        try:
            return type(env).model_validate(values)
        except ValidationError as invalid:
            fault = invalid.errors()[0]
            problem = fault["msg"].lower()
            if fault["type"] == "extra_forbidden":
                problem = f"env has no such key. It has: {', '.join(type(env).model_fields)}"
            key = ".".join(["evaluate.env", *map(str, fault["loc"][:1])])
            raise SettingError(key, problem) from None

    def check_in_recipe(
        self, judging: Judging, scores: list[str], env: EnvSettings | None = None
    ) -> None:
        """`check`, with all scores that `env` may add, and keys named from the recipe's top."""
        if env is None and self.env:
            raise SettingError("evaluate.env", "the recipe has no env to change")
        if env and self.held_out(env).reports_info:
            scores = [*scores, *self.info_scores]
        elif self.info:
            raise SettingError("evaluate.info", "this environment reports no info. Remove it")
        if judging.plays_episodes and self.actions == "both":
            scores = [*scores, *(f"sampled_{name}" for name in scores)]
        try:
            self.check(judging, scores)
        except SettingError as error:
            raise SettingError(f"evaluate.{error.key}", str(error)) from error

    def try_out(self, env: EnvSettings) -> list[str]:
        return env.try_out(self.held_out(env) if self.env else None, self.info_keys)


class OnPolicyRecipe(Recipe):
    """The recipe of a method whose one agent acts in an `env`, and learns from its new rollouts.

    `train.batch_size` is the number of environments, and an update is one rollout.
    """

    no_baseline: ClassVar[str | None] = None
    no_production: ClassVar[str | None] = None

    spaces_version: Literal[1, 2] = 2
    """This is the version of the rules by which observations, masks and actions reach the network.
    A line keeps the one that it began with."""
    env: Env
    """The agent acts in this [environment](reference/keys.md#environments)."""
    simulator: Simulator = Simulator()
    """This section caps what a run may ask of a slow or licensed simulator."""
    collect: RecordEpisodes = RecordEpisodes()
    evaluate: EvaluateEpisodes = EvaluateEpisodes()

    @model_validator(mode="after")
    def _gate_names_a_score(self) -> Self:
        self.evaluate.check_in_recipe(EPISODES, list(_SCORES), self.env)
        return self

    @model_validator(mode="after")
    def _keeps_to_the_copies(self) -> Self:
        fit_copies(self)
        return self

    @property
    def simulator_caps(self) -> Simulator:
        """`simulator`, unless a plug-in has a setting of its own under that name."""
        return self.simulator if isinstance(self.simulator, Simulator) else Simulator()

    @property
    def acts(self) -> bool:
        """Whether training takes steps of its own."""
        return True

    @property
    def rollout_steps(self) -> int | None:
        """The steps of each environment in one update, unless only the method's code can tell."""
        return None

    @property
    def simulator_steps(self) -> int | None:
        return self.simulator_caps.max_steps

    def simulator_demand(self) -> list[str]:
        return Demand(self).told() if self.env.on_host and self.env.simulates else []

    def env_defaults(self) -> dict[str, Any]:
        """What the method makes of the keys of `env` that are left null."""
        return {}

    def continuing(self, earlier: Recipe) -> Self:
        kept = getattr(earlier, "spaces_version", self.spaces_version)
        return super().continuing(earlier).model_copy(update={"spaces_version": kept})

    def environment(self, testing: bool) -> EnvSettings:
        """The `env` section with its defaults filled in, and if `testing` with `evaluate.env`
        too."""
        env = self.env.with_defaults(**self.env_defaults())
        if self.spaces_version > 1:
            env = env.with_defaults(action_mask="auto", stacked_frames=True, grids="auto")
        return self.evaluate.held_out(env) if testing else env

    def try_out(self) -> list[str]:
        if self.baseline_rule:
            find_rule(self.baseline_rule)
        caveats = self.evaluate.try_out(self.environment(testing=False))
        return caveats + Demand(self).require_fit()

    @property
    def collects(self) -> bool:
        return self.collect.episodes > 0

    def smoke_overrides(self) -> dict[str, Any]:
        return super().smoke_overrides() | {
            "train.batch_size": min(self.env.most_copies, self.simulator_caps.max_copies or 8, 8),
            "collect.episodes": min(self.collect.episodes, 2),
            "evaluate.max_steps": min(self.evaluate.max_steps or 100, 100),
        }
