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
    """The `actor-critic` learns the search's distribution. For Go alone, `value` ranks moves by the
    position after each, and `attention` by a transformer over those, trained by policy gradient."""
    channels: int = Field(32, ge=4, le=1024)
    """The network's convolutions have this many channels."""
    blocks: int = Field(3, ge=1, le=80)
    """The network has this many residual blocks."""
    liberties: bool = False
    """In Go, set this to show the network which chains have two and three liberties."""


class Search(Settings):
    kind: SearchKind = "gumbel"
    """Moves are chosen by `gumbel` search, by `puct` search with Dirichlet noise in self-play, by a
    `lookahead` of one move, or by the `raw` policy."""
    simulations: int = Field(32, ge=1, le=10_000)
    """A tree search runs this many simulations for each move."""
    considered: int = Field(16, ge=2)
    """Gumbel search samples this many moves at the root."""
    least_spread: float = Field(0.0, ge=0, le=2)
    """Gumbel search magnifies the differences between the values of moves. It treats those values
    as if they spanned at least this much."""
    score_weight: Share = 0.0
    """In Go, this share of a position's value in tree search comes from the predicted lead in
    points, and the rest from the chance of winning."""
    prune: bool = False
    """In Go, set this so that a player never fills its own eye, or passes first while the board is
    under 40% full."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Search runs the network in this type. With `auto` it is `float32` on a CPU and `bfloat16` on
    accelerators."""


class SelfPlayData(schema.Data):
    share: Share = 0.5
    """This share of each batch comes from game records, once there are self-play games too."""


class SelfPlayCollect(CollectEpisodes):
    episodes: NonNegativeInt = 256
    """Each generation plays this many games, over all shards. With 0, the line learns from records
    alone."""
    player: Literal["challenger", "champion"] = "challenger"
    parallel_games: PositiveInt = 128
    """Each device plays this many games side by side."""
    temperature: NonNegativeFloat = 1.0
    """The higher this is, the more randomly self-play chooses a move. With 0 it always plays the
    best that was found."""
    opening_moves: NonNegativeInt = 2
    """Each game starts with up to this many random moves, which are not trained on."""
    full_search: Annotated[float, Field(gt=0, le=1)] = 1.0
    """This share of the moves are searched in full and trained on. The others get a quick
    search."""
    quick_simulations: PositiveInt = 4
    """A quick search runs this many simulations."""
    quick_generations: NonNegativeInt = 0
    """In this many of the line's first generations, the quick search stands in for the full one."""
    decided_at: Annotated[float, Field(gt=0, le=1)] | None = None
    """Once three searches in a row reach this value, the raw policy finishes the game."""
    play_out: Share = 0.2
    """This share of the games are searched to the end in spite of `decided_at`."""


class SelfPlayTrain(TrainOnReplay):
    window_share: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The replay holds at most this share of the line's generations, so it grows with the line."""
    cache_megabytes: PositiveInt = 96
    """The positions that were read last are cached in this many megabytes."""
    balance_outcomes: bool = False
    """Set this to draw as many positions from games that the first player won as from the
    others."""
    value_lambda: Share = 1.0
    """If this is below 1, the values of the following searches are mixed into the value target, as
    in TD(λ)."""
    value_weight: NonNegativeFloat = 1.0
    """The error of the predicted value has this weight in the loss."""
    ownership_weight: NonNegativeFloat = 1.0
    """The error of the predicted ownership has this weight in the loss."""
    average: NonNegativeInt = 0
    """The agent plays with its weights averaged over about this many updates. With 0 they are not
    averaged."""


class SelfPlayEvaluate(evaluation.Evaluate):
    referee = "match"
    players = GoSettings.opponents

    opponents: list[str] = ["random", "greedy"]
    """Each challenger also meets these fixed opponents. `random` plays any legal move, and `greedy`
    looks one move ahead. Go also has `smart-greedy`, which counts liberties, and
    [`gtp:COMMAND`](playing.md#outside-engines)."""
    temperature: NonNegativeFloat = 0.25
    """Outside self-play, this replaces `collect.temperature`."""
    opening_moves: NonNegativeInt = 2
    """Both games of a pair start with this many random moves."""
    engine_seconds: PositiveFloat = 60
    """A `gtp:` opponent may take this many seconds over one command."""
    search: SearchKind | None = None
    """Outside self-play, this replaces `search.kind`."""
    simulations: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """Outside self-play, this replaces `search.simulations`."""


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
