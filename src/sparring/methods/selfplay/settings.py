"""The settings of self-play. This module does not import JAX."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from sparring.games.settings import GameSection, GoSettings
from sparring.recipe import schema
from sparring.recipe.base import SettingError, Settings, Share
from sparring.recipe.sections import evaluation
from sparring.recipe.sections.collecting import CollectEpisodes
from sparring.recipe.sections.training import TrainOnReplay

SearchKind = Literal["gumbel", "puct", "lookahead", "raw"]


class SelfPlayModel(Settings):
    learner: Literal["actor-critic", "value", "attention"] = "actor-critic"
    """`actor-critic` learns the search's distribution. For Go alone, `value` ranks moves by the
    position after each, and `attention` by a transformer over those, trained by policy gradient."""
    channels: int = Field(32, ge=4, le=1024)
    """The width of the residual trunk."""
    blocks: int = Field(3, ge=1, le=80)
    """The number of its blocks."""
    liberties: bool = False
    """In Go, the network also sees the chains that have two and three liberties."""


class Search(Settings):
    kind: SearchKind = "gumbel"
    """`gumbel`; `puct`, with Dirichlet noise in self-play; `lookahead`, one move ahead; or the
    `raw` policy."""
    simulations: int = Field(32, ge=1, le=10_000)
    """The simulations of tree search for each move."""
    considered: int = Field(16, ge=2)
    """Moves that Gumbel search samples at the root."""
    least_spread: float = Field(0.0, ge=0, le=2)
    """Gumbel search magnifies the differences between the values of moves. It treats those values
    as if they spanned at least this much."""
    score_weight: Share = 0.0
    """In Go, the share of a position's value in tree search that comes from the predicted lead in
    points, rather than from the chance of winning."""
    prune: bool = False
    """In Go, a player never fills its own eye, and does not pass first while the board is under 40%
    full."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """`auto` is `float32` on a CPU and `bfloat16` on accelerators."""


class SelfPlayData(schema.Data):
    share: Share = 0.5
    """The part of each batch that comes from records, once there are self-play games too."""


class SelfPlayCollect(CollectEpisodes):
    episodes: NonNegativeInt = 256
    """A generation's games, over all shards. With 0, the line learns from records alone."""
    player: Literal["challenger", "champion"] = "challenger"
    parallel_games: PositiveInt = 128
    """The games that each device plays at once."""
    temperature: NonNegativeFloat = 1.0
    """How much chance goes into the choice of a move. With 0 it is always the best that was
    found."""
    opening_moves: NonNegativeInt = 2
    """Each game starts with up to this many random moves, which are not trained on."""
    full_search: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of moves that are searched in full and trained on; the rest get a quick search."""
    quick_simulations: PositiveInt = 4
    """The simulations of a quick search."""
    quick_generations: NonNegativeInt = 0
    """For this many of the line's first generations, a full search is only as long as a quick
    one."""
    decided_at: Annotated[float, Field(gt=0, le=1)] | None = None
    """Once three searches in a row reach this value, the raw policy finishes the game."""
    play_out: Share = 0.2
    """The share of games that are searched to the end despite `decided_at`."""


class SelfPlayTrain(TrainOnReplay):
    window_share: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The window grows: it holds at most this share of the line's generations."""
    cache_megabytes: PositiveInt = 96
    """The memory for positions of the files of games that were read last."""
    balance_outcomes: bool = False
    """Draws as many positions from games that the first player won as from the rest."""
    value_lambda: Share = 1.0
    """Below 1, the value target mixes the following searches' values in, as TD(λ) does."""
    value_weight: NonNegativeFloat = 1.0
    """The weight of the loss on who wins."""
    ownership_weight: NonNegativeFloat = 1.0
    """The weight of the loss on who will own each point."""
    average: NonNegativeInt = 0
    """A checkpoint plays with its weights averaged over about this many updates. With 0 it has the
    last ones."""


class SelfPlayEvaluate(evaluation.Evaluate):
    referee = "match"
    players = GoSettings.opponents

    opponents: list[str] = ["random", "greedy"]
    """`greedy` looks one move ahead. Go also has `smart-greedy`, which counts liberties, and
    [`gtp:COMMAND`](playing.md#outside-engines)."""
    temperature: NonNegativeFloat = 0.25
    """Replaces `collect.temperature` outside self-play."""
    opening_moves: NonNegativeInt = 2
    """Random moves that both games of a pair start with."""
    engine_seconds: PositiveFloat = 60
    """How long a `gtp:` opponent may take over one command."""
    search: SearchKind | None = None
    """Replaces `search.kind` outside self-play."""
    simulations: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """Replaces `search.simulations` outside self-play."""


class SelfPlayRecipe(schema.Recipe):
    implementation: ClassVar[str] = "sparring.methods.selfplay.method:SelfPlay"
    reader: ClassVar[str] = "sparring.games.go.sgf.reader:SgfReader"
    may_grow = ("model.channels", "model.blocks", "model.liberties")

    cpu_devices: PositiveInt | Literal["auto"] = "auto"
    env: GameSection = GoSettings()
    model: SelfPlayModel = SelfPlayModel()
    search: Search = Search()
    data: SelfPlayData = SelfPlayData()
    collect: SelfPlayCollect = SelfPlayCollect()
    train: SelfPlayTrain = SelfPlayTrain()
    evaluate: SelfPlayEvaluate = SelfPlayEvaluate()

    @model_validator(mode="after")
    def _can_learn(self) -> Self:
        if not self.collect.episodes and not self.data.sources:
            raise SettingError(
                "collect.episodes", "with 0 there is nothing to learn from; add data.sources"
            )
        if self.search.score_weight and not self.train.ownership_weight:
            raise SettingError(
                "search.score_weight", "it needs ownership; raise train.ownership_weight above 0"
            )
        imitates = self.model.learner == "actor-critic" and self.search.kind == "raw"
        if imitates and self.collect.episodes:
            raise SettingError(
                "search.kind",
                "the actor-critic learner cannot improve by imitating its own raw policy; collect "
                "with gumbel, puct or lookahead, and set evaluate.search to raw",
            )
        return self

    @model_validator(mode="after")
    def _fits_the_game(self) -> Self:
        for index, name in enumerate(self.evaluate.opponents):
            if why := self.env.why_no_opponent(name):
                raise SettingError(f"evaluate.opponents.{index}", why)
        if isinstance(self.env, GoSettings):
            for key, section in (("collect", self.collect), ("evaluate", self.evaluate)):
                if section.opening_moves > (most := self.env.size**2 // 2):
                    raise SettingError(f"{key}.opening_moves", f"use at most {most} on this board")
            return self
        for key, is_set in (
            ("data.sources", self.data.sources),
            ("model.liberties", self.model.liberties),
            ("search.score_weight", self.search.score_weight),
            ("search.prune", self.search.prune),
            ("model.learner", self.model.learner != "actor-critic"),
        ):
            if is_set:
                raise SettingError(key, f"this is for Go, not for {self.env.name}. Remove it")
        return self

    def try_out(self) -> list[str]:
        self.env.try_out()
        return []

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
        return super().checkpoint_shape() | model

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
