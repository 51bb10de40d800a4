"""Matches: pairs of games from one random opening, with the colours swapped."""

import hashlib
from itertools import count
from typing import Any

import numpy as np

from sparring.arena.referees import Contestant, Game, MatchReferee
from sparring.games.go.gtp.client import is_engine
from sparring.games.go.record import BLACK, Record
from sparring.games.go.sgf.writing import result_text, to_sgf
from sparring.learner.devices import local_mesh
from sparring.methods.selfplay.batched_play import Mover, empty_boards, on_devices, played_record
from sparring.methods.selfplay.engine_matches import play_engine_games
from sparring.methods.selfplay.host_player import player_of
from sparring.methods.selfplay.illustration import illustrate
from sparring.methods.selfplay.players import random_stone
from sparring.methods.selfplay.settings import SelfPlayRecipe
from sparring.seeds import Seed


class GoReferee(MatchReferee):
    def __init__(self, recipe: SelfPlayRecipe) -> None:
        self.recipe = recipe
        self._mesh = local_mesh()
        self._opener = Mover(random_stone, self._mesh)

    def play(self, first: Contestant, second: Contestant, pairs: int, seed: Seed) -> list[Game]:
        if is_engine(first.name) or is_engine(second.name):
            games = play_engine_games(self.recipe, first, second, pairs, seed)
        else:
            games = [(record, "") for record in self.play_records(first, second, pairs, seed)]
        return [
            as_game(record, first, second, i % 2 == 0, comment)
            for i, (record, comment) in enumerate(games)
        ]

    def play_records(
        self, first: Contestant, second: Contestant, pairs: int, seed: Seed
    ) -> list[Record]:
        """In the even games, `first` is Black."""
        env = self.recipe.env
        start = empty_boards(self._mesh, pairs, env.size, env.komi)
        opening = []
        for ply in range(self.recipe.evaluate.opening_moves):
            start, moved = self._opener(None, start, seed.child("opening", ply))
            opening.append(moved)
        movers = [Mover(player_of(self.recipe, c), self._mesh) for c in (first, second)]
        params = [on_devices(self._mesh, c.params) for c in (first, second)]

        halves = []
        for half in range(2):
            # All games are at the same ply, so one side is to move on every board.
            boards, history = start, list(opening)
            for ply in count(len(opening)):
                side = (ply + half) % 2
                boards, moved = movers[side](params[side], boards, seed.child(half, ply))
                history.append(moved)
                if moved.over[:pairs].all():
                    break
            actions = np.stack([moved.actions for moved in history], axis=1)
            lengths = np.stack([moved.over for moved in history], axis=1).argmax(axis=1) + 1
            halves.append(
                [
                    played_record(env.size, env.komi, actions[i, : lengths[i]].tolist(), margin)
                    for i, margin in enumerate(moved.margin[:pairs].tolist())
                ]
            )
        return [record for pair in zip(*halves, strict=True) for record in pair]

    def illustrate(self, player: Contestant, record: str) -> dict[str, Any] | None:
        return illustrate(player.recipe or self.recipe, player.params, record)


def as_game(
    record: Record, first: Contestant, second: Contestant, first_is_black: bool, comment: str
) -> Game:
    assert record.winner is not None
    black, white = (first, second) if first_is_black else (second, first)
    resigned = None if record.played_out else f"{result_text(record.winner, None)}R"
    return Game(
        points=(1 + record.winner * (BLACK if first_is_black else -BLACK)) / 2,
        fingerprint=hashlib.sha256(record.moves.tobytes()).hexdigest()[:16],
        record=to_sgf(record, black.name, white.name, result=resigned, comment=comment),
    )
