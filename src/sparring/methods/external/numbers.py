"""What the user's commands report: a JSON object of numbers on each line."""

import json
import math
from pathlib import Path

from sparring.common.redaction import redact_all
from sparring.learner.metrics import Row

MOST_NAMES = 200
_LONGEST_NAME = 100
_LARGEST = 1e150  # Its square is still finite.


class NumberLines:
    """Reads such a file, also while it grows. What is no number is left out."""

    def __init__(self, path: Path, *, null_is_nan: bool = False) -> None:
        self.problem: str | None = None
        """The first thing that was left out."""
        self._path, self._null_is_nan = path, null_is_nan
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
        return redact_all(list(filter(None, map(self._parse, data.splitlines()))))

    def _parse(self, line: bytes) -> Row:
        self._lines += 1
        where, row = f"line {self._lines}", {}
        try:
            found = json.loads(line.strip() or "{}", parse_int=float)
        except (ValueError, RecursionError):
            found = None
        if not isinstance(found, dict):
            self._note(f'{where} is not one JSON object of numbers, like {{"return": 1.5}}')
            return {}
        for name, value in found.items():
            if not (0 < len(name) <= _LONGEST_NAME and name.isprintable()):
                self._note(f"a name in {where} is not 1 to {_LONGEST_NAME} printable characters")
            elif name not in self._names and len(self._names) == MOST_NAMES:
                self._note(f"{where} passes the limit of {MOST_NAMES} names")
            elif not isinstance(value, float | bool | None):
                self._note(f"'{name}' in {where} is not a number")
            elif value is not None or self._null_is_nan:
                self._names.add(name)
                number = math.nan if value is None else float(value)  # As pandas writes NaN.
                row[name] = number * math.inf if abs(number) > _LARGEST else number
        return row

    def _note(self, problem: str) -> None:
        self.problem = self.problem or problem
