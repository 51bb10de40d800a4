"""A store's lines for Prometheus: exporter."""

import signal
import threading
from typing import Annotated

import typer

from sparring.cli.common import StoreOption, open_line, open_store, parse_age
from sparring.common.errors import InputError, StoreError

commands = typer.Typer()


@commands.command()
def exporter(
    lines: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[LINE[=AGE]]...",
            help="Lines that must come to exist, or that have an age of their own.",
        ),
    ] = None,
    max_age: Annotated[
        str, typer.Option(metavar="AGE", help="When a good night is overdue, or `never`.")
    ] = "26h",
    every: Annotated[
        int,
        typer.Option(
            min=1, max=600, metavar="SECONDS", help="The time between looks at the store."
        ),
    ] = 60,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="0.0.0.0 lets in all who can reach this machine.")
    ] = "127.0.0.1",
    port: Annotated[
        int,
        typer.Option(
            min=0, max=65535, metavar="N", help="The port to listen on. 0 takes any free one."
        ),
    ] = 9464,
    store: StoreOption = None,
) -> None:
    """Serve the state of all of a store's lines to Prometheus."""
    from prometheus_client import CollectorRegistry, start_http_server

    from sparring.reporting.events import warn
    from sparring.tools.exporter import Lines

    def limit(age: str, what: str) -> float | None:
        return None if age == "never" else parse_age(age, what)

    default, ages = limit(max_age, "--max-age"), {}
    for name, given, age in (each.partition("=") for each in lines or []):
        ages[open_line(store, name).name] = limit(age, f"{name}'s age") if given else default
    found, registry = Lines(uri := open_store(store).uri, default, ages), CollectorRegistry()
    registry.register(found)
    try:
        server, _ = start_http_server(port, host, registry)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Give another --host or --port."
        ) from error
    stopped = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopped.set())
    print(f"Exporting {uri} at http://{host}:{server.server_port}/metrics", flush=True)
    while not stopped.is_set():
        try:
            found.refresh()
        except StoreError as error:
            warn(f"{error} The exporter tries again in {every} s.")
        stopped.wait(every)
