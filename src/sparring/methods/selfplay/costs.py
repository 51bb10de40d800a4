"""What self-play and matches will cost, from a few seconds of real self-play."""

import math

from sparring.learner.state import Tree
from sparring.methods.base import Estimate, Shard
from sparring.methods.selfplay.selfplay import collect_games
from sparring.methods.selfplay.settings import Search, SelfPlayRecipe
from sparring.networks.cpu.groups import group_size

_MOVES_PER_POINT = 1.5  # In Go, which is played until nothing is left to capture; others differ.


def estimate(recipe: SelfPlayRecipe, params: Tree, shard: Shard, seconds: float) -> Estimate:
    collect, evaluate, game = recipe.collect, recipe.evaluate, recipe.env.build()
    points = math.prod(game.shape)
    # More than two groups would be no faster, only slower to stop.
    boards = min(collect.parallel_games, 2 * group_size(collect.parallel_games))
    changes = {"full_search": 1.0, "parallel_games": boards}
    sampled = recipe.model_copy(update={"collect": collect.model_copy(update=changes)})
    summary = collect_games(
        sampled, params, shard.share(collect.episodes, collect.shards), shard, seconds
    )

    def game_seconds(search: Search) -> float:
        relative = _evaluations(search, game.actions) / _evaluations(recipe.search, game.actions)
        return float(_MOVES_PER_POINT * points * relative / summary["moves_per_s"])

    quick = recipe.search.model_copy(update={"simulations": collect.quick_simulations})
    own = collect.full_search * game_seconds(recipe.search)
    own += (1 - collect.full_search) * game_seconds(quick)
    # A built-in opponent's half of a game costs next to nothing.
    others = evaluate.past_champions + len(evaluate.opponents) / 2
    match_games = 2 * (evaluate.gate.game_pairs + evaluate.pairs * others)
    return Estimate(
        summary,
        {
            "collect": collect.episodes * own,
            "evaluate": match_games * game_seconds(recipe.match_search()),
        },
        {
            "size": game.shape[0],
            "channels": recipe.model.channels,
            "blocks": recipe.model.blocks,
            "simulations": recipe.search.simulations,
            "moves_per_s": summary["moves_per_s"],
        },
    )


def _evaluations(search: Search, actions: int) -> int:
    """Positions that are put to the network for one move."""
    return {"raw": 1, "lookahead": actions}.get(search.kind, search.simulations + 1)
