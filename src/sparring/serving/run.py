"""Starting and stopping the server."""

import asyncio
import ipaddress
import json
import logging
import os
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
from sparring.serving.rewards import TOKEN_VARIABLE, Access
from sparring.store.line import Line, resolve
from sparring.store.store import Store
from sparring.store.sweeps import SweepRecords

_STOP_SECONDS, _QUIET_SECONDS = 20, 0.2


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
    name, _, which = reference.partition("@")
    line, generation, follows = Line(store, name), 0, which in ("", "champion")
    if not follows or line.find_registry() or SweepRecords(store, name).newest():
        line, generation = resolve(store, reference)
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
        address = ipaddress.ip_address(listener.getsockname()[0])
        access = Access(os.environ.get(TOKEN_VARIABLE, "").strip(), address.is_loopback)
        if champions.production and access.is_closed:
            log.warning("Off loopback, rewards are refused until $%s is set.", TOKEN_VARIABLE)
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
                application(champions, options.most_bytes, access),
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
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=1)
    await runner.setup()

    def connection() -> _Connection:
        assert runner.server
        # The application inflates bodies itself, and no further than a request can need.
        options: dict[str, Any] = {"access_log": None, "auto_decompress": False}
        return _Connection(stop, runner.server, loop=loop, **options)

    server = await loop.create_server(connection, sock=listener, backlog=1024)
    try:
        started()
        await stop.wait()
    finally:
        server.close()
        assert runner.server
        await _drained(runner.server)
        await runner.cleanup()


async def _drained(server: web.Server) -> None:
    """aiohttp would stop reading at once, and so lose requests that have not wholly arrived."""
    for _ in range(round(_STOP_SECONDS / _QUIET_SECONDS)):
        await asyncio.sleep(_QUIET_SECONDS)
        if not any(isinstance(each, _Connection) and each.busy for each in server.connections):
            return


class _Connection(web.RequestHandler):
    """Words aiohttp's own errors as JSON. A middleware would not see those of malformed HTTP."""

    def __init__(self, stop: asyncio.Event, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._stop, self.busy = stop, False

    def data_received(self, data: bytes) -> None:
        self.busy = self.busy or bool(data)
        super().data_received(data)

    async def finish_response(self, request: Any, resp: Any, start_time: Any) -> Any:
        if self._stop.is_set():  # The client then takes its next request to another replica.
            resp.force_close()
        if resp.status >= 400 and resp.content_type != "application/json":
            cause = (resp.text or resp.reason)[:500]
            if resp.status in (404, 405):
                cause = f"There is no route {request.method} {request.path}."
            resp.content_type, resp.text = "application/json", json.dumps({"error": cause})
        self.busy = self._stop.is_set()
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
