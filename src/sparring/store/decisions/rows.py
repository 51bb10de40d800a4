"""The rows of the decision log, as NumPy records, and the checksummed files that hold them."""

import hashlib
import io
import json
import re
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from sparring.store.line import Line
from sparring.store.store import LINES, Store

NO_CANARY = -1
DECIDED = {
    "time": "f8",  # Seconds since the epoch
    "serial": "u8",  # With the time, this is the decision's id.
    "replica": "u8",
    "generation": "i4",  # The one that acted
    "canary": "i4",  # The generation on trial when the row was routed, or NO_CANARY
    "share": "f8",  # The canary's share then, or 0
    "explore": "f8",  # The setting by which it was drawn
    "episode": "u8",  # A hash of the client's name for it, or 0
    "probability": "f8",
}
"""The columns of a decision, beside `action` and the observation's parts under their own names."""
JOINED = {
    "position": "i8",  # The number of rows that were settled before it
    "reward": "f8",
    "missing": "?",  # No reward came in time, so `reward` is the default.
    "done": "?",
    "step": "i4",  # From 0 in its episode. It skips a number where rows may be lost.
    "episode_name": "u8",  # What its `episode` was before it was settled
}
"""What a settled row has too. Its `episode` is then the `serial` of the episode's first row."""
OWN_COLUMNS = frozenset([*DECIDED, *JOINED, "action"])
REWARD = np.dtype(
    [("made", "f8"), ("serial", "u8"), ("time", "f8"), ("reward", "f8"), ("done", "?")]
)
"""`made` and `serial` are the decision's, and `time` is when a server took the reward."""

_ID = re.compile(r"[0-9a-f]{30}")
_DIGEST_BYTES = 32


def log_key(line: Line, name: str = "") -> str:
    return f"{LINES}{line.name}/log/{name}"


def decision_id(time: float, serial: int) -> str:
    return f"{round(time * 1e6):014x}{serial:016x}"


def is_decision_id(text: object) -> bool:
    return isinstance(text, str) and _ID.fullmatch(text) is not None


def parse_id(text: str) -> tuple[float, int]:
    return int(text[:14], 16) / 1e6, int(text[14:], 16)


def observed(rows: np.ndarray) -> dict[str, np.ndarray]:
    """The observation's parts, with the mask, by the names of the server's inputs."""
    return {name: rows[name] for name in rows.dtype.names or () if name not in OWN_COLUMNS}


def table(columns: Mapping[str, np.ndarray]) -> np.ndarray:
    kind = [(name, column.dtype, column.shape[1:]) for name, column in columns.items()]
    rows = np.empty(len(next(iter(columns.values()))), kind)
    for name, column in columns.items():
        rows[name] = column
    return rows


def pack(note: dict[str, Any], *tables: np.ndarray) -> bytes:
    file = io.BytesIO()
    file.write(json.dumps(note | {"tables": len(tables)}).encode() + b"\n")
    for rows in tables:
        np.save(file, rows, allow_pickle=False)
    body = zlib.compress(file.getbuffer(), 1)
    return hashlib.sha256(body).digest() + body


def unpack(store: Store, key: str) -> tuple[dict[str, Any], list[np.ndarray]]:
    """What `pack` was given. Raises `MissingError` or `DamagedError`."""
    data = memoryview(store.objects.read(key)[0])
    if hashlib.sha256(body := data[_DIGEST_BYTES:]).digest() != data[:_DIGEST_BYTES]:
        raise store.damage(key, "does not match its checksum")
    note = json.loads((file := io.BytesIO(zlib.decompress(body))).readline())
    count = note.pop("tables")
    return note, [np.load(file, allow_pickle=False, max_header_size=1 << 24) for _ in range(count)]
