"""The server's routes and metrics."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import cache

import prometheus_client as prometheus
from aiohttp import web

from sparring.errors import InputError, SparringError
from sparring.export.models import Model
from sparring.tools.server import protocol
from sparring.tools.server.batching import Batcher
from sparring.tools.server.champions import Champions, log
from sparring.version import code_version

Handler = Callable[[web.Request], Awaitable[web.Response]]

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class _RefusedError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    def answer(self) -> web.Response:
        return web.json_response({"error": str(self)}, status=self.status)


def application(champions: Champions, most_bytes: int) -> web.Application:
    server, app = _Server(champions, most_bytes), web.Application(client_max_size=most_bytes)
    about = {"name": "sparring", "version": code_version(), "extensions": ["binary_tensor_data"]}
    for model in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
        app.router.add_post(f"{model}/infer", server.infer)
        app.router.add_get(f"{model}/ready", server.ready)
        app.router.add_get(model, server.describe)
    app.router.add_get("/v2", _constant(about))
    # The server listens only once it has a model, and never loses it.
    app.router.add_get("/v2/health/live", _constant({"live": True}))
    app.router.add_get("/v2/health/ready", _constant({"ready": True}))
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

        gauge("sparring_generation", "The one being served.", lambda: champions.current.generation)
        gauge(
            "sparring_staleness_seconds",
            "Since the store last confirmed the generation being served.",
            lambda: time.time() - champions.confirmed if champions.follows else 0,
        )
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
            response = refusal.answer()
        self._seconds(response.status).observe(time.perf_counter() - started)
        return response

    async def describe(self, request: web.Request) -> web.Response:
        try:
            model = await self._model(request)
        except _RefusedError as refusal:
            return refusal.answer()
        return web.json_response(protocol.metadata(self._name, model, self._champions.versions()))

    async def ready(self, request: web.Request) -> web.Response:
        try:
            await self._model(request)
        except _RefusedError as refusal:
            return refusal.answer()
        return web.json_response({"name": self._name, "ready": True})

    async def metrics(self, request: web.Request) -> web.Response:
        body = prometheus.generate_latest(self._metrics)
        return web.Response(body=body, headers={"Content-Type": prometheus.CONTENT_TYPE_LATEST})

    async def _infer(self, request: web.Request) -> web.Response:
        body, model = await self._body(request), await self._model(request)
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

    async def _body(self, request: web.Request) -> bytes:
        try:
            if (request.content_length or 0) <= self._most_bytes:
                return await request.read()
        except web.HTTPRequestEntityTooLarge:
            pass  # It came in chunks, or compressed.
        except web.RequestPayloadError as error:
            raise _RefusedError(400, f"The body cannot be read: {error}") from error
        raise _RefusedError(413, f"A body may have {self._most_bytes:,} bytes (--max-body-mib).")

    async def _model(self, request: web.Request) -> Model:
        name, version = request.match_info["name"], request.match_info.get("version")
        champions = self._champions
        if name != self._name:
            raise _RefusedError(404, f"There is no model '{name}' here, only '{self._name}'.")
        if version is None:
            return champions.current
        model = None
        if version.isdecimal() and len(version) < 10:
            try:
                model = champions.loaded.get(int(version)) or await asyncio.to_thread(
                    champions.fetch, int(version)
                )
            except SparringError as error:
                log.warning("%s@%s cannot be loaded. %s", name, version, error)
                raise _RefusedError(503, f"{name}@{version} cannot be loaded now.") from error
        if model is None:
            raise _RefusedError(
                404, f"{name}@{version} is not served. /v2/models/{name} lists the versions."
            )
        return model
