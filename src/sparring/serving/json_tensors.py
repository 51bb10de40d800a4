"""Reads the `data` lists of a JSON request without a Python object for every value.

A general parser spends up to a hundred bytes on each value or inner list, before anything can be
checked. So the lists are cut out as text, the small rest is parsed, and a long list is read piece
by piece once its shape has been found right.
"""

import re
import secrets
from collections.abc import Iterator

import numpy as np
from pydantic_core import from_json

from sparring.common.errors import InputError

_STRING = rb'"[^"\\]*+(?:\\.[^"\\]*+)*"'
# Other strings are passed over whole, so that the key is never found inside one. A list that
# begins with text, as an episode's names do, stays in the rest.
_UP_TO_DATA = re.compile(
    rb'[^"]*+(?:%b[^"]*+)*?"data"\s*+:\s*+(?=\[)(?![\s\[]*+")' % _STRING, re.DOTALL
)
_VALUES_AS_ZEROS = bytes(byte if byte in b"[]," else ord("0") for byte in range(256))
# A pattern that starts with one rare byte is found many times faster than one with a choice.
_VALUE_BEFORE, _VALUE_AFTER = re.compile(rb"\[(?<=0.)"), re.compile(rb"\]0")
_MARK = secrets.token_hex(4)
_PIECE_BYTES = 1 << 16
_DEEPEST = 32


def cut_out_data(body: bytes, end: int, most_bytes: int) -> tuple[bytes, dict[str, bytes]]:
    """The JSON in `body[:end]` with a mark in place of each list, and the lists by their marks."""
    rest, lists, start = bytearray(), dict[str, bytes](), 0
    while found := _UP_TO_DATA.match(body, start, min(end, start + most_bytes - len(rest))):
        first, last = found.end(), end
        for stop in (b'"', b"{", b"}"):  # A list of numbers has none of these.
            last = at if (at := body.find(stop, first, last)) >= 0 else last
        text = body[first : body.rfind(b"]", first, last) + 1]
        if not text or (text.find(b"[", 1) > 0 and text.count(b"[") != text.count(b"]")):
            raise InputError("An input's data must be a whole list of finite numbers, and no text.")
        mark = f"{_MARK}{len(lists)}"
        rest += b'%b"%b"' % (found[0], mark.encode())
        lists[mark], start = text, first + len(text)
    if len(rest) + end - start > most_bytes:
        raise InputError(
            f"Apart from its inputs' data, a request's JSON may have {most_bytes:,} bytes."
        )
    return bytes(rest + body[start:end]), lists


def _holds(text: bytes, count: int) -> bool:
    """Whether a list is flat or evenly nested, and has `count` values in all."""
    if text.count(b",") + 1 != count:
        return False
    if text.find(b"[", 1) < 0 and text.find(b"]") == len(text) - 1:
        return True
    zeroed = text.translate(_VALUES_AS_ZEROS, b" \t\r\n")
    outline, inner = zeroed.translate(None, b"0"), b""
    depth = len(outline) - len(outline.lstrip(b"["))
    if depth > _DEEPEST or _VALUE_BEFORE.search(zeroed) or _VALUE_AFTER.search(zeroed):
        return False
    for level in range(1, depth + 1):
        # The first list of this level must repeat the first list of the level below.
        first = outline[depth - level : outline.find(b"]" * level) + level]
        others = (len(first) - 1) // (len(inner) + 1) - 1
        if first != b"[" + (inner + b",") * others + inner + b"]":
            return False
        inner = first
    return inner == outline


def pieces(text: bytes, count: int) -> Iterator[np.ndarray]:
    """The values of a list that should have `count`. Raises `ValueError` if it is malformed."""
    if len(text) <= _PIECE_BYTES:
        yield np.array(from_json(text))
        return
    if not _holds(text, count):
        raise ValueError("the list is uneven, or of another size")
    start = 0
    while start < len(text):
        if (end := text.find(b",", start + _PIECE_BYTES)) < 0:
            end = len(text)
        flat = text[start:end].replace(b"[", b" ").replace(b"]", b" ")
        if not (values := from_json(b"[%b]" % flat)):
            raise ValueError("a value is missing")
        yield np.array(values)
        start = end + 1
