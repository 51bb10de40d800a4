"""TensorBoard's event files, in a folder or a bucket."""

import math
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

from tensorboardX import RecordWriter
from tensorboardX.proto.event_pb2 import Event

from sparring.reporting.trackers.base import Row, TrackedLine, Tracker
from sparring.store.objects.uris import is_bucket, open_objects

_UPLOAD_SECONDS = 30


class TensorBoard(Tracker):
    """Each step writes one file. A bucket gets it afresh, whole, as it grows."""

    def __init__(self, line: TrackedLine, settings: dict[str, Any]) -> None:
        super().__init__(line, settings)
        self._objects = open_objects(settings["folder"] or f"{line.store.rstrip('/')}/tensorboard")
        self._in_bucket = is_bucket(self._objects.uri)
        # TensorBoard reads a folder's files in the order of their names.
        self._key = f"{line.name}/events.out.tfevents.{time.time():.6f}.sparring"
        self._writer: RecordWriter | None = None
        self._uploaded = -math.inf

    def log(self, rows: list[Row]) -> None:
        writer = self._writer or self._open()
        for row in rows:
            event = Event(wall_time=time.time(), step=int(row["update"]))
            for name, value in row.items():
                if name != "update":
                    event.summary.value.add(tag=name, simple_value=value)
            writer.write(event.SerializeToString())
        writer.flush()
        if self._in_bucket and time.monotonic() - self._uploaded > _UPLOAD_SECONDS:
            self._upload()

    def close(self, succeeded: bool) -> None:
        if self._writer:
            self._writer.close()
            if self._in_bucket:
                self._upload()
                shutil.rmtree(self._root)

    def _open(self) -> RecordWriter:
        self._root = Path(tempfile.mkdtemp() if self._in_bucket else self._objects.uri)
        (self._root / self.line.name).mkdir(parents=True, exist_ok=True)
        self._writer = writer = RecordWriter(str(self._root / self._key))
        writer.write(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())
        return writer

    def _upload(self) -> None:
        self._objects.put(self._key, (self._root / self._key).read_bytes())
        self._uploaded = time.monotonic()
