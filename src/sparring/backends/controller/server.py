"""The controller's port: its health, and train steps' requests about their workers."""

import json
import socket
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from pydantic import ValidationError

from sparring.backends.controller.workers import Request, answer
from sparring.backends.outline import ClusterRun
from sparring.common.errors import ServerError, SparringError
from sparring.common.kube import Kubernetes

_LONGEST_REQUEST = 4096


class Server(ThreadingHTTPServer):
    def __init__(
        self,
        address: tuple[str, int],
        kubernetes: Kubernetes,
        calling_from: Callable[[str, str], ClusterRun | None],
        is_healthy: Callable[[], bool],
    ) -> None:
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        self.kubernetes, self.calling_from, self.is_healthy = kubernetes, calling_from, is_healthy
        super().__init__(address, _Handler)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 30

    def do_GET(self) -> None:
        if self.path != "/healthz":
            self._send(404, "The only page is /healthz.")
        elif self.server.is_healthy():
            self._send(200, "ok")
        else:
            self._send(503, "The controller has not read the Workflows lately. See its log.")

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal() or len(length) > 9 or int(length) > _LONGEST_REQUEST:
            self._send(400, f"A request needs a Content-Length of at most {_LONGEST_REQUEST}.")
            return
        address = self.client_address[0]
        try:
            request = Request.model_validate_json(self.rfile.read(int(length)))
            if not (run := self.server.calling_from(address, request.run_id)):
                # The step tries again, since its pod may be too new to have been seen.
                raise ServerError(
                    f"Sparring's controller knows no running pod of the run {request.run_id} at "
                    f"{address}. Let no proxy stand between the two."
                )
            self._send(200, answer(self.server.kubernetes, run, request))
        except ValidationError as error:
            self._send(400, f"Sparring's controller cannot read the request: {error}")
        except SparringError as error:
            self._send((error.status or 503) if isinstance(error, ServerError) else 422, str(error))

    def _send(self, status: int, value: object) -> None:
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any, **__: Any) -> None:
        """Steps ask every few seconds."""
