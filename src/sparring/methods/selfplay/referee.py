"""Matches: pairs of games from one random opening, with the colours swapped."""

import hashlib
from itertools import count
from typing import Any

import numpy as np

from sparring.arena.referees import Contestant, Game, MatchReferee
from sparring.errors import InputError
from sparring.games.go.gtp.client import is_engine
from sparring.games.go.record import BLACK, Record
from sparring.games.go.sgf.writing import result_text, to_sgf
from sparring.learner.devices import local_mesh
from sparring.methods.selfplay import batched_play
from sparring.methods.selfplay.engine_matches import play_engine_games
from sparring.methods.selfplay.illustration import illustrate
from sparring.methods.selfplay.players import Player, built_in_player, network_player, random_stone
from sparring.methods.selfplay.settings import SelfPlayRecipe
from sparring.seeds import Seed


class GoReferee(MatchReferee):
    """The recipe sets the board and how networks play; each checkpoint brings its own network."""

    def __init__(self, recipe: SelfPlayRecipe) -> None:
        self.recipe = recipe
        self._mesh = local_mesh()
        self._opener = batched_play.Mover(random_stone, self._mesh)

    def player(self, contestant: Contestant) -> Player:
        if contestant.params is None:
            return built_in_player(contestant.name)
        own, size = contestant.recipe or self.recipe, self.recipe.env.size
        if not isinstance(own, SelfPlayRecipe) or own.env.size != size:
            raise InputError(f"{contestant.name} does not play Go on a {size}×{size} board.")
        return network_player(own, self.recipe.match_search(), self.recipe.evaluate.temperature)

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
        start = batched_play.empty_boards(self._mesh, pairs, env.size, env.komi)
        opening = []
        for ply in range(self.recipe.evaluate.opening_moves):
            start, moved = self._opener(None, start, seed.child("opening", ply))
            opening.append(moved)
        sides = [
            (
                batched_play.Mover(self.player(c), self._mesh),
                batched_play.on_devices(self._mesh, c.params),
            )
            for c in (first, second)
        ]

        halves = []
        for half in range(2):
            # All games are at the same ply, so one side is to move on every board.
            boards, history = start, list(opening)
            for ply in count(len(opening)):
                mover, params = sides[(ply + half) % 2]
                boards, moved = mover(params, boards, seed.child(half, ply))
                history.append(moved)
                if moved.over[:pairs].all():
                    break
            actions = np.stack([moved.actions for moved in history], axis=1)
            lengths = np.stack([moved.over for moved in history], axis=1).argmax(axis=1) + 1
            halves.append(
                [
                    batched_play.played_record(
                        env.size, env.komi, actions[i, : lengths[i]].tolist(), margin
                    )
                    for i, margin in enumerate(moved.margin[:pairs].tolist())
                ]
            )
        return [record for pair in zip(*halves, strict=True) for record in pair]

    def illustrate(self, player: Contestant, record: str) -> dict[str, Any] | None:
        return illustrate(player.recipe or self.recipe, player.params, record)


def as_game(
    record: Record,
    first: Contestant,
    second: Contestant,
    first_is_black: bool,
    comment: str = "",
) -> Game:
    assert record.winner is not None
    black, white = (first, second) if first_is_black else (second, first)
    resigned = None if record.played_out else f"{result_text(record.winner, None)}R"
    return Game(
        points=(1 + record.winner * (BLACK if first_is_black else -BLACK)) / 2,
        fingerprint=hashlib.sha256(record.moves.tobytes()).hexdigest()[:16],
        record=to_sgf(record, black.name, white.name, result=resigned, comment=comment),
    )
