"""Looking at recipes: recipes, check."""

from typing import TYPE_CHECKING, Annotated

import typer

from sparring.cli.common import (
    JsonOption,
    OverridesArgument,
    ProfileOption,
    RecipeArgument,
    StoreOption,
    emit,
)

if TYPE_CHECKING:
    from rich.console import Console

commands = typer.Typer()


@commands.command()
def recipes(store: StoreOption = None, as_json: JsonOption = False) -> None:
    """List the built-in recipes."""
    from sparring.recipe.loading.files import builtin_recipes, read_layers
    from sparring.recipe.loading.nodes import Node

    rows = []
    for path in builtin_recipes().values():
        written = Node.merged(*read_layers(path)).plain()
        rows.append({key: written.get(key, "") for key in ("name", "method", "description")})

    def show(console: "Console") -> None:
        from rich.table import Table

        table = Table("name", "method", "description", box=None, pad_edge=False)
        for row in rows:
            table.add_row(*row.values())
        console.print(table)

    emit(as_json, rows, show)


@commands.command()
def check(
    recipe: RecipeArgument,
    overrides: OverridesArgument = None,
    smoke: Annotated[bool, typer.Option("--smoke", help="Show what `run --smoke` runs.")] = False,
    profile: ProfileOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Validate a recipe and print it with every setting resolved."""
    from sparring.recipe.loading import load_recipe
    from sparring.recipe.loading.yaml12 import dump_yaml

    resolved = load_recipe(recipe, overrides or (), smoke=smoke, profile=profile)
    text = dump_yaml(resolved.model_dump(mode="json"))
    # Past the console, which would wrap long lines and so change their meaning.
    emit(as_json, resolved.to_json(), lambda _: typer.echo(text.encode(), nl=False))
