"""A stand-in for Google Cloud Storage's JSON API on loopback, for the real client to talk to.

It enforces generations, pages its listings, and fails the requests that a test tells it to.
"""

import base64
import itertools
import json
import math
import random
import re
import threading
import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import google_crc32c

BUCKET = "sparring-test"


@dataclass(frozen=True)
class Fault:
    status: int | None = 503
    """None hangs up: half way through the answer if the request was applied, else before it."""
    applied: bool = False
    meanwhile: object = None
    """Called before the client learns of the failure."""


def one_in_five(seed):
    """Refusals and cut connections, both before and after the request takes effect."""
    rng = random.Random(seed)
    faults = [Fault(code, applied) for code in (429, 500, 503, None) for applied in (False, True)]
    return lambda method, path: rng.choice(faults) if rng.random() < 0.2 else None


class GcsServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.env = {"STORAGE_EMULATOR_HOST": self.url}
        self.page_size = 7
        self.bytes_per_second = math.inf
        """How fast it takes a request's body."""
        self.fault = lambda method, path: None
        self.ignores = set()
        """Which of the conditions `create` and `replace` to ignore, as some servers do."""
        self.served = Counter()
        """Requests by their `Fault`; None counts the sound ones."""
        self.objects, self._uploads = {}, {}
        self._generations = itertools.count(time.time_ns() // 1000)
        self.lock = threading.Lock()

    def answer(self, method, url, headers, body):
        path, query = urlsplit(url).path, dict(parse_qsl(urlsplit(url).query))
        found = re.fullmatch(r"(?:/upload|/download)?/storage/v1/b/([^/]+)/o(?:/(.+))?", path)
        if not found or found[1] != BUCKET:
            return _error(404, "The specified bucket does not exist.")
        if method == "PUT":
            return self._continue_upload(query["upload_id"], headers, body)
        if method == "POST" and query["uploadType"] == "resumable":
            upload = str(next(self._generations))
            self._uploads[upload] = (json.loads(body), query, bytearray())
            return 200, {"Location": f"{self.url}{path}?upload_id={upload}"}, b""
        if method == "POST":
            boundary = headers.get_param("boundary").encode()
            parts = [
                part.split(b"\r\n\r\n", 1)[1][:-2] for part in body.split(b"--" + boundary)[1:3]
            ]
            return self._write(json.loads(parts[0]), query, parts[1])
        if not found[2]:
            return self._list(query)
        name = unquote(found[2])
        if name not in self.objects:
            return _error(404, f"No such object: {BUCKET}/{name}")
        if method == "DELETE":
            del self.objects[name]
            return 204, {}, b""
        resource, data = self.objects[name]
        if query.get("alt") != "media":
            return _json(resource)
        crc = f"crc32c={resource['crc32c']}"
        return 200, {"X-Goog-Generation": resource["generation"], "X-Goog-Hash": crc}, data

    def _continue_upload(self, upload, headers, body):
        fields, query, data = self._uploads[upload]
        data += body
        if headers["Content-Range"].rpartition("/")[2] != str(len(data)):
            return 308, {"Range": f"bytes=0-{len(data) - 1}"}, b""
        return self._write(fields, query, bytes(self._uploads.pop(upload)[2]))

    def _write(self, fields, query, data):
        name, wanted = fields["name"], query.get("ifGenerationMatch")
        present = self.objects[name][0]["generation"] if name in self.objects else "0"
        ignored = ("create" if wanted == "0" else "replace") in self.ignores
        if wanted not in (None, present) and not ignored:
            return _error(412, "A precondition did not hold.")
        resource = {
            "name": name,
            "bucket": BUCKET,
            "size": str(len(data)),
            "generation": str(next(self._generations)),
            "updated": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            "crc32c": base64.b64encode(google_crc32c.Checksum(data).digest()).decode(),
            "metadata": fields.get("metadata", {}),
        }
        self.objects[name] = resource, data
        return _json(resource)

    def _list(self, query):
        prefix, delimiter = query.get("prefix", ""), query.get("delimiter")
        entries = {}
        for name in sorted(name for name in self.objects if name.startswith(prefix)):
            if delimiter and (end := name.find(delimiter, len(prefix))) >= 0:
                entries[name[: end + 1]] = None
            else:
                entries[name] = self.objects[name][0]
        rest = [name for name in entries if name > query.get("pageToken", "")]
        names = rest[: self.page_size]
        page = {
            "items": [entries[name] for name in names if entries[name]],
            "prefixes": [name for name in names if not entries[name]],
            "nextPageToken": names[-1] if len(rest) > len(names) else None,
        }
        return _json({field: value for field, value in page.items() if value})


def _json(value, status=200):
    return status, {"Content-Type": "application/json"}, json.dumps(value).encode()


def _error(status, message):
    return _json({"error": {"code": status, "message": message}}, status)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _serve(self):
        server = self.server
        body, length = bytearray(), int(self.headers.get("Content-Length", 0))
        while block := self.rfile.read(min(length - len(body), 1 << 18)):
            body += block
            time.sleep(len(block) / server.bytes_per_second)
        if len(body) < length:
            self.close_connection = True
            return
        body = bytes(body)
        with server.lock:
            fault = server.fault(self.command, unquote(self.path))
            server.served[fault] += 1
            if not fault or fault.applied:
                status, headers, data = server.answer(self.command, self.path, self.headers, body)
        if fault and fault.meanwhile:
            fault.meanwhile()
        if fault and fault.status:
            status, headers, data = _error(fault.status, "Injected failure")
        elif fault:
            self.close_connection = True
            if not fault.applied:
                return
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(data)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data[: len(data) // 2] if fault and not fault.status else data)

    do_GET = do_POST = do_PUT = do_DELETE = _serve

    def log_message(self, *arguments):
        pass


@contextmanager
def gcs_server():
    with GcsServer() as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True)
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
