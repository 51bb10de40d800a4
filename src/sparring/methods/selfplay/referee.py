"""Matches: pairs of games from one random opening, with the colours swapped."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, count, islice
from typing import Any

import numpy as np

from sparring.arena.referees import Contestant, Game, MatchReferee
from sparring.common import pulse
from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.games.base import BatchedGame
from sparring.games.record import BLACK, Record
from sparring.learner.devices import local_mesh
from sparring.methods.selfplay import batched_play
from sparring.methods.selfplay.batched_play import GameSoFar, Mover
from sparring.methods.selfplay.host_player import player_of
from sparring.methods.selfplay.illustration import illustrate
from sparring.methods.selfplay.settings import SelfPlayRecipe
from sparring.networks.cpu.groups import group_size
from sparring.recipe.sections.evaluation import ENGINE_PREFIX


@dataclass
class _Numbered(GameSoFar):
    number: int = 0
    """In the even games, the first contestant is Black."""

    @property
    def contestant(self) -> int:
        return (self.number + (self.to_play != BLACK)) % 2


class GameReferee(MatchReferee):
    def __init__(self, recipe: SelfPlayRecipe) -> None:
        self.recipe, self._game, self._mesh = recipe, recipe.env.build(), local_mesh()
        self.record_suffix = self._game.record_suffix

    def play(self, first: Contestant, second: Contestant, pairs: int, seed: Seed) -> list[Game]:
        if not self._has_engine(first, second):
            return list(chain.from_iterable(self.meet(first, second, pairs, pairs, seed)))
        from sparring.methods.selfplay.engine_matches import play_engine_games

        games = play_engine_games(self.recipe, first, second, pairs, seed)
        return [
            as_game(self._game, record, first, second, i % 2 == 0, comment)
            for i, (record, comment) in enumerate(games)
        ]

    def meet(
        self, first: Contestant, second: Contestant, pairs: int, batch: int, seed: Seed
    ) -> Iterator[list[Game]]:
        """Each pair as soon as it and all before it have ended, so a gate can stop at any."""
        if self._has_engine(first, second):
            yield from super().meet(first, second, pairs, batch, seed)
            return
        lanes = self._lanes(batch)
        openings = islice(self._openings(first, lanes, seed), pairs)
        scripts = (script for script in openings for _ in range(2))
        records = self._records(first, second, scripts, lanes, seed)
        for as_black, as_white in zip(records, records, strict=True):
            pulse.beat()
            yield [
                as_game(self._game, as_black, first, second, True, ""),
                as_game(self._game, as_white, first, second, False, ""),
            ]

    def illustrate(self, player: Contestant, record: str) -> dict[str, Any] | None:
        """Matches begin with random moves, so the player meets itself in a game without any."""
        gate = self.recipe.evaluate.gate
        lanes = self._lanes(min(gate.batch, gate.game_pairs))
        seed = Seed(self.recipe.seed, "exhibit")
        (played,) = self._records(player, player, [[]], lanes, seed)
        return illustrate(player.recipe or self.recipe, player, played)

    def _has_engine(self, *players: Contestant) -> bool:
        engines = [player.name for player in players if player.name.startswith(ENGINE_PREFIX)]
        if engines and (why := self.recipe.env.why_no_opponent(engines[0])):
            raise InputError(f"{why}.")
        return bool(engines)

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
        for number in count():
            boards = batched_play.start_boards(self._mesh, self._game, lanes)
            moves = np.zeros((lanes, self.recipe.evaluate.opening_moves), int)
            orders = np.full(lanes, batched_play.OPEN, np.int8)
            for ply in range(moves.shape[1]):
                boards, moved = mover(params, boards, seed.child("opening", number, ply), orders)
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
        waiting = (_Numbered(script, number=number) for number, script in enumerate(scripts))
        boards = batched_play.start_boards(self._mesh, self._game, lanes)
        games = [next(waiting, None) for _ in range(lanes)]
        sides, ended, given = [self._mover(first), self._mover(second)], {}, 0
        for turn in count():
            if not any(games):
                return
            # After a turn of one side, nearly all boards wait for the other, and fill its groups.
            due = [game if game and game.contestant == turn % 2 else None for game in games]
            if not any(due):
                continue
            boards, moved, played = batched_play.take_turn(
                *sides[turn % 2], boards, seed.child(turn), due
            )
            for lane in played:
                if moved.over[lane] and (game := games[lane]):
                    margin = float(moved.margin[lane])
                    ended[game.number] = self._game.record(game.moves, game.colours, margin)
                    games[lane] = next(waiting, None)
            while given in ended:
                yield ended.pop(given)
                given += 1


def as_game(
    game: BatchedGame,
    record: Record,
    first: Contestant,
    second: Contestant,
    first_is_black: bool,
    comment: str,
) -> Game:
    assert record.winner is not None
    black, white = (first, second) if first_is_black else (second, first)
    result = game.result(record, resigned=not record.played_out)
    return Game(
        points=(1 + record.winner * (BLACK if first_is_black else -BLACK)) / 2,
        fingerprint=hashlib.sha256(record.moves.tobytes()).hexdigest()[:16],
        record=game.write(record, black.name, white.name, result, comment),
    )
