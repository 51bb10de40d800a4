"""What self-play and matches will cost, from a few seconds of real self-play."""

import math

from sparring.learner.state import Tree
from sparring.methods.base import Estimate, Shard
from sparring.methods.selfplay.selfplay import collect_games
from sparring.methods.selfplay.settings import Search, SelfPlayRecipe
from sparring.networks.cpu.groups import group_size

MOVES_PER_POINT = 1.5  # In Go, which is played until nothing is left to capture; others differ.


def estimate(recipe: SelfPlayRecipe, params: Tree, shard: Shard, seconds: float) -> Estimate:
    collect, game = recipe.collect, recipe.env.build()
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
        return float(MOVES_PER_POINT * points * relative / summary["moves_per_s"])

    return Estimate(
        summary,
        {
            "collect": collect.episodes * game_seconds(recipe.search) * mean_search(recipe),
            "evaluate": match_games(recipe) * game_seconds(recipe.match_search()),
        },
        {
            "size": game.shape[0],
            "channels": recipe.model.channels,
            "blocks": recipe.model.blocks,
            "simulations": recipe.search.simulations,
            "moves_per_s": summary["moves_per_s"],
        },
    )


def mean_search(recipe: SelfPlayRecipe) -> float:
    """What a move of self-play costs on average, as a share of one with the full search."""
    collect, actions = recipe.collect, recipe.env.build().actions
    quick = recipe.search.model_copy(update={"simulations": collect.quick_simulations})
    relative = _evaluations(quick, actions) / _evaluations(recipe.search, actions)
    return collect.full_search + (1 - collect.full_search) * relative


def match_games(recipe: SelfPlayRecipe) -> float:
    """Of an evaluation whose gate runs to its end."""
    evaluate = recipe.evaluate
    # A built-in opponent's half of a game costs next to nothing.
    others = evaluate.past_champions + len(evaluate.opponents) / 2
    return 2 * (evaluate.gate.game_pairs + evaluate.pairs * others)


def _evaluations(search: Search, actions: int) -> int:
    """Positions that are put to the network for one move."""
    return {"raw": 1, "lookahead": actions}.get(search.kind, search.simulations + 1)
