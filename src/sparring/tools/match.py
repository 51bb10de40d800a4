"""A match on request, between checkpoints, built-in players and outside engines."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from sparring.arena.referees import Contestant, Game, MatchReferee
from sparring.arena.samples import game_batches
from sparring.errors import InputError
from sparring.games.go.gtp.client import engine_arguments, is_engine
from sparring.learner import devices
from sparring.loop.checkpoints import Checkpoint, load_reference
from sparring.methods.base import Experience, build_method
from sparring.recipe.loading import load_recipe, recipe_from_json
from sparring.recipe.schema import Recipe
from sparring.seeds import Seed
from sparring.store.store import Store

_MOST_PAIRS_AT_ONCE = 128


def load_player(store: Store, reference: str, overrides: Sequence[str]) -> Checkpoint:
    """A checkpoint whose recipe is changed in ways that its parameters still fit."""
    checkpoint = load_reference(store, reference)
    recipe = recipe_from_json(checkpoint.recipe.to_json(), overrides)
    trained, wanted = checkpoint.recipe.checkpoint_shape(), recipe.checkpoint_shape()
    if misfits := [f"{key}={value}" for key, value in trained.items() if wanted.get(key) != value]:
        raise InputError(
            f"{checkpoint.name} was trained with {', '.join(misfits)}, which cannot be changed."
        )
    return replace(checkpoint, recipe=recipe)


def line_up(
    store: Store, names: Sequence[str], overrides: Sequence[str], fallback: str
) -> tuple[Recipe, list[Contestant]]:
    """The players, and the recipe that sets the game: the first checkpoint's, else `fallback`."""
    built_in = load_recipe(fallback).evaluate.players or ()
    others = ", ".join(f"{name}COMMAND" if is_engine(name) else name for name in built_in)
    players = []
    for name in names:
        if is_engine(name):
            engine_arguments(name)
            players.append(Contestant(name))
        elif name in built_in:
            players.append(Contestant(name))
        elif "@" not in name and name not in (lines := store.line_names()):
            raise InputError(
                f"There is no line {name!r} in the store {store.uri} (it has: "
                f"{', '.join(lines) or 'no lines'}), and the other players are "
                f"{others}. Check the name and --store."
            )
        else:
            players.append(load_player(store, name, overrides).contestant())
    trained = [player for player in players if player.recipe]
    for player in trained:
        if player.recipe.evaluate.referee != "match":
            raise InputError(
                f"{player.name} was trained by '{player.recipe.method}', which has no games for "
                "two. `sparring status` has its scores, and `sparring play` shows an episode."
            )
    if len({_game_of(player.recipe) for player in trained}) > 1:
        games = " and ".join(f"{each.name} has {_game_of(each.recipe)}" for each in trained)
        raise InputError(f"The players do not share a game: {games}.")
    return trained[0].recipe if trained else load_recipe(fallback, overrides), players


def play_match(
    store: Store, recipe: Recipe, first: Contestant, second: Contestant, games: int, seed: Seed
) -> list[Game]:
    """Colour-swapped pairs of games; of an odd number, the last has no partner."""
    devices.configure(recipe)
    pairs = math.ceil(games / 2)
    batch = math.ceil(pairs / math.ceil(pairs / _MOST_PAIRS_AT_ONCE))
    referee = build_method(recipe).referee(Experience(store, [], [], 0))
    assert isinstance(referee, MatchReferee)
    with closing(referee):
        batches = game_batches(referee, first, second, pairs, batch, seed)
        return [game for played in batches for game in played][:games]


def _game_of(recipe: Recipe) -> str:
    shape = recipe.checkpoint_shape().items()
    return ", ".join(f"{key}={value}" for key, value in shape if key.startswith(("method", "env.")))
