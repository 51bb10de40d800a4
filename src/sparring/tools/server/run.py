"""Starting and stopping the server."""

import logging
import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from aiohttp import web

from sparring.errors import InputError
from sparring.store.line import resolve
from sparring.store.store import Store
from sparring.tools.server.app import application
from sparring.tools.server.champions import Champions, log


@dataclass(frozen=True)
class Options:
    host: str
    port: int
    poll_seconds: float
    most_rows: int
    most_bytes: int


def serve(
    store: Store, reference: str, options: Options, started: Callable[[dict[str, Any]], None]
) -> None:
    """Serves until SIGINT or SIGTERM, and then finishes the requests that are under way."""
    line, generation = resolve(store, reference)
    follows = reference.partition("@")[2] in ("", "champion")
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    with _bind(options.host, options.port) as listener:
        champions = Champions(line, generation, options.most_rows, follows=follows)
        stopped = threading.Event()
        if follows:
            # A daemon, since a call to a store that is away may take minutes to give up.
            arguments = options.poll_seconds, stopped
            threading.Thread(target=champions.follow, args=arguments, daemon=True).start()
        host = f"[{options.host}]" if ":" in options.host else options.host
        url = f"http://{host}:{listener.getsockname()[1]}/v2/models/{line.name}"
        try:
            listen(
                application(champions, options.most_bytes),
                listener,
                lambda: started({"reference": f"{line.name}@{generation}", "url": url}),
            )
        finally:
            stopped.set()


def listen(app: web.Application, listener: socket.socket, started: Callable[[], None]) -> None:
    web.run_app(
        app,
        sock=listener,
        backlog=1024,
        access_log=None,
        handler_cancellation=True,
        shutdown_timeout=20,
        print=lambda _: started(),
    )


def _bind(host: str, port: int) -> socket.socket:
    """Before the model is loaded, so that a port in use is reported at once."""
    try:
        listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. "
            "Choose another --port or --host."
        ) from error
    return listener
