"""The HTML page: report."""

from pathlib import Path
from typing import Annotated

import typer

from sparring.cli.common import JsonOption, LineArgument, StoreOption, emit, open_store
from sparring.errors import InputError

commands = typer.Typer()

OutputOption = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: LINE.html.")
]


@commands.command()
def report(
    line: LineArgument,
    output: OutputOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a line's progress, games and history as one self-contained HTML page."""
    from sparring.reporting.page.render import render_report
    from sparring.store.line import Line

    page = render_report(Line(open_store(store), line))
    path = (output or Path(f"{line}.html")).absolute()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Give -o another file.") from error
    result = {"line": line, "report": str(path)}
    emit(as_json, result, lambda console: console.print(f"report: {path}", soft_wrap=True))
