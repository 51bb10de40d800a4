"""TFRecord frames: an 8-byte length, its checksum, the data, its checksum."""

import io
import struct
from collections.abc import Iterator
from typing import BinaryIO

import google_crc32c

from sparring.common.errors import InputError

_HEADER = 12


class DamagedShardError(InputError):
    def __init__(self, name: str, problem: str) -> None:
        super().__init__(f"The shard {name} {problem}. Copy it again from its source.")


def frame(record: bytes) -> bytes:
    length = struct.pack("<Q", len(record))
    return length + _checksum(length) + record + _checksum(record)


def read_frames(stream: BinaryIO, name: str) -> Iterator[bytes]:
    """Each record, with both checksums verified. `name` is the file's, for errors."""
    size, number = stream.seek(0, io.SEEK_END), 0
    stream.seek(0)
    while header := stream.read(_HEADER):
        number += 1
        cut_short = DamagedShardError(name, f"is cut short in record {number}")
        corrupt = DamagedShardError(name, f"fails its checksum in record {number}")
        if len(header) < _HEADER:
            raise cut_short
        if header[8:] != _checksum(header[:8]):
            raise corrupt
        (length,) = struct.unpack("<Q", header[:8])
        if stream.tell() + length + 4 > size:
            raise cut_short
        record = stream.read(length)
        if stream.read(4) != _checksum(record):
            raise corrupt
        yield record


def _checksum(data: bytes) -> bytes:
    """CRC32C, masked as TensorFlow does so that data may itself hold checksums."""
    crc = google_crc32c.value(data)
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)
