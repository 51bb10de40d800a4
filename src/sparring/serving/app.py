"""The server's routes and metrics."""

import asyncio
import json
import math
import time
import zlib
from collections.abc import Awaitable, Callable, Mapping
from functools import cache, partial
from typing import get_args

import prometheus_client as prometheus
from aiohttp import web

from sparring.common.errors import InputError, SparringError
from sparring.common.version import code_version
from sparring.export.models import Model
from sparring.serving import protocol
from sparring.serving.batching import Batcher
from sparring.serving.champions import Cause, Champions, log

Handler = Callable[[web.Request], Awaitable[web.Response]]

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class _RefusedError(web.HTTPException):
    """aiohttp answers with the exception that a handler raises."""

    def __init__(self, status: int, message: str, **more: object) -> None:
        self.status_code = status
        text = json.dumps({**more, "error": message})
        super().__init__(text=text, content_type="application/json")


def application(champions: Champions, most_bytes: int) -> web.Application:
    server, app = _Server(champions, most_bytes), web.Application(client_max_size=most_bytes)
    about = {"name": "sparring", "version": code_version(), "extensions": ["binary_tensor_data"]}
    for model in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
        app.router.add_post(f"{model}/infer", server.infer)
        app.router.add_get(f"{model}/ready", server.ready)
        app.router.add_get(model, server.describe)
    app.router.add_get("/v2", _constant(about))
    app.router.add_get("/v2/health/live", _constant({"live": True}))
    app.router.add_get("/v2/health/ready", server.health)
    app.router.add_get("/metrics", server.metrics)
    return app


def _constant(body: Mapping[str, object]) -> Handler:
    async def answer(request: web.Request) -> web.Response:
        return web.json_response(body)

    return answer


class _Server:
    def __init__(self, champions: Champions, most_bytes: int) -> None:
        self._champions, self._name, self._most_bytes = champions, champions.line.name, most_bytes
        self._batcher = Batcher(champions.most_rows)
        self._metrics = metrics = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=metrics)

        def gauge(name: str, meaning: str, read: Callable[[], float]) -> None:
            metric = prometheus.Gauge(name, meaning, ["line"], registry=metrics)
            metric.labels(self._name).set_function(read)

        gauge(
            "sparring_generation",
            "The one being served; NaN while there is none.",
            lambda: champions.current.generation if champions.current else math.nan,
        )
        gauge(
            "sparring_staleness_seconds",
            "Since the store last confirmed the generation being served.",
            lambda: time.time() - champions.confirmed if champions.follows else 0,
        )
        held_back = prometheus.Gauge(
            "sparring_champion_held_back",
            "1 while the line's champion is not the one being served, for this cause.",
            ["line", "cause"],
            registry=metrics,
        )
        for cause in get_args(Cause):
            held_back.labels(self._name, cause).set_function(partial(self._is_held_back, cause))
        seconds = prometheus.Histogram(
            "sparring_request_seconds",
            "Inference requests, from their headers to their answer.",
            ["line", "code"],
            buckets=_SECONDS,
            registry=metrics,
        )
        self._seconds = cache(lambda code: seconds.labels(self._name, code))

    async def infer(self, request: web.Request) -> web.Response:
        started = time.perf_counter()
        try:
            response = await self._infer(request)
        except _RefusedError as refusal:
            # aiohttp would keep the exception, and the body in its traceback, in a reference cycle.
            response = web.json_response(text=refusal.text, status=refusal.status)
        self._seconds(response.status).observe(time.perf_counter() - started)
        return response

    async def describe(self, request: web.Request) -> web.Response:
        model = await self._model(request)
        return web.json_response(protocol.metadata(self._name, model, self._champions.versions()))

    async def ready(self, request: web.Request) -> web.Response:
        await self._model(request, name=self._name, ready=False)
        return web.json_response({"name": self._name, "ready": True})

    async def health(self, request: web.Request) -> web.Response:
        self._current(ready=False)
        return web.json_response({"ready": True})

    async def metrics(self, request: web.Request) -> web.Response:
        body = prometheus.generate_latest(self._metrics)
        return web.Response(body=body, headers={"Content-Type": prometheus.CONTENT_TYPE_LATEST})

    async def _infer(self, request: web.Request) -> web.Response:
        model = await self._model(request)
        body = await self._body(request, model)
        length = request.headers.get(protocol.JSON_LENGTH)
        try:
            asked = protocol.read_request(body, length, model, self._champions.most_rows)
            outputs = await self._batcher.submit(model, asked.inputs, asked.rows)
        except InputError as error:
            raise _RefusedError(400, str(error)) from error
        except Exception as error:
            message = f"{self._name}@{model.generation} failed on this request: {error}"
            log.error(message)
            raise _RefusedError(500, message) from error
        head, *tensors = protocol.write_answer(self._name, model, asked, outputs)
        if not tensors:
            return web.Response(body=head, content_type="application/json")
        return web.Response(
            body=b"".join([head, *tensors]), headers={protocol.JSON_LENGTH: str(len(head))}
        )

    async def _body(self, request: web.Request, model: Model) -> bytes:
        encoding = request.headers.get("Content-Encoding", "identity").lower()
        if encoding not in ("identity", "gzip", "deflate"):
            raise _RefusedError(415, f"A body may be gzip or deflate, but not {encoding[:20]!r}.")
        most = self._most_bytes
        too_large = f"A body may have {most:,} bytes (--max-body-mib)."
        if (request.content_length or 0) > most:
            raise _RefusedError(413, too_large)
        try:
            body = await request.read()
        except web.HTTPRequestEntityTooLarge as error:  # It came in chunks.
            raise _RefusedError(413, too_large) from error
        except web.RequestPayloadError as error:
            raise _RefusedError(400, f"The body cannot be read: {error}") from error
        if encoding == "identity":
            return body
        return _inflated(
            body, min(most, protocol.largest_request(model, self._champions.most_rows))
        )

    def _is_held_back(self, cause: Cause) -> bool:
        reason = self._champions.held_back
        return reason is not None and reason.cause == cause

    def _current(self, **unready: object) -> Model:
        reason, model = self._champions.held_back, self._champions.current
        if model is None:
            # Other causes may name the store, which is not the clients' business.
            untrained = reason and reason.cause == "untrained"
            unloaded = "No champion could be loaded yet. The server's log says why."
            raise _RefusedError(503, str(reason) if untrained else unloaded, **unready)
        return model

    async def _model(self, request: web.Request, **unready: object) -> Model:
        """`unready` has further fields for an answer with the status 503."""
        name, version = request.match_info["name"], request.match_info.get("version")
        champions = self._champions
        if name != self._name:
            raise _RefusedError(404, f"There is no model '{name}' here, only '{self._name}'.")
        if version is None:
            return self._current(**unready)
        model = None
        if version.isdecimal() and len(version) < 10:
            try:
                model = champions.at_hand(int(version)) or await asyncio.to_thread(
                    champions.fetch, int(version)
                )
            except SparringError as error:
                log.warning("%s@%s cannot be loaded. %s", name, version, error)
                raise _RefusedError(
                    503, f"{name}@{version} cannot be loaded now.", **unready
                ) from error
        if model is None:
            raise _RefusedError(
                404, f"{name}@{version} is not served. /v2/models/{name} lists the versions."
            )
        return model


def _inflated(body: bytes, most: int) -> bytes:
    # Some clients send deflate without its header. The first form takes that header, or gzip's.
    for window in (32 + zlib.MAX_WBITS, -zlib.MAX_WBITS):
        stream = zlib.decompressobj(window)
        try:
            data = stream.decompress(body, most + 1)
        except zlib.error:
            continue
        if len(data) > most:
            raise _RefusedError(
                413, f"A body may inflate to {most:,} bytes (--max-body-mib, --max-batch)."
            )
        if stream.eof and not stream.unused_data:
            return data
    raise _RefusedError(400, "The body is not one whole gzip or deflate stream.")
