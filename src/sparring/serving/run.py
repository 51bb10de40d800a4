"""Starting and stopping the server."""

import asyncio
import json
import logging
import signal
import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from aiohttp import web

from sparring.common.errors import InputError
from sparring.serving.app import application
from sparring.serving.champions import Champions, log
from sparring.store.line import resolve
from sparring.store.store import Store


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
    which = reference.partition("@")[2]
    follows = which in ("", "champion")
    if which == "latest" and line.is_untrained(generation):
        raise InputError(
            f"{reference} is the untrained generation 0. Serve {line.name}, which waits for the "
            f"first promotion, or name {line.name}@0."
        )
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
        facts = {"reference": f"{line.name}@{generation}", "url": url}
        try:
            listen(
                application(champions, options.most_bytes),
                listener,
                lambda: started(facts | {"ready": champions.current is not None}),
            )
        finally:
            stopped.set()


def listen(app: web.Application, listener: socket.socket, started: Callable[[], None]) -> None:
    asyncio.run(_listen(app, listener, started))


async def _listen(
    app: web.Application, listener: socket.socket, started: Callable[[], None]
) -> None:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stop.set)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=20)
    await runner.setup()

    def connection() -> _Connection:
        assert runner.server
        # The application inflates bodies itself, and no further than a request can need.
        options: dict[str, Any] = {"access_log": None, "auto_decompress": False}
        return _Connection(runner.server, loop=loop, **options)

    server = await loop.create_server(connection, sock=listener, backlog=1024)
    try:
        started()
        await stop.wait()
    finally:
        server.close()
        await runner.cleanup()


class _Connection(web.RequestHandler):
    """Words aiohttp's own errors as JSON. A middleware would not see those of malformed HTTP."""

    async def finish_response(self, request: Any, resp: Any, start_time: Any) -> Any:
        if resp.status >= 400 and resp.content_type != "application/json":
            cause = (resp.text or resp.reason)[:500]
            if resp.status in (404, 405):
                cause = f"There is no route {request.method} {request.path}."
            resp.content_type, resp.text = "application/json", json.dumps({"error": cause})
        return await super().finish_response(request, resp, start_time)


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
