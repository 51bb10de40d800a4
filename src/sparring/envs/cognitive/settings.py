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
    """A uniform stimulus has this many dimensions."""
    embeddings: str | None = None
    """This `.npy` file holds the stimuli, as numbers [classes, drawings, dimensions]. Every step
    must be able to open it at this path."""
    drawings: Literal["fixed", "sampled"] = "fixed"
    """With `fixed`, a class always shows its first drawing. With `sampled` it shows any, but the
    last drawing (in matching, the last two) is shown only in tests."""
    test_stimuli: Literal["shared", "own"] = "shared"
    """Evaluation uses training's stimuli if this is `shared`, and draws others if it is `own`."""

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
    """An episode shows this many pairs of stimuli."""
    hops: PositiveInt = 2
    """The question is asked this many times."""

    @property
    def episode_steps(self) -> int:
        return self.pairs + self.hops

    def build(self, seed: Seed, testing: bool) -> "Environment":
        from sparring.envs.cognitive.pairs import PairAssociation

        return PairAssociation(self._stimuli(seed, testing), self.pairs, self.hops)


class MatchToSampleSettings(TaskSettings):
    shape_keys = ("samples",)

    samples: int = Field(5, ge=2)
    """Samples and probes are drawn from this many stimuli."""
    delay: NonNegativeInt = 8
    """This many steps of noise come between the sample and the probe."""
    random_delay: bool = False
    """Set this to draw each training episode's delay from 0 to `delay`."""
    first_rule: Share = 1.0
    """This share of the episodes have the rule (1, 0), under which a match asks for action 1."""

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
    """The maze has this many pairs of arms."""
    trials: PositiveInt = 40
    """An episode has this many trials."""
    order: Literal["uniform", "cyclic"] = "uniform"
    """Pairs come at random if this is `uniform`, and in turn if it is `cyclic`."""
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
