"""Self-play: a checkpoint against itself, with a new game on each board as soon as one ends."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

import numpy as np

from sparring.experience.chunks import ChunkWriter
from sparring.games.go.record import BLACK, Record
from sparring.learner.devices import local_mesh
from sparring.learner.state import Tree
from sparring.learner.stopwatch import Stopwatch
from sparring.methods.base import Shard
from sparring.methods.selfplay import batched_play
from sparring.methods.selfplay.games import GameChunk, move_weights
from sparring.methods.selfplay.players import network_player
from sparring.methods.selfplay.settings import Env, SelfPlayRecipe
from sparring.seeds import Seed


@dataclass
class _Game:
    opening: int
    moves: list[int] = field(default_factory=list)
    search: list[np.ndarray] = field(default_factory=list)
    weights: list[bool] = field(default_factory=list)

    @property
    def order(self) -> int:
        return batched_play.RESTART * (not self.moves) | batched_play.OPEN * (
            len(self.moves) < self.opening
        )

    def record(self, env: Env, margin: float | None) -> Record:
        """Without a margin, the game was cut short."""
        record = batched_play.played_record(env.size, env.komi, self.moves, margin or 0.0)
        if margin is None:
            record = replace(record, winner=None, margin=None, played_out=False)
        return replace(record, search=np.stack(self.search), weights=np.array(self.weights))


def collect_games(
    recipe: SelfPlayRecipe, params: Tree, total: int, shard: Shard, seconds: float = math.inf
) -> dict[str, Any]:
    """Plays and stores a shard's games. `moves_per_s` counts stored moves with a full search."""
    writer = ChunkWriter(GameChunk, shard.out)
    games = moves = black_wins = searched = 0
    with Stopwatch() as watch:
        stop = (lambda: watch.working > seconds) if seconds < math.inf else None
        for record in SelfPlayer(recipe).games(params, total, shard.seed, stop):
            writer.add(record)
            games, moves = games + 1, moves + len(record.moves)
            black_wins += record.winner == BLACK
            searched += int(move_weights(record).sum())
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
        self._recipe = recipe
        self._mesh = local_mesh()
        quick = recipe.search.model_copy(update={"simulations": recipe.collect.quick_simulations})
        temperature = recipe.collect.temperature
        self._full, self._quick = (
            batched_play.Mover(
                network_player(recipe, search, temperature, explores=True), self._mesh
            )
            for search in (recipe.search, quick)
        )

    def games(
        self, params: Tree, total: int, seed: Seed, stop: Callable[[], bool] | None = None
    ) -> Iterator[Record]:
        """Finishes every game unless told to `stop`, or short ones would be over-represented."""
        env, settings = self._recipe.env, self._recipe.collect
        wanted = min(total, settings.parallel_games * self._mesh.size)
        boards = batched_play.empty_boards(self._mesh, wanted, env.size, env.komi)
        params = batched_play.on_devices(self._mesh, params)
        random = seed.child("schedule").numpy()
        waiting = iter([_Game(n) for n in random.integers(settings.opening_moves + 1, size=total)])
        games = [next(waiting, None) for _ in range(len(boards.komi))]
        for turn in count():
            if not any(games):
                return
            if stop and turn > settings.opening_moves and stop():
                yield from (game.record(env, None) for game in games if game and game.moves)
                return
            # Playout-cap randomisation (Wu 2019): quick moves buy more games for the value head.
            full = random.random() < settings.full_search
            orders = batched_play.in_full_groups(
                np.array([game.order if game else batched_play.WAIT for game in games], np.int8),
                np.array([len(game.moves) if game else 0 for game in games]),
                self._mesh.size,
            )
            mover = self._full if full else self._quick
            boards, moved = mover(params, boards, seed.child(turn), orders)
            search = moved.weights.astype(np.float16)
            for lane, game in enumerate(games):
                if game is None or orders[lane] & batched_play.WAIT:
                    continue
                game.weights.append(full and not orders[lane] & batched_play.OPEN)
                game.moves.append(int(moved.actions[lane]))
                game.search.append(search[lane])
                if moved.over[lane]:
                    yield game.record(env, float(moved.margin[lane]))
                    games[lane] = next(waiting, None)
