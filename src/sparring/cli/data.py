"""Looking at data: inspect."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sparring.cli.common import JsonOption, StoreOption, emit
from sparring.common.errors import InputError

if TYPE_CHECKING:
    from rich.console import Console

commands = typer.Typer()

_KOMI_SHOWN, _SKIPPED_SHOWN = 8, 20


@commands.command()
def inspect(
    path: Annotated[
        str,
        typer.Argument(metavar="PATH", help="A file, folder, archive, gs:// or s3:// prefix."),
    ],
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Count what SGF games or an RLDS or LeRobot dataset hold, and name what is unusable."""
    from sparring.data.formats import find_datasets
    from sparring.store.store import choose_store

    whole = str(Path(path).absolute()) if os.path.isdir(path) else path  # noqa: PTH112 (never raises)
    datasets = find_datasets(whole, choose_store(store))
    if len(datasets) > 1:
        folders = "".join(f"\n  {each.folder}" for each in datasets[:_SKIPPED_SHOWN])
        raise InputError(f"{path} holds {len(datasets)} datasets. Name one of them:{folders}")
    if datasets:
        from sparring.methods.goal.inference import first_recipe

        found = datasets[0].inspect() | {"recipe": first_recipe(datasets[0])}
        emit(as_json, found, lambda console: _show_episodes(console, found))
    else:
        found = _inspect_games(path)
        emit(as_json, found, lambda console: _show_sgf(console, found))


def _inspect_games(path: str) -> dict[str, Any]:
    """SGF is tried last, since a file of games may have any name."""
    from sparring.data.formats import formats
    from sparring.data.lfs import refuse_pointer
    from sparring.data.sources import list_source
    from sparring.games.go.sgf.files import inspect_sgf, wants

    try:
        return inspect_sgf(path)
    except InputError as error:
        files, problem = list_source(path, wants), str(error)
        if not any(wants(file.name) for file in files):
            for file in files:
                refuse_pointer(file)
            problem = f"{path} holds nothing usable."
        titles = ["SGF games (a file, a folder or an archive)", *(k.title for k in formats())]
        listed = "".join(f"\n  {title}" for title in titles)
        raise InputError(f"{problem}\nSparring reads these formats:{listed}") from error


def _show_sgf(console: "Console", found: dict[str, Any]) -> None:
    komi = [f"{value} ({count:,})" for value, count in found["komi"].items()]
    lines = {
        "files": f"{found['files']:,}",
        "games": f"{found['games']:,}",
        "moves": f"{found['moves']:,}",
        "boards": ", ".join(f"{size}×{size} ({count:,})" for size, count in found["sizes"].items()),
        "komi": ", ".join(komi[:_KOMI_SHOWN] + ["…"] * (len(komi) > _KOMI_SHOWN)),
        "results": ", ".join(f"{name} {count:,}" for name, count in found["results"].items()),
        "skipped": f"{len(found['skipped']):,}",
    }
    for label, text in lines.items():
        console.print(f"{label:8} {text}")
    for entry in found["skipped"][:_SKIPPED_SHOWN]:
        console.print(f"  {entry['file']}: {entry['reason']}", soft_wrap=True)
    if (more := len(found["skipped"]) - _SKIPPED_SHOWN) > 0:
        console.print(f"  and {more:,} more, which --json lists")


def _show_episodes(console: "Console", found: dict[str, Any]) -> None:
    console.print(f"{found['name']} {found['version']}")
    for name, split in found["splits"].items():
        console.print(f"  {name}: {split['episodes']:,} episodes, {split['steps']:,} steps")
    console.print("features")
    for name, kind in found["features"].items():
        console.print(f"  {name}: {kind}")
    console.print(f"\n# A recipe to start from\n{found['recipe']}", soft_wrap=True, end="")
