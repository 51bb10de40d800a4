"""Trying a machine's accelerators: device-check."""

from pathlib import Path
from typing import Annotated

import typer

from sparring.cli.common import JsonOption, console, emit, table, write_file
from sparring.common.errors import SparringError

commands = typer.Typer()


@commands.command("device-check")
def device_check(
    methods: Annotated[
        list[str] | None,
        typer.Argument(metavar="[METHOD]...", help="The methods to check. Default: all."),
    ] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The page to write.")
    ] = Path("device-check.md"),
    stand_in: Annotated[
        bool, typer.Option("--stand-in", help="Let the CPU take the accelerator's place.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Train each method on this machine's GPU or TPU; exit 1 if it differs from the CPU."""
    from sparring.tools.device_check.check import check
    from sparring.tools.device_check.page import COLUMNS, STAND_IN, cells, page

    notes, output = console(stderr=True), output.expanduser()
    result = check(methods or [], stand_in, notes.print)
    emit(as_json, result, table(COLUMNS, map(cells, result["methods"])))
    write_file(output, page(result))
    if stand_in:
        notes.print(STAND_IN)
    if not result["passed"]:
        raise SparringError(f"The check failed. {output} says how, and is fit for a bug report.")
    notes.print(f"The check passed, and its page is {output}.")
