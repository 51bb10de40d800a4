"""The settings of Go by self-play. This module does not import JAX."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from sparring.recipe import schema
from sparring.recipe.base import SettingError, Settings, Share
from sparring.recipe.migrations import formerly
from sparring.recipe.sections import evaluation
from sparring.recipe.sections.collecting import CollectEpisodes
from sparring.recipe.sections.training import TrainOnReplay

SearchKind = Literal["gumbel", "puct", "lookahead", "raw"]
BUILT_IN_PLAYERS = ("random", "greedy", "smart-greedy")


class Env(Settings):
    size: int = Field(9, ge=5, le=19)
    komi: float = Field(7.5, ge=-361, le=361)
    reward: Literal["win", "area"] = "win"
    """With `area`, half of the value target is the margin as a share of the board."""


class SelfPlayModel(Settings):
    learner: Literal["actor-critic", "value", "attention"] = "actor-critic"
    channels: int = Field(32, ge=4, le=1024)
    blocks: int = Field(3, ge=1, le=80)


class Search(Settings):
    kind: SearchKind = "gumbel"
    simulations: int = Field(32, ge=1, le=10_000)
    considered: int = Field(16, ge=2)
    """Moves that Gumbel search samples at the root."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """What the network computes in when it plays; `auto` is bfloat16 on accelerators."""


class SelfPlayData(schema.Data):
    share: Share = 0.5
    """The part of each batch that comes from records, once there are self-play games too."""


class SelfPlayCollect(CollectEpisodes):
    episodes: NonNegativeInt = formerly("games", 256)
    """Games per generation, over all shards. With 0, the line learns from records alone."""
    player: Literal["challenger", "champion"] = "challenger"
    parallel_games: PositiveInt = 128
    """Per device."""
    temperature: NonNegativeFloat = 1.0
    opening_moves: NonNegativeInt = 2
    """Each game starts with up to this many random moves, which are not trained on."""
    full_search: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of moves that are searched in full and trained on; the rest get a quick search."""
    quick_simulations: PositiveInt = 4


class SelfPlayTrain(TrainOnReplay):
    balance_outcomes: bool = False
    """Draw as many positions from games that Black won as from the rest."""
    value_weight: NonNegativeFloat = 1.0
    ownership_weight: NonNegativeFloat = 1.0


class SelfPlayEvaluate(evaluation.Evaluate):
    referee = "match"
    players = (*BUILT_IN_PLAYERS, evaluation.ENGINE_PREFIX)

    opponents: list[str] = ["random", "greedy"]
    temperature: NonNegativeFloat = 0.25
    opening_moves: NonNegativeInt = 2
    """Random moves that both games of a pair start with."""
    engine_seconds: PositiveFloat = 60
    """How long a `gtp:` opponent may take over one command."""
    search: SearchKind | None = None
    simulations: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """These two replace `search.kind` and `search.simulations` outside self-play."""


class SelfPlayRecipe(schema.Recipe):
    implementation: ClassVar[str] = "sparring.methods.selfplay.method:SelfPlay"
    reader: ClassVar[str] = "sparring.methods.selfplay.reader:SgfReader"

    cpu_devices: PositiveInt | Literal["auto"] = "auto"
    env: Env = Env()
    model: SelfPlayModel = formerly("network", SelfPlayModel())
    search: Search = Search()
    data: SelfPlayData = SelfPlayData()
    collect: SelfPlayCollect = SelfPlayCollect()
    train: SelfPlayTrain = SelfPlayTrain()
    evaluate: SelfPlayEvaluate = SelfPlayEvaluate()

    @model_validator(mode="after")
    def _can_learn(self) -> Self:
        collect, points = self.collect, self.env.size**2
        if not collect.episodes and not self.data.sources:
            raise SettingError(
                "collect.episodes", "with 0 there is nothing to learn from; add data.sources"
            )
        if abs(self.env.komi) > points:
            raise SettingError(
                "env.komi", f"it must be between -{points} and {points} on this board"
            )
        for key, moves in (
            ("collect", collect.opening_moves),
            ("evaluate", self.evaluate.opening_moves),
        ):
            if moves > points // 2:
                raise SettingError(
                    f"{key}.opening_moves", f"use at most {points // 2} on this board"
                )
        if self.model.learner == "actor-critic" and self.search.kind == "raw" and collect.episodes:
            raise SettingError(
                "search.kind",
                "the actor-critic learner cannot improve by imitating its own raw policy; collect "
                "with gumbel, puct or lookahead, and set evaluate.search to raw",
            )
        return self

    @property
    def collects(self) -> bool:
        return self.collect.episodes > 0

    @property
    def replay_window(self) -> int:
        return self.train.window

    def match_search(self) -> Search:
        """How a checkpoint plays outside self-play."""
        changes = {"kind": self.evaluate.search, "simulations": self.evaluate.simulations}
        return self.search.model_copy(update={k: v for k, v in changes.items() if v is not None})

    def checkpoint_shape(self) -> dict[str, Any]:
        model = {f"model.{key}": value for key, value in self.model.model_dump().items()}
        return super().checkpoint_shape() | model | {"env.size": self.env.size}

    def smoke_overrides(self) -> dict[str, Any]:
        return super().smoke_overrides() | {
            "model.channels": 8,
            "model.blocks": 1,
            "search.simulations": 2,
            "collect.episodes": min(self.collect.episodes, 4),
            "collect.parallel_games": 2,
            "collect.full_search": 1.0,
            "train.batch_size": 16,
            "evaluate.simulations": None,
            "evaluate.opponents": ["random"],
            "evaluate.floors": [],
        }
