"""The settings of the three memory tasks."""

from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from sparring.common.seeds import Seed
from sparring.envs.settings import EnvSettings
from sparring.recipe.base import SettingError, Share

if TYPE_CHECKING:
    from sparring.envs.base import Environment
    from sparring.envs.cognitive.stimuli import Stimuli


class TaskSettings(EnvSettings):
    score = "success"

    stimuli: Literal["uniform", "one-hot", "embeddings"] = "uniform"
    """Stimuli are `uniform` in [−1, 1], `one-hot`, or `embeddings` from a file. They follow from
    the recipe's seed, and stay fixed along a line."""
    size: PositiveInt = 20
    """The dimensions of a uniform stimulus."""
    embeddings: str | None = None
    """A `.npy` file of numbers [classes, drawings, dimensions], which every step must be able to
    open at this path."""
    drawings: Literal["fixed", "sampled"] = "fixed"
    """`fixed` always shows a class's first drawing. With `sampled`, the last drawing (in matching,
    the last two) is shown only in tests."""
    test_stimuli: Literal["shared", "own"] = "shared"
    """Tests have the stimuli of training (`shared`), or draw their `own`."""

    @model_validator(mode="after")
    def _stimuli_have_a_source(self) -> Self:
        if self.stimuli == "embeddings":
            if self.embeddings is None:
                raise SettingError(
                    "embeddings", "name a .npy file of numbers [classes, drawings, dimensions]"
                )
        elif self.embeddings is not None:
            raise SettingError("embeddings", "it is read only with env.stimuli=embeddings")
        elif self.drawings == "sampled":
            raise SettingError(
                "drawings", f"a {self.stimuli} stimulus has one drawing. Use env.stimuli=embeddings"
            )
        return self

    @property
    def episode_steps(self) -> int:
        """Of the longest episode."""
        raise NotImplementedError

    def _stimuli(self, seed: Seed, testing: bool) -> "Stimuli":
        from sparring.envs.cognitive.stimuli import Stimuli

        sampled, own = self.drawings == "sampled", self.test_stimuli == "own"
        return Stimuli(self.stimuli, self.size, self.embeddings, sampled, own, seed, testing)

    def checkpoint_shape(self) -> dict[str, Any]:
        size = {"env.size": self.size} if self.stimuli == "uniform" else {}
        return super().checkpoint_shape() | {"env.stimuli": self.stimuli} | size


class PairAssociationSettings(TaskSettings):
    shape_keys = ("pairs",)

    pairs: int = Field(5, ge=2)
    """The pairs that an episode shows."""
    hops: PositiveInt = 2
    """How many times the question is asked."""

    @property
    def episode_steps(self) -> int:
        return self.pairs + self.hops

    def build(self, seed: Seed, testing: bool) -> "Environment":
        from sparring.envs.cognitive.pairs import PairAssociation

        return PairAssociation(self._stimuli(seed, testing), self.pairs, self.hops)


class MatchToSampleSettings(TaskSettings):
    shape_keys = ("samples",)

    samples: int = Field(5, ge=2)
    """The number of different samples."""
    delay: NonNegativeInt = 8
    """Steps of noise between sample and probe."""
    random_delay: bool = False
    """In training alone, each episode draws its delay from 0 to `delay`."""
    first_rule: Share = 1.0
    """How often the rule is (1, 0), under which a match asks for action 1."""

    @property
    def episode_steps(self) -> int:
        return self.delay + 2

    def build(self, seed: Seed, testing: bool) -> "Environment":
        from sparring.envs.cognitive.matching import MatchToSample

        delays = 0 if self.random_delay and not testing else self.delay, self.delay
        return MatchToSample(self._stimuli(seed, testing), self.samples, delays, self.first_rule)


class RadialMazeSettings(TaskSettings):
    shape_keys = ("pairs",)

    pairs: PositiveInt = 4
    """Pairs of arms."""
    trials: PositiveInt = 40
    """The trials of an episode."""
    order: Literal["uniform", "cyclic"] = "uniform"
    """Pairs come at random (`uniform`), or in turn (`cyclic`)."""
    bait: Literal["stay", "switch-on-visit", "switch-on-reward"] = "stay"
    """The bait may `stay`, or change sides after each visit (`switch-on-visit`) or when it is found
    (`switch-on-reward`)."""

    @property
    def episode_steps(self) -> int:
        return 2 * self.trials

    def build(self, seed: Seed, testing: bool) -> "Environment":
        from sparring.envs.cognitive.radial import RadialMaze

        stimuli = self._stimuli(seed, testing)
        return RadialMaze(stimuli, self.pairs, self.trials, self.order, self.bait)
