"""Self-play: a checkpoint against itself, with a new game on each board as soon as one ends."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from sparring.common.seeds import Seed
from sparring.experience.chunks import ChunkWriter
from sparring.games.chunks import GameChunk, GameEncoder
from sparring.games.record import BLACK, Record
from sparring.games.rules import Rules
from sparring.learner.devices import local_mesh
from sparring.learner.state import Tree
from sparring.learner.stopwatch import Stopwatch
from sparring.methods.base import Shard
from sparring.methods.selfplay import batched_play
from sparring.methods.selfplay.players import network_player
from sparring.methods.selfplay.positions import preparer
from sparring.methods.selfplay.settings import SelfPlayRecipe
from sparring.networks.cpu.groups import idle_boards_are_free
from sparring.recipe.batch_checks import core_count

_AGREEING = 3
"""So many searches in a row must name the same winner before a game counts as decided."""
_FINISHING_TEMPERATURE = 0.3
_MOST_WRITERS = 8


@dataclass
class _Game(batched_play.GameSoFar):
    decided_at: float = math.inf
    search: list[np.ndarray] = field(default_factory=list)
    weights: list[bool] = field(default_factory=list)
    values: list[float] = field(default_factory=list)
    decided: bool = False

    def learn(self, search: np.ndarray, value: float, full: bool) -> None:
        """What the last move teaches."""
        searched = len(self.moves) > len(self.script) and not self.decided
        self.search.append(search)
        self.weights.append(searched and full)
        self.values.append(value * self.moves[-1][0] if searched else math.nan)
        if searched and self.decided_at <= 1 and len(last := self.values[-_AGREEING:]) == _AGREEING:
            sign = math.copysign(1, last[-1])
            self.decided = all(sign * each >= self.decided_at for each in last)

    def record(self, rules: Rules) -> Record:
        record = super().record(rules)
        weights, values = np.array(self.weights), np.array(self.values)
        return replace(record, search=np.stack(self.search), weights=weights, values=values)


def collect_games(
    recipe: SelfPlayRecipe, params: Tree, total: int, shard: Shard, seconds: float = math.inf
) -> dict[str, Any]:
    """Plays and stores a shard's games. `moves_per_s` counts stored moves with a full search."""
    games = moves = black_wins = searched = 0
    with Stopwatch() as watch:
        encoder = partial(GameEncoder, preparer(recipe.env.build()))
        writer = ChunkWriter(GameChunk, shard.out, encoder, min(core_count(), _MOST_WRITERS))
        stop = (lambda: watch.working > seconds) if seconds < math.inf else None
        for record in SelfPlayer(recipe).games(params, total, shard.seed, stop):
            writer.add(record)
            games, moves = games + 1, moves + len(record.moves)
            black_wins += record.winner == BLACK
            searched += 0 if record.weights is None else int(record.weights.sum())
            shard.progress(games, total)
        writer.close()
    return {
        "episodes": games,
        "steps": moves,
        "black_wins": black_wins,
        "searched_moves": searched,
        "seconds": watch.working,
        "compile_seconds": watch.compiling,
        "moves_per_s": searched / watch.working,
    }


class SelfPlayer:
    def __init__(self, recipe: SelfPlayRecipe) -> None:
        self._settings, self._game, self._mesh = recipe.collect, recipe.env.build(), local_mesh()

        def mover(temperature: float, **changes: Any) -> batched_play.Mover:
            search = recipe.search.model_copy(update=changes)
            player = network_player(recipe, search, temperature, explores=True)
            return batched_play.Mover(player, self._mesh, self._game)

        self._full = mover(recipe.collect.temperature)
        self._quick = mover(
            recipe.collect.temperature, simulations=recipe.collect.quick_simulations
        )
        self._raw = mover(_FINISHING_TEMPERATURE, kind="raw")

    def games(
        self, params: Tree, total: int, seed: Seed, stop: Callable[[], bool] | None = None
    ) -> Iterator[Record]:
        """Finishes every game unless told to `stop`, or short ones would be over-represented."""
        settings = self._settings
        wanted = min(total, settings.parallel_games * self._mesh.size)
        params = batched_play.on_devices(self._mesh, params)
        random = seed.child("schedule").numpy()
        openings = random.integers(settings.opening_moves + 1, size=total)
        played_out = seed.child("played out").numpy().random(total) < settings.play_out
        limits = np.where(played_out, math.inf, settings.decided_at or math.inf)
        waiting = (
            _Game(number, [batched_play.RANDOM] * length, decided_at=limit)
            for number, (length, limit) in enumerate(zip(openings, limits.tolist(), strict=True))
        )
        spare = 0 if idle_boards_are_free() else min(wanted, total - wanted)
        lanes = batched_play.Lanes(self._mesh, self._game, wanted, waiting, spare)
        for turn in count():
            if not (live := lanes.live):
                return
            if stop and turn > settings.opening_moves and stop():
                yield from (game.record(self._game) for game in live if game.moves)
                return
            # Playout-cap randomisation (Wu 2019): quick moves buy more games for the value head.
            full = random.random() < settings.full_search
            # Decided games wait for each other, so that they too are played in full groups.
            finishing = sum(game.decided for game in live) > 0.75 * len(live)
            mover = self._raw if finishing else self._full if full else self._quick
            due = [game.decided == finishing for game in live]
            for game, search, value in lanes.take_turn(mover, params, seed, due):
                game.learn(search, value, full)
                if game.margin is not None:
                    yield game.record(self._game)
