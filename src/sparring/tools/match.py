"""A match on request, between checkpoints, built-in players and outside engines."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from sparring.arena.evidence import Contestant, Game
from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.experience.base import Experience
from sparring.loop.agents import Agent, load_reference
from sparring.methods.socket import open_method
from sparring.recipe.loading import load_recipe, recipe_from_json
from sparring.recipe.schema import Recipe
from sparring.recipe.sections.evaluation import ENGINE_PREFIX
from sparring.store.store import Store

_MOST_PAIRS_AT_ONCE = 128


def load_player(store: Store, reference: str, overrides: Sequence[str]) -> Agent:
    """A checkpoint whose recipe is changed in ways that its parameters still fit."""
    checkpoint = load_reference(store, reference)
    recipe = recipe_from_json(checkpoint.recipe.to_json(), overrides)
    trained, wanted = checkpoint.recipe.checkpoint_shape(), recipe.checkpoint_shape()
    if fixed := [f"{key}={value}" for key, value in trained.items() if wanted.get(key) != value]:
        raise InputError(
            f"{checkpoint.name} was trained with {', '.join(fixed)}, which cannot be changed."
        )
    return replace(checkpoint, recipe=recipe)


def line_up(
    store: Store, names: Sequence[str], overrides: Sequence[str], fallback: str
) -> tuple[Recipe, list[Contestant]]:
    """The players, and the recipe that sets the game: the first checkpoint's, else `fallback`.

    That recipe's method names the built-in players, which go before lines of the same name.
    """
    lines = store.line_names()
    stored = [n for n in names if not n.startswith(ENGINE_PREFIX) and ("@" in n or n in lines)]
    loaded = {name: load_player(store, name, overrides).contestant() for name in stored}
    built_in = {name for each in loaded.values() for name in each.recipe.evaluate.players or ()}
    trained = {name: each for name, each in loaded.items() if name not in built_in}
    recipe = next(iter(trained.values())).recipe if trained else load_recipe(fallback, overrides)
    known = recipe.evaluate.players  # If the method lists none, its referee takes any name.
    for name in (name for name in names if name not in trained):
        if known and (ENGINE_PREFIX if name.startswith(ENGINE_PREFIX) else name) not in known:
            others = ", ".join(known).replace(ENGINE_PREFIX, f"{ENGINE_PREFIX}COMMAND")
            raise InputError(
                f"There is no line {name!r} in the store {store.uri} (it has: "
                f"{', '.join(lines) or 'no lines'}), and the other players are "
                f"{others}. Check the name and --store."
            )
    games = {each.name: _game_of(each.recipe) for each in trained.values()}
    if len(set(games.values())) > 1:
        both = " and ".join(f"{name} has {game}" for name, game in games.items())
        raise InputError(f"The players do not share a game: {both}.")
    return recipe, [trained.get(name) or Contestant(name) for name in names]


def play_match(
    store: Store, recipe: Recipe, first: Contestant, second: Contestant, games: int, seed: Seed
) -> list[Game]:
    """Colour-swapped pairs of games; of an odd number, the last has no partner."""
    pairs = math.ceil(games / 2)
    batch = math.ceil(pairs / math.ceil(pairs / _MOST_PAIRS_AT_ONCE))
    with closing(open_method(recipe, store).referee(Experience(store, [], [], 0))) as referee:
        batches = referee.meet(first, second, pairs, batch, seed)
        return [game for played in batches for game in played][:games]


def _game_of(recipe: Recipe) -> str:
    shape = recipe.checkpoint_shape().items()
    return ", ".join(f"{key}={value}" for key, value in shape if key.startswith(("method", "env.")))
