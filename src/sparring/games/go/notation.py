"""Writing a game as SGF (FF[4], UTF-8)."""

from sparring.games.notation import Notation
from sparring.games.record import BLACK, WHITE, Record

_MOVES_PER_LINE = 12


class _Sgf(Notation):
    suffix = ".sgf"

    def result(self, record: Record) -> str:
        """`B+2.5`, `0` or `?`, as SGF and GTP spell it. A win that was not counted is `W+R`."""
        if not record.winner:
            return "?" if record.winner is None else "0"
        margin = "R" if record.margin is None else f"{abs(record.margin):g}"
        return f"{self.side(record.winner)[0]}+{margin}"

    def write(self, record: Record, black: str, white: str, comment: str = "") -> str:
        root = {
            "GM": "1",
            "FF": "4",
            "CA": "UTF-8",
            "AP": "Sparring",
            "SZ": str(record.size),
            "KM": f"{record.komi:g}",
            "RU": "Chinese",  # the best-known name for area scoring without suicide
            "PB": black,
            "PW": white,
            "RE": self.result(record),
            "C": comment,
        }
        head = "".join(f"{name}[{_escaped(value)}]" for name, value in root.items() if value)
        for name, colour in (("AB", BLACK), ("AW", WHITE)):
            if points := (record.setup == colour).nonzero()[0].tolist():
                head += name + "".join(f"[{_letters(point, record.size)}]" for point in points)
        moves = [
            f";{'B' if colour == BLACK else 'W'}[{_letters(point, record.size)}]"
            for colour, point in zip(record.colours.tolist(), record.moves.tolist(), strict=True)
        ]
        lines = [
            "".join(moves[i : i + _MOVES_PER_LINE]) for i in range(0, len(moves), _MOVES_PER_LINE)
        ]
        return "\n".join([f"(;{head}", *lines]) + ")\n"


SGF = _Sgf("go", ("Black", "White"))


def _letters(point: int, size: int) -> str:
    row, column = divmod(point, size)
    return "" if row == size else chr(ord("a") + column) + chr(ord("a") + row)


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace("]", "\\]")
