"""The programs of self-play's stages, for `sparring estimate`."""

import math
from dataclasses import replace

import numpy as np
from jax.sharding import Mesh

from sparring.games.chunks import Games
from sparring.games.record import BLACK
from sparring.learner.state import State
from sparring.methods.selfplay.batched_play import Mover
from sparring.methods.selfplay.costs import MOVES_PER_POINT, match_games, mean_search
from sparring.methods.selfplay.players import network_player
from sparring.methods.selfplay.positions import replay_games
from sparring.methods.selfplay.referee import GameReferee
from sparring.methods.selfplay.settings import SelfPlayRecipe
from sparring.methods.selfplay.training import GameUpdate
from sparring.methods.workloads import Workload, split, update_workload


def _collect(recipe: SelfPlayRecipe, state: State, mesh: Mesh) -> Workload:
    """The full search alone, which is the largest. A quick one counts as a part of it."""
    collect = recipe.collect
    games = math.ceil(collect.episodes / collect.shards)
    searched = min(games, collect.parallel_games * mesh.size)
    player = network_player(recipe, recipe.search, collect.temperature, explores=True)
    mover = Mover(player, mesh, recipe.env.build())
    rounds = games / searched * mean_search(recipe)
    return _moves(mover, state, searched, min(games, 2 * searched), rounds)


def _train(recipe: SelfPlayRecipe, state: State, mesh: Mesh) -> Workload:
    game = recipe.env.build()
    row = replay_games(Games.of([game.record([(BLACK, 0)])]), game)
    return update_workload(GameUpdate(recipe), recipe.train, state, row)


def _evaluate(recipe: SelfPlayRecipe, state: State, mesh: Mesh) -> Workload:
    gate = recipe.evaluate.gate
    boards = GameReferee(recipe, mesh).boards(
        max(gate.game_pairs, recipe.evaluate.pairs), gate.batch
    )
    player = network_player(recipe, recipe.match_search(), recipe.evaluate.temperature)
    mover = Mover(player, mesh, recipe.env.build())
    # No game takes the place of the last ones, and the longest has a third more moves.
    moves = _moves(mover, state, boards, boards, match_games(recipe) / boards * 4 / 3)
    advice = "Lower evaluate.gate.batch and collect.parallel_games, or evaluate.simulations."
    return replace(moves, advice=advice)


def _moves(mover: Mover, state: State, searched: int, boards: int, rounds: float) -> Workload:
    """So many rounds of whole games, with `searched` of the `boards` moving at a time."""
    mesh, game = mover.mesh, mover.game
    rows = game.start(1), np.zeros(1, np.int8), np.zeros(1, np.int32), np.zeros((1, 2), np.uint32)
    return Workload(
        "searched move",
        mover.program(math.ceil(searched / mesh.size)),
        (
            mover.player,
            state.params,
            *split(mesh, rows, math.ceil(boards / mesh.size) * mesh.size),
        ),
        rounds * MOVES_PER_POINT * math.prod(game.shape),
        "Lower collect.parallel_games, or the number of simulations.",
    )


BY_STAGE = {"collect": _collect, "train": _train, "evaluate": _evaluate}
