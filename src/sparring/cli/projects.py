"""Starting out and finding one's way: init, schema, lines."""

import json
import shlex
from pathlib import Path
from typing import Annotated

import typer

from sparring.cli.common import JsonOption, StoreOption, emit, open_store, table

commands = typer.Typer()


@commands.command()
def init(
    folder: Annotated[
        Path,
        typer.Argument(metavar="DIR", help="The folder to write. Its name becomes the line's."),
    ],
    template: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="Choose ppo for your own environment, external for a trainer, production for a "
            "served rule, or game for a board game.",
        ),
    ] = "ppo",
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a small project whose recipe runs as it stands."""
    from sparring.tools.projects import write_project

    result = write_project(folder.expanduser(), template)
    message = f"Wrote {folder}. Train it: sparring run {shlex.quote(str(result['recipe']))}"
    emit(as_json, result, message)


@commands.command()
def schema(store: StoreOption = None, as_json: JsonOption = False) -> None:
    """Print the JSON Schema of recipes, for an editor."""
    from sparring.recipe.json_schema import recipe_schema

    print(json.dumps(recipe_schema(), indent=2))


@commands.command()
def lines(store: StoreOption = None, as_json: JsonOption = False) -> None:
    """List the lines in a store."""
    from sparring.tools.lines import FIELDS, list_lines

    opened = open_store(store)
    rows = list_lines(opened)
    shown = table(FIELDS, (list(row.values()) for row in rows))
    emit(as_json, rows, shown if rows else f"The store {opened.uri} has no lines.")
