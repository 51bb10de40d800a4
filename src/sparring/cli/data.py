"""Looking at data: inspect."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sparring.cli.common import JsonOption, StoreOption, emit
from sparring.common.errors import InputError

if TYPE_CHECKING:
    from rich.console import Console

    from sparring.data.sources import SourceFile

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
    """Count what logs, SGF games or a dataset of episodes hold, and name what is unusable."""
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
    elif logs := _logs(path, choose_store(store)):
        from sparring.data.tables.inspection import inspect_logs

        found = inspect_logs(path, logs)
        emit(as_json, found, lambda console: _show_logs(console, found))
    else:
        found = _inspect_games(path)
        emit(as_json, found, lambda console: _show_sgf(console, found))


def _logs(path: str, store: str) -> list["SourceFile"]:
    """A table that lies beside games is taken to be their index."""
    from sparring.data.sources import list_source
    from sparring.data.tables.files import is_table
    from sparring.data.tables.finding import find_logs, may_be_log
    from sparring.games.go.sgf.files import wants

    names = [
        file.name for file in list_source(path, lambda n: wants(n) or may_be_log(n), exclude=store)
    ]
    if any(wants(name) and not is_table(name) for name in names) or not any(map(may_be_log, names)):
        return []
    return find_logs(path, None, store)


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
        titles.append("Logs (.csv, .tsv, .jsonl or .parquet files, or a Minari dataset's folder)")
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
    _show_skipped(console, found)


def _show_logs(console: "Console", found: dict[str, Any]) -> None:
    for label in ("format", "files", "rows"):
        console.print(f"{label:8} {found[label]:{'' if label == 'format' else ','}}")
    for name, column in found["columns"].items():
        text = column["kind"]
        if text != "text":
            text += f"[{column['size']}]" * (column["size"] > 1)
            text += f" from {column['min']:g} to {column['max']:g}"
            text += f", but not in {column['other']:,} of the rows" * bool(column["other"])
        console.print(f"  {name}: {text}", soft_wrap=True)
    for each in found["datasets"]:
        text = (
            "  {name}: {episodes:,} episodes\n    observation: {observation}\n    action: {action}"
        )
        console.print(text.format(**each), soft_wrap=True)
    console.print(f"skipped  {len(found['skipped']):,}")
    _show_skipped(console, found)
    console.print(f"\n# For your recipe\n{found['recipe']}", soft_wrap=True, end="")


def _show_skipped(console: "Console", found: dict[str, Any]) -> None:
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
