"""Watching a line in production: monitor."""

import json
import signal
import threading
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sparring.cli.common import JsonOption, LineArgument, StoreOption, emit, open_line
from sparring.common.errors import ConflictError, InputError, StoreError

if TYPE_CHECKING:
    from rich.console import Console

commands = typer.Typer()


@commands.command()
def monitor(
    line: LineArgument,
    once: Annotated[bool, typer.Option("--once", help="Read the log once, and exit.")] = False,
    every: Annotated[
        int, typer.Option(min=1, max=86_400, metavar="SECONDS", help="The time between passes.")
    ] = 30,
    wait: Annotated[
        bool, typer.Option("--wait", help="Wait for a line that has no log to monitor yet.")
    ] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Read a line's log, promote or withdraw its canary, and raise alarms."""
    from sparring.loop.monitor.watching import monitor
    from sparring.reporting.events import warn

    if once:
        found = monitor(open_line(store, line))
        emit(as_json, found, lambda console: _show(console, found))
        return
    stopped, shown = threading.Event(), object()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopped.set())
    began = False
    while True:
        try:
            found = monitor(open_line(store, line))
        except (StoreError, ConflictError, InputError) as error:
            if not (wait or (began and not isinstance(error, InputError))):
                raise
            if str(error) != shown:
                warn(f"{error} The monitor tries again every {every} s.")
            shown = str(error)
        else:
            if found != shown and as_json:
                print(json.dumps(found), flush=True)
            elif found != shown:
                emit(False, found, lambda console: _show(console, found))  # noqa: B023
            began, shown = True, found
        if stopped.wait(every):
            return


def _show(console: "Console", found: dict[str, Any]) -> None:
    from sparring.reporting.canaries import about_canary
    from sparring.store.records.registry import Canary

    counts = "{line}@{champion}: {decisions:,} decisions, {rewards:,} rewards, {missing:,} missing"
    console.print(counts.format(**found))
    if found["canary"]:
        console.print(f"canary: {about_canary(Canary(**found['canary']))}")
    for alarm in found["alarms"]:
        console.print(f"alarm: {alarm['text']}", style="bold red")
