"""S3 servers that differ in the If-Match that they take, as a stand-in on loopback."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from sparring.common.errors import StoreError
from sparring.store.objects import PreconditionError
from sparring.store.objects.conditions import require_conditional_writes
from sparring.store.objects.uris import open_objects
from tests.support.s3 import client_env

pytest.importorskip("boto3")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def serve(self):
        body, objects = self.rfile.read(int(self.headers["Content-Length"] or 0)), self.server.held
        data, status = objects.get(self.path), 200
        etag = hashlib.md5(data or b"", usedforsecurity=False).hexdigest()
        if self.command == "PUT":
            stale = self.headers["If-Match"] not in (None, self.server.form.format(etag))
            if stale or (self.headers["If-None-Match"] and data is not None):
                status = 412
            else:
                objects[self.path] = body
        elif data is None:
            status = 404
        elif self.command == "DELETE":
            del objects[self.path]
        answer = data if (self.command, status) == ("GET", 200) else b""
        self.send_response(status)
        self.send_header("ETag", f'"{etag}"')
        self.send_header("Content-Length", len(answer))
        self.end_headers()
        self.wfile.write(answer)

    do_GET = do_HEAD = do_PUT = do_DELETE = serve

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.held = {}
        for name, value in client_env(f"http://127.0.0.1:{server.server_port}").items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("form", ["{}", '"{}"'])
def test_either_form_works_and_a_stale_version_loses(server, form):
    server.form = form
    require_conditional_writes(objects := open_objects("s3://bucket"))
    objects.create("key", b"first")
    version = objects.read("key")[1]
    open_objects("s3://bucket").replace("key", b"second", version)  # As a later step would.
    for writer in (objects, open_objects("s3://bucket")):
        with pytest.raises(PreconditionError):
            writer.replace("key", b"stale", version)
    assert server.held == {"/bucket/key": b"second"}


def test_a_server_that_takes_neither_is_blamed_and_no_other_writer(server):
    server.form = "W/{}"
    with pytest.raises(StoreError, match="refuses a conditional write whose condition holds"):
        require_conditional_writes(open_objects("s3://bucket"))
