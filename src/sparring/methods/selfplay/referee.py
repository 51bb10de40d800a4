"""Matches: pairs of games from one random opening, with the colours swapped."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain, count, islice
from typing import Any, cast

import numpy as np
from jax.sharding import Mesh

from sparring.arena.referees import Contestant, Game, MatchReferee
from sparring.common import pulse
from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.games.go.game import Go
from sparring.games.go.gtp.client import Engine
from sparring.games.go.gtp.matches import play_engine_games
from sparring.games.record import BLACK, WHITE, Record
from sparring.learner.devices import local_mesh
from sparring.methods.selfplay import batched_play
from sparring.methods.selfplay.batched_play import GameSoFar, Mover
from sparring.methods.selfplay.host_player import build_mover, player_of
from sparring.methods.selfplay.illustration import illustrate
from sparring.methods.selfplay.settings import SelfPlayRecipe
from sparring.networks.cpu.groups import group_size, idle_boards_are_free
from sparring.recipe.sections.evaluation import ENGINE_PREFIX


@dataclass
class _Numbered(GameSoFar):
    """In the even games, the first contestant is Black."""

    @property
    def contestant(self) -> int:
        return (self.number + (self.to_play != BLACK)) % 2


class GameReferee(MatchReferee):
    def __init__(self, recipe: SelfPlayRecipe, mesh: Mesh | None = None) -> None:
        self.recipe, self._game, self._mesh = recipe, recipe.env.build(), mesh or local_mesh()
        self.record_suffix = self._game.notation.suffix

    def play(self, first: Contestant, second: Contestant, pairs: int, seed: Seed) -> list[Game]:
        if not self._has_engine(first, second):
            return list(chain.from_iterable(self.meet(first, second, pairs, pairs, seed)))
        settings = self.recipe.evaluate
        with ExitStack() as stack:
            sides: list[Any] = [
                stack.enter_context(Engine(player.name, settings.engine_seconds))
                if player.name.startswith(ENGINE_PREFIX)
                else build_mover(self.recipe, player)
                for player in (first, second)
            ]
            go = cast(Go, self._game)
            games = play_engine_games(go, sides, pairs, settings.opening_moves, seed)
        return [self._scored(first, second, number, *game) for number, game in enumerate(games)]

    def meet(
        self, first: Contestant, second: Contestant, pairs: int, batch: int, seed: Seed
    ) -> Iterator[list[Game]]:
        """Each pair as soon as it and all before it have ended, so a gate can stop at any."""
        if self._has_engine(first, second):
            yield from super().meet(first, second, pairs, batch, seed)
            return
        lanes = self.boards(pairs, batch)
        openings = islice(self._openings(first, lanes, seed), pairs)
        scripts = (script for script in openings for _ in range(2))
        records = self._records(first, second, scripts, lanes, seed)
        for pair in zip(records, records, strict=True):
            pulse.beat()
            yield [self._scored(first, second, *game) for game in enumerate(pair)]

    def illustrate(self, player: Contestant, record: str) -> dict[str, Any] | None:
        """Matches begin with random moves, so the player meets itself in a game without any."""
        gate = self.recipe.evaluate.gate
        # On a CPU, the gate's boards cost nothing more, and their program is compiled already.
        lanes = self._lanes(min(gate.batch, gate.game_pairs) if idle_boards_are_free() else 1)
        seed = Seed(self.recipe.seed, "exhibit")
        (played,) = self._records(player, player, [[]], lanes, seed)
        return illustrate(player.recipe or self.recipe, player, played)

    def boards(self, pairs: int, batch: int) -> int:
        """How many games of a match are played at once."""
        return self._lanes(self._at_once(pairs, batch))

    def _has_engine(self, *players: Contestant) -> bool:
        engines = [player.name for player in players if player.name.startswith(ENGINE_PREFIX)]
        if engines and (why := self.recipe.env.why_no_opponent(engines[0])):
            raise InputError(f"{why}.")
        return bool(engines)

    def _at_once(self, pairs: int, batch: int) -> int:
        """A CPU gains nothing from more than a batch, and loses them if the gate stops early."""
        if idle_boards_are_free() or pairs <= batch:
            return batch
        # Each number of boards is another program, so all long matches have the gate's.
        pairs = max(pairs, self.recipe.evaluate.gate.game_pairs)
        return max(batch, min(pairs, self.recipe.collect.parallel_games * self._mesh.size // 2))

    def _lanes(self, pairs: int) -> int:
        """Room for about so many pairs at a time, in whole groups on every device."""
        each = -(-2 * pairs // self._mesh.size)
        return (each - each % group_size(each)) * self._mesh.size

    def _mover(self, contestant: Contestant) -> tuple[Mover, Any]:
        mover = Mover(player_of(self.recipe, contestant), self._mesh, self._game)
        return mover, batched_play.on_devices(self._mesh, contestant.params)

    def _openings(self, anyone: Contestant, lanes: int, seed: Seed) -> Iterator[list[int]]:
        """Any player's program makes random moves when told to, so none is compiled for this."""
        mover, params = self._mover(anyone)
        for first in count(0, lanes):
            draws = first + np.arange(lanes)[:, None]
            boards = batched_play.start_boards(self._mesh, self._game, lanes)
            moves = np.zeros((lanes, self.recipe.evaluate.opening_moves), int)
            orders = np.full(lanes, batched_play.OPEN, np.int8)
            for ply in range(moves.shape[1]):
                boards, moved = mover(
                    params, boards, seed.child("opening", ply), orders, None, draws
                )
                moves[:, ply] = moved.actions
            yield from moves.tolist()

    def _records(
        self,
        first: Contestant,
        second: Contestant,
        scripts: Iterable[list[int]],
        lanes: int,
        seed: Seed,
    ) -> Iterator[Record]:
        """In the order in which the games began, since short ones end first."""
        waiting = (_Numbered(number, script) for number, script in enumerate(scripts))
        boards = batched_play.Lanes(self._mesh, self._game, lanes, waiting)
        sides, ended, given = [self._mover(first), self._mover(second)], {}, 0
        for turn in count():
            if not (live := boards.live):
                return
            # After a turn of one side, nearly all boards wait for the other, and fill its groups.
            due = [game.contestant == turn % 2 for game in live]
            for game, *_ in boards.take_turn(*sides[turn % 2], seed, due):
                if game.margin is not None:
                    ended[game.number] = game.record(self._game)
            while given in ended:
                yield ended.pop(given)
                given += 1

    def _scored(
        self, first: Contestant, second: Contestant, number: int, record: Record, comment: str = ""
    ) -> Game:
        assert record.winner is not None
        black, white = (second, first) if number % 2 else (first, second)
        return Game(
            points=(1 + record.winner * (WHITE if number % 2 else BLACK)) / 2,
            fingerprint=hashlib.sha256(record.moves.tobytes()).hexdigest()[:16],
            record=self._game.notation.write(record, black.name, white.name, comment),
        )
