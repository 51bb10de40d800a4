"""What the user's commands report: a JSON object of numbers on each line."""

import json
import math
from pathlib import Path

from sparring.learner.metrics import Row

MOST_NAMES = 200
_LONGEST_NAME = 100


class NumberLines:
    """Reads such a file, also while it grows. Raises `ValueError`, which names the line."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._read, self._lines = 0, 0
        self._names: set[str] = set()

    def new_rows(self, *, final: bool) -> list[Row]:
        """Unless the file is `final`, a line counts once it is ended."""
        if not self._path.is_file():
            return []
        with self._path.open("rb") as file:
            file.seek(self._read)
            data = file.read()
        data = data if final else data[: data.rfind(b"\n") + 1]
        self._read += len(data)
        rows = []
        for line in data.splitlines():
            self._lines += 1
            if line.strip():
                rows.append(self._parse(line))
        return rows

    def _parse(self, line: bytes) -> Row:
        where = f"line {self._lines}"
        try:
            row = json.loads(line, parse_int=float)
        except (ValueError, RecursionError):
            row = None
        if not isinstance(row, dict) or not row:
            raise ValueError(f'{where} is not one JSON object of numbers, like {{"return": 1.5}}')
        self._names |= row.keys()
        if len(self._names) > MOST_NAMES or max(map(len, row)) > _LONGEST_NAME:
            raise ValueError(
                f"{where} passes {MOST_NAMES} names, or {_LONGEST_NAME} letters in one"
            )
        for name, value in row.items():
            if not isinstance(value, float | bool | None):
                raise ValueError(f"'{name}' in {where} is not a number")
        # JavaScript and pandas write NaN as null.
        return {name: math.nan if value is None else float(value) for name, value in row.items()}
