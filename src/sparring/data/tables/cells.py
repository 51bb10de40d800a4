"""Numbers from a table's cells, as programs and spreadsheets write them."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from sparring.envs.host.observations import same_layout

Cells = Sequence[Any] | np.ndarray
"""One column of some rows: texts, JSON values, or an array."""

_FLAGS = {"true": 1.0, "yes": 1.0, "t": 1.0, "y": 1.0, "false": 0.0, "no": 0.0, "f": 0.0, "n": 0.0}
_DECORATION = re.compile(r"^[\s'$€£¥]+|[\s$€£¥]+$|(?<=[-(])[$€£¥]|(?<=\d)[\s'’](?=\d{3}(?!\d))")
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_WRITTEN_WITH = {
    point: re.compile(
        rf"[-+]?(\d*|[1-9]\d{{0,2}}([{group}]\d{{2,3}})*[{group}]\d{{3}})([{point}]\d*)?(e[-+]?\d+)?"
    )
    for point, group in (".,", ",.")
}
_ROUNDED, _WHOLE = re.compile(r"-?\d([.,]\d+)?[eE]\+\d+"), re.compile(r"^(-?\d+)\.0$")
_NOT_A_NUMBER = (ValueError, TypeError, OverflowError)


class AmbiguousError(ValueError):
    """A cell such as 1,234, in a file that does not show its decimal mark."""


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that most of these texts need, if any can be read with only one."""
    shown = ([m for m in ".," if _WRITTEN_WITH[m].fullmatch(_bare(cell)[0])] for cell in cells)
    needed = [marks[0] for marks in shown if len(marks) == 1]
    return max(".,", key=needed.count) if needed else None


def numbers(cells: Cells, shape: tuple[int, ...], decimal: str | None) -> np.ndarray:
    """[N, size], with NaN for a cell that does not hold numbers of this shape."""
    if decimal == "." or isinstance(cells, np.ndarray):
        with suppress(*_NOT_A_NUMBER):
            if same_layout((found := np.asarray(cells, float)).shape[1:], shape):
                return found.reshape(len(cells), -1)
    missing = np.full(math.prod(shape), np.nan)
    texts: dict[str, np.ndarray] = {}

    def row(cell: Any) -> np.ndarray:
        with suppress(*_NOT_A_NUMBER):
            if same_layout((found := value(cell, decimal)).shape, shape):
                return found.ravel()
        return missing

    def remembered(cell: str) -> np.ndarray:
        return texts[cell] if cell in texts else texts.setdefault(cell, row(cell))

    return np.array([remembered(cell) if isinstance(cell, str) else row(cell) for cell in cells])


def value(cell: Any, decimal: str | None) -> np.ndarray:
    """A cell's number or numbers. A text may list them in brackets, as JSON and NumPy print."""
    if not isinstance(cell, str):
        return np.asarray(cell, float)
    if cell.lstrip().startswith("["):
        return np.array([_number(each, ".") for each in re.findall(r"[^][,\s]+", cell)])
    return np.array(_number(cell, decimal))


def width(cells: Cells, decimal: str | None) -> int:
    """How many numbers most of the first cells hold; 0 if none holds any."""
    sizes = []
    for cell in cells[:100]:
        with suppress(*_NOT_A_NUMBER):
            if np.isfinite(found := value(cell, decimal)).all():
                sizes.append(found.size)
    return max(sizes, key=sizes.count, default=0)


def unreadable(cell: Any, shape: tuple[int, ...], decimal: str | None) -> str:
    """Why `numbers` gave NaN. It does not quote the cell, since reasons outlive their files."""
    if cell is None or (isinstance(cell, str) and not cell.strip()):
        return "is empty"
    with suppress(*_NOT_A_NUMBER):
        try:
            value(cell, decimal)
        except AmbiguousError:
            return "has a mark that may be for decimals or for thousands: set data.decimal"
    return f"is not numbers of the shape {list(shape)}" if math.prod(shape) > 1 else "is no number"


def identifiers(cells: Cells) -> list[str]:
    """As text, which is the same for 7 in a Parquet file and in a CSV.

    It is empty if there is none, or if it has been rounded, which gives several episodes one name.
    """
    is_single = isinstance(cells, np.ndarray) and cells.dtype == np.float32
    exact = 2**24 if is_single else 2**53

    def text(cell: Any) -> str:
        if isinstance(cell, float):
            return str(int(cell) if cell.is_integer() else cell) if abs(cell) < exact else ""
        return "" if cell is None else str(cell)

    listed = cells.tolist() if isinstance(cells, np.ndarray) else cells
    texts = [cell.strip() if isinstance(cell, str) else text(cell) for cell in listed]
    if "." in (joined := "".join(texts)) or "+" in joined:
        texts = ["" if _ROUNDED.fullmatch(each) else _WHOLE.sub(r"\1", each) for each in texts]
    return texts


def _bare(text: str) -> tuple[str, str]:
    """The digits, and an exponent for a percentage."""
    text = _DECORATION.sub("", unicodedata.normalize("NFKC", text).lower().replace("−", "-"))
    if negative := re.fullmatch(r"\((.+)\)|(.+)-", text):  # As in accounts.
        text = f"-{negative[1] or negative[2]}"
    return (text[:-1].rstrip(), "e-2") if text.endswith("%") else (text, "")


def _number(cell: str, decimal: str | None) -> float:
    text, exponent = _bare(cell)
    if text in _FLAGS:
        return _FLAGS[text]
    if decimal is None and _AMBIGUOUS.fullmatch(text):
        raise AmbiguousError
    for mark in decimal or ".,":
        if _WRITTEN_WITH[mark].fullmatch(text):
            return float(text.replace("," if mark == "." else ".", "").replace(",", ".") + exponent)
    raise ValueError
