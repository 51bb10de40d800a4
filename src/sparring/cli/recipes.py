"""Looking at recipes: recipes, check."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sparring.cli.common import (
    JsonOption,
    OverridesArgument,
    ProfileOption,
    RecipeArgument,
    StoreOption,
    console,
    emit,
    table,
)
from sparring.common.errors import InputError, MissingExtraError

if TYPE_CHECKING:
    from sparring.recipe.schema import Recipe

commands = typer.Typer()

_LEARNS = dict.fromkeys(
    [
        *("go-small", "goal-tabletop", "meta-chain", "meta-snake"),
        *("go-9x9-fast", "connect-four", "othello", "hex", "gardner-chess", "tic-tac-toe"),
        *(f"memory-{task}" for task in ("tmaze", "tmaze-v1", "cartpole", "popgym", "minigrid")),
        *("memory-tmaze-30", "memory-tmaze-120", "memory-mortar", "meta-snake-published"),
        *(f"plasticity-{task}" for task in ("online", "episodic", "match", "maze")),
    ],
    "yes",
) | dict.fromkeys(["go-7x7", "go-9x9", "goal-bridge"], "in part")
"""Whether a recipe has been shown to learn. The others have only been run with --smoke."""


@commands.command()
def recipes(store: StoreOption = None, as_json: JsonOption = False) -> None:
    """List the built-in recipes, and which of them have been shown to learn."""
    from sparring.recipe.loading.files import builtin_recipes, read_layers
    from sparring.recipe.loading.nodes import Node

    rows = []
    for path in builtin_recipes().values():
        written = Node.merged(*read_layers(path)).plain()
        row = {key: written.get(key, "") for key in ("name", "method", "description")}
        rows.append(row | {"learns": _LEARNS.get(path.stem, "not shown")})
    columns = ("name", "method", "learns", "description")
    emit(as_json, rows, table(columns, ([row[key] for key in columns] for row in rows)))


@commands.command()
def check(
    recipe: RecipeArgument,
    overrides: OverridesArgument = None,
    smoke: Annotated[bool, typer.Option("--smoke", help="Show what `run --smoke` runs.")] = False,
    everything: Annotated[
        bool, typer.Option("--all", help="Print the defaults too, and name every file of code.")
    ] = False,
    profile: ProfileOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Validate a recipe, try its environment, and print the settings that it makes."""
    from sparring.recipe.loading import load_recipe
    from sparring.recipe.loading.yaml12 import dump_yaml

    resolved = load_recipe(recipe, overrides or (), smoke=smoke, profile=profile)
    for note in _stored(resolved, store, everything):  # First, since it may explain a failure.
        console(stderr=True).print(note)
    for note in [*_tried(resolved), *_layout(resolved, store)]:
        console(stderr=True).print(note)
    text = dump_yaml(resolved.model_dump(mode="json", exclude_unset=not everything))
    # Past the console, which would wrap long lines and so change their meaning.
    emit(as_json, resolved.to_json(), lambda _: typer.echo(text.encode(), nl=False))


def _stored(recipe: "Recipe", store: str | None, everything: bool) -> list[str]:
    from sparring.store.code import select_code
    from sparring.store.store import choose_store

    if not (selection := select_code(recipe, choose_store(store, recipe.store))):
        return []
    return selection.told(sys.maxsize) if everything else selection.told()


def _tried(recipe: "Recipe") -> list[str]:
    from sparring.data.sources import require_apart
    from sparring.store.code_imports import use_code

    recipe.require_data_is_read()
    require_apart(recipe)
    use_code(recipe)
    try:
        with redirect_stdout(sys.stderr):  # Some environments greet.
            return [
                *(f"warning: {caveat}" for caveat in recipe.try_out()),
                *recipe.simulator_demand(),
            ]
    except InputError as error:
        # What is not installed here may well be where the recipe will run.
        in_image = isinstance(error.__cause__, ImportError) and recipe.cluster.image_of("train")
        if not (in_image or isinstance(error, MissingExtraError)):
            raise
        return [f"warning: the environment was not tried. {error}"]


def _layout(recipe: "Recipe", store: str | None) -> list[str]:
    if recipe.cluster == type(recipe.cluster)():
        return []
    from sparring.backends.advice import describe_layout
    from sparring.loop.outcome import last_run
    from sparring.store.line import Line
    from sparring.store.store import Store, choose_store

    uri = choose_store(store, recipe.store)
    # A bucket is asked only if the command names it.
    known = store or Path(uri).is_dir()
    return [
        describe_layout(recipe, last_run(Line(Store.open(uri), recipe.name)) if known else None)
    ]
