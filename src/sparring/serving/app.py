"""The server's routes and metrics."""

import asyncio
import json
import time
import zlib
from collections.abc import Awaitable, Callable, Mapping
from functools import cache

import prometheus_client as prometheus
from aiohttp import web

from sparring.common.errors import InputError, SparringError
from sparring.common.version import code_version
from sparring.export.exploring import GENERATION, Exploring
from sparring.export.models import Model
from sparring.serving import protocol, rewards
from sparring.serving.batching import Batcher
from sparring.serving.champions import Champions, Serving, log
from sparring.serving.decisions import Decisions
from sparring.serving.metrics import State
from sparring.store.watched import canaries, newest_canary

Handler = Callable[[web.Request], Awaitable[web.Response]]

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class _RefusedError(web.HTTPException):
    """aiohttp answers with the exception that a handler raises."""

    def __init__(self, status: int, message: str, **more: object) -> None:
        self.status_code = status
        text = json.dumps({**more, "error": message})
        super().__init__(text=text, content_type="application/json")


def application(champions: Champions, most_bytes: int, access: rewards.Access) -> web.Application:
    server = _Server(champions, most_bytes, access)
    app = web.Application(client_max_size=most_bytes)
    app.on_cleanup.append(server.close)
    about = {"name": "sparring", "version": code_version(), "extensions": ["binary_tensor_data"]}
    for model in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
        app.router.add_post(f"{model}/infer", server.infer)
        app.router.add_get(f"{model}/ready", server.ready)
        app.router.add_get(model, server.describe)
    app.router.add_post("/v2/models/{name}/rewards", server.reward)
    app.router.add_get("/v2/models/{name}/canary", server.canary)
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
    def __init__(self, champions: Champions, most_bytes: int, access: rewards.Access) -> None:
        self._champions, self._name, self._most_bytes = champions, champions.line.name, most_bytes
        self._batcher, self._access = Batcher(champions.most_rows), access
        self._decisions = Decisions(champions, self._batcher)
        self._metrics = metrics = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=metrics)
        metrics.register(State(champions, self._decisions))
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
        model, _ = await self._model(request)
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

    async def reward(self, request: web.Request) -> web.Response:
        try:
            return await self._reward(request)
        except _RefusedError as refusal:
            challenge = {"WWW-Authenticate": "Bearer"} if refusal.status == 401 else None
            return web.json_response(text=refusal.text, status=refusal.status, headers=challenge)

    async def canary(self, request: web.Request) -> web.Response:
        """The verdict on `?generation=N`, or else on the newest canary that has begun."""
        self._require_name(request)
        champions, wanted = self._champions, request.query.get("generation")
        if not champions.follows:
            raise _RefusedError(404, "A server of one fixed generation knows of no canary.")
        trials = canaries(champions.registry, champions.watched) if champions.registry else {}
        by_text = {str(number): trial for number, trial in trials.items()}
        if not (trial := newest_canary(trials) if wanted is None else by_text.get(wanted)):
            which = "" if wanted is None else f" of generation {wanted[:20]}"
            raise _RefusedError(404, f"'{self._name}' has had no canary{which}.")
        return web.json_response(trial.model_dump(mode="json"))

    async def close(self, app: web.Application) -> None:
        self._decisions.close()

    async def _reward(self, request: web.Request) -> web.Response:
        self._require_name(request)
        if self._access.is_closed:
            raise _RefusedError(
                403, f"Off loopback, the server takes rewards only with ${rewards.TOKEN_VARIABLE}."
            )
        if not self._access.admits(request.headers.get("Authorization", "")):
            raise _RefusedError(401, "Send the header 'Authorization: Bearer TOKEN'.")
        if not (production := self._champions.production):
            self._current()
            raise _RefusedError(404, f"'{self._name}' has no `production` section to take rewards.")
        body = await self._body(request, lambda: rewards.MOST_BYTES)
        if len(body) > rewards.MOST_BYTES:
            raise _RefusedError(413, f"Send rewards in lists of {rewards.MOST_BYTES:,} bytes.")
        try:
            sound, faults = rewards.read_rewards(body, production.reward.bounds)
        except InputError as error:
            raise _RefusedError(400, str(error)) from error
        if sound and not self._decisions.reward(sound, production):
            raise _RefusedError(503, "The log's buffer is full. Send these rewards again later.")
        if faults:
            first, fault = next(iter(faults.items()))
            message = f"The item at index {first} is refused: {fault}. All sound ones are taken."
            raise _RefusedError(400, message, accepted=len(sound), refused=list(faults))
        return web.json_response({"accepted": len(sound)})

    async def _infer(self, request: web.Request) -> web.Response:
        model, serving = await self._model(request)
        most_rows, generation = self._champions.most_rows, model.generation
        body = await self._body(request, lambda: protocol.largest_request(model, most_rows))
        length = request.headers.get(protocol.JSON_LENGTH)
        try:
            asked = protocol.read_request(body, length, model, most_rows)
            if isinstance(model, Exploring):
                outputs = await self._decisions.decide(model, serving, asked)
                generation = int(outputs[GENERATION][0])
            else:
                outputs = await self._batcher.submit(model, asked.inputs, asked.rows)
        except InputError as error:
            raise _RefusedError(400, str(error)) from error
        except Exception as error:
            message = f"{self._name}@{model.generation} failed on this request: {error}"
            log.error(message)
            raise _RefusedError(500, message) from error
        head, *tensors = protocol.write_answer(self._name, generation, asked, outputs)
        if not tensors:
            return web.Response(body=head, content_type="application/json")
        return web.Response(
            body=b"".join([head, *tensors]), headers={protocol.JSON_LENGTH: str(len(head))}
        )

    async def _body(self, request: web.Request, inflated: Callable[[], int]) -> bytes:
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
        return _inflated(body, min(most, inflated()))

    def _current(self, **unready: object) -> Serving:
        reason, serving = self._champions.held_back, self._champions.serving
        if serving is None:
            # Other causes may name the store, which is not the clients' business.
            message = "No champion could be loaded yet. The server's log says why."
            if reason and reason.cause == "untrained":
                message = str(reason)
            elif reason and reason.cause == "missing":
                message = f"The line '{self._name}' does not exist yet, so the server waits for it."
            raise _RefusedError(503, message, **unready)
        return serving

    def _require_name(self, request: web.Request) -> None:
        if (name := request.match_info["name"]) != self._name:
            raise _RefusedError(404, f"There is no model '{name}' here, only '{self._name}'.")

    async def _model(self, request: web.Request, **unready: object) -> tuple[Model, Serving | None]:
        """The second is None if a version is named. `unready` has more fields for a 503."""
        self._require_name(request)
        name, version, champions = self._name, request.match_info.get("version"), self._champions
        if version is None:
            serving = self._current(**unready)
            return serving.front, serving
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
        return model, None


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
