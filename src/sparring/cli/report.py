"""The HTML page: report."""

from pathlib import Path
from typing import Annotated

import typer

from sparring.cli.common import JsonOption, StoreOption, complete_line, emit, open_store, write_file

commands = typer.Typer()

OutputOption = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="FILE", help="The file to write. Default: LINE.html."),
]


@commands.command()
def report(
    names: Annotated[
        list[str],
        typer.Argument(
            metavar="LINE...",
            help="One or more lines, or a sweep's name.",
            autocompletion=complete_line,
        ),
    ],
    output: OutputOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write one self-contained HTML page of a line, of several, or of a sweep."""
    from sparring.reporting.page.render import render_report
    from sparring.reporting.page.several import render_lines, render_sweep
    from sparring.store.line import Line
    from sparring.store.sweeps import SweepRecords

    opened = open_store(store)
    first, *others = (Line(opened, name) for name in dict.fromkeys(names))
    if others:
        page = render_lines([first, *others])
    elif record := SweepRecords(opened, first.name).newest():
        page = render_sweep(opened, record)
    else:
        page = render_report(first)
    path = (output or Path(f"{first.name}{'-and-others' * bool(others)}.html")).absolute()
    write_file(path, page)
    result = {"line": first.name, "report": str(path)}
    emit(as_json, result, f"report: {path}")
