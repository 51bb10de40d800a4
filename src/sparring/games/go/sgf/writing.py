"""Writing a game as SGF (FF[4], UTF-8)."""

from sparring.games.record import BLACK, WHITE, Record

_MOVES_PER_LINE = 12


def to_sgf(
    record: Record, black: str, white: str, *, result: str | None = None, comment: str = ""
) -> str:
    """One game tree. `result`, such as `W+R`, replaces the one that the record implies."""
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
        "RE": result or result_text(record.winner, record.margin),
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
    lines = ["".join(moves[i : i + _MOVES_PER_LINE]) for i in range(0, len(moves), _MOVES_PER_LINE)]
    return "\n".join([f"(;{head}", *lines]) + ")\n"


def result_text(winner: int | None, margin: float | None) -> str:
    """`B+2.5`, `W+`, `0` or `?`, as SGF and GTP spell a result."""
    if not winner:
        return "?" if winner is None else "0"
    return ("B+" if winner == BLACK else "W+") + (f"{abs(margin):g}" if margin else "")


def _letters(point: int, size: int) -> str:
    row, column = divmod(point, size)
    return "" if row == size else chr(ord("a") + column) + chr(ord("a") + row)


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace("]", "\\]")
