"""Options and output that all commands share. Commands import what is slow when they run."""

import glob
import json
import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sparring.common.errors import InputError
from sparring.reporting.units import harmless

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from sparring.store.line import Line
    from sparring.store.store import Store

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def _complete_recipe(incomplete: str) -> list[str]:
    from sparring.recipe.loading import builtin_recipes

    start = glob.escape(incomplete)
    found = glob.glob(f"{start}*") + glob.glob(f"{start}*/*")  # noqa: PTH207 (it keeps `./`)
    return [*builtin_recipes(), *sorted(name for name in found if name.endswith((".yaml", ".yml")))]


def complete_line(context: typer.Context) -> list[str]:
    """Only from a folder: a key press contacts nothing."""
    from sparring.store.objects.uris import is_bucket
    from sparring.store.store import choose_store

    store = choose_store(context.params.get("store"))
    return [] if is_bucket(store) else open_store(store).line_names()


RecipeArgument = Annotated[
    str,
    typer.Argument(
        metavar="RECIPE",
        help="A YAML file, or the name of a built-in recipe.",
        autocompletion=_complete_recipe,
    ),
]
OverridesArgument = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Each changes one key, as in train.steps=200."),
]
LineArgument = Annotated[
    str,
    typer.Argument(
        metavar="LINE", help="A recipe's name in the store.", autocompletion=complete_line
    ),
]
ReferenceArgument = Annotated[
    str,
    typer.Argument(
        metavar="REFERENCE",
        help="LINE, LINE@champion, LINE@latest or LINE@7.",
        autocompletion=complete_line,
    ),
]
StoreOption = Annotated[
    str | None,
    typer.Option(
        "--store",
        metavar="URI",
        help="A folder, gs:// or s3:// prefix. Default: $SPARRING_STORE, the recipe's, or ./store.",
    ),
]
ProfileOption = Annotated[
    str | None,
    typer.Option("--profile", metavar="FILE", help="Cluster settings that many recipes share."),
]
SmokeOption = Annotated[
    bool, typer.Option("--smoke", help="One tiny generation, on the separate line NAME-smoke.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON value.")]


def open_store(option: str | None) -> "Store":
    from sparring.store.store import Store, choose_store

    return Store.open(choose_store(option))


def open_line(store: str | None, name: str) -> "Line":
    from sparring.store.line import Line

    return Line(open_store(store), name)


def parse_age(age: str, what: str) -> float:
    """In seconds. `what` names it in a message."""
    part = r"(\d+(?:\.\d+)?)([smhd]|$)"
    if not re.fullmatch(f"(?:{part})+", age):
        raise InputError(f"{what} {age!r} is not a duration. Use, say, 90m, 26h, 7d or 1d12h.")
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(part, age))


def write_file(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Give -o another file.") from error


def console(*, stderr: bool = False) -> "Console":
    """A console that prints users' text as it is. Only a table's cells are ever wrapped."""
    from rich.console import Console

    class Plain(Console):
        def render_str(self, text: str, **options: Any) -> "Text":
            return super().render_str(harmless(text), **options)

    width = None if os.isatty(2 if stderr else 1) else 200
    return Plain(
        stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True, width=width
    )


def table(header: Sequence[str] | None, rows: Iterable[Sequence[object]]) -> "Table":
    """Columns that are empty throughout are left out, and no cell is ever cut."""
    from rich.table import Table

    cells = [["" if cell is None else str(cell) for cell in row] for row in rows]
    used = [index for index, column in enumerate(zip(*cells, strict=True)) if any(column)]
    drawn = Table(box=None, pad_edge=False, show_header=header is not None)
    for index in used:
        drawn.add_column(header[index] if header else "", overflow="fold")
    for row in cells:
        drawn.add_row(*(row[index] for index in used))
    return drawn


def emit(as_json: bool, value: Any, show: "str | Table | Callable[[Console], None]") -> None:
    """Prints a command's result: the JSON value or, for a person, `show` or what it writes."""
    if as_json:
        print(json.dumps(value, indent=2, allow_nan=False))
    elif callable(show):
        show(console())
    else:
        console().print(show)
