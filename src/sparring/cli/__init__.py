"""The `sparring` command: parses arguments, prints results."""

import os
import sys
from typing import Annotated

import typer

from sparring.cli import (
    cluster,
    data,
    device_check,
    estimate,
    evidence,
    export,
    exporter,
    forget,
    history,
    monitor,
    playing,
    projects,
    recipes,
    report,
    running,
    scrub,
    status,
    sweeps,
)
from sparring.common.accelerators import take_memory_as_needed
from sparring.common.errors import SparringError
from sparring.common.gc_tuning import collect_less_often
from sparring.common.redaction import redact
from sparring.reporting.units import harmless

_TRAINING = ("run", "sweep", "import", "step", "bench", "reproduce", "device-check")
"""These commands have a GPU to themselves. All others may run beside one of them."""

app = typer.Typer(
    help="Continuous reinforcement-learning training on Kubeflow Pipelines and Argo.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (
    projects,
    recipes,
    running,
    estimate,
    device_check,
    sweeps,
    status,
    monitor,
    exporter,
    data,
    playing,
    evidence,
    history,
    forget,
    scrub,
    report,
    export,
    cluster,
):
    app.add_typer(module.commands)


def _print_version(wanted: bool) -> None:
    if wanted:
        from sparring.common.version import code_version

        print(f"sparring {code_version()}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    if context.invoked_subcommand not in _TRAINING:
        take_memory_as_needed()


def main() -> None:
    collect_less_often()
    try:
        app(prog_name="sparring")
    except SparringError as error:
        print(f"error: {redact(harmless(str(error)))}", file=sys.stderr)
        sys.exit(error.exit_code)
    except BrokenPipeError:
        # The reader, such as `head`, has had enough; flushing at exit must not complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
