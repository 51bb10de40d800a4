"""From a main line to records in which every move is legal by our rules."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from sparring.common.errors import InputError
from sparring.games.go.host import COLUMNS, EMPTY, Board, handicap_points, vertex
from sparring.games.go.sgf.grammar import MOVES, SETUP, GameTree, Node, decode, scan
from sparring.games.go.sgf.spellings import FOX_STEP, fox_komi, parse_komi, parse_result, plain
from sparring.games.go.table import GoTable
from sparring.games.record import BLACK, WHITE, Moves, Record
from sparring.games.table import IllegalMoveError

_MOST_MOVES = 2_000
"""Training pads every game of a chunk to the longest. Self-play ends at 723 moves on 19×19."""
_COLOURS = {"B": BLACK, "W": WHITE, "AB": BLACK, "AW": WHITE, "AE": EMPTY}


class UnusableError(InputError):
    """Its message says why a game cannot be used."""


@dataclass(frozen=True)
class SgfGame:
    size: int
    komi: float
    winner: int | None
    moves: int
    """On the main line, passes included."""
    records: list[Record]
    """One, unless setup in mid-game, a suicide or an immediate ko retake starts another."""
    board: Board
    """The last position."""
    to_play: int

    def table(self) -> GoTable:
        """The last position, with the moves that can be taken back from it."""
        for record in self.records[-1:]:
            table = GoTable(Board(self.size, record.setup), self.komi)
            for colour, point in record.made():
                table.play(colour, point)
            if table.board.stones == self.board.stones:
                return table
        return GoTable(self.board, self.komi)


def parse_game(text: str | bytes, *, stop_after: int | None = None) -> SgfGame:
    """The first game in an SGF text, up to move `stop_after`. Raises `UnusableError`."""
    for tree in scan(text if isinstance(text, str) else decode(text)):
        return replay(tree, stop_after)
    raise UnusableError("it holds no SGF game")


def replay(tree: GameTree, stop_after: int | None = None) -> SgfGame:
    if tree.problem:
        raise UnusableError(tree.problem)
    # Game information may stand in any node; its first appearance counts.
    info = {name: values[0] for node in reversed(tree.nodes) for name, values in reversed(node)}
    if plain(info.get("GM", "")) not in ("", "1", "go"):
        raise UnusableError(f"it is not Go: {_quoted('GM', info['GM'])}")
    size = _size(info.get("SZ", ""))
    winner, margin = parse_result(info.get("RE", ""))
    komi = _komi(tree.nodes, info, size, 0.0 if winner == 0 else margin)
    if komi is None:  # The result would teach a wrong value.
        komi, winner, margin = 0.0, None, None
    played = _play(tree.nodes, info, size, stop_after)
    records = played.records(komi, winner, margin)
    return SgfGame(size, komi, winner, played.count, records, played.board, played.to_play)


def _komi(nodes: list[Node], info: dict[str, str], size: int, margin: float | None) -> float | None:
    """None if it is not understood, or cannot be what the game was played with."""
    # Japanese editors keep it in KO.
    komi = parse_komi(info["KM"]) if "KM" in info else parse_komi(info.get("KO", "")) or 0.0
    if komi is None:
        return None
    properties = [(name, values[0]) for node in nodes for name, values in node]
    if any(name == "AP" and "foxwq" in plain(value) for name, value in properties):
        is_even = plain(info.get("HA", "")) in ("", "0") and "AB" not in info
        return fox_komi(komi, plain(info.get("RU", "")) in ("chinese", "cn"), is_even, margin)
    # Fox's values survive in files that another editor has saved without its name.
    contradicted = "KM" in info and komi % FOX_STEP == 0 and (margin or 0) % 1 == 0.5
    return None if contradicted or abs(komi) > max(size * size, FOX_STEP) else komi


def _play(
    nodes: list[Node], info: dict[str, str], size: int, stop_after: int | None
) -> "_Stretches":
    stretches = _Stretches(size)
    stretches.set_up(_implied_handicap(nodes, info, size))
    for node in nodes:
        if setup := [(name, values) for name, values in node if name in SETUP]:
            stretches.set_up(dict(_setup_stones(setup, size)))
        for name, values in node:
            if name == "PL" and (player := plain(values[0])[:1]) in ("b", "w", "1", "2"):
                stretches.to_play = BLACK if player in "b1" else WHITE
            if name in MOVES and values[0].lower() != "resign":
                if stretches.count == stop_after:
                    stretches.to_play = _COLOURS[name]
                    return stretches
                stretches.play(_COLOURS[name], _move(name, values, size, stretches.count + 1))
    return stretches


class _Stretches:
    """A game as runs of legal moves, each from its own starting position."""

    def __init__(self, size: int) -> None:
        self.board = Board(size)
        self.count = 0
        self.to_play = BLACK
        self._runs: list[tuple[Board, Moves]] = []
        self._broken = True

    def set_up(self, stones: dict[int, int]) -> None:
        for point, colour in stones.items():
            if self.board.stones[point] != colour:
                self.board.stones[point], self.board.ko, self._broken = colour, None, True
        if not self.count and set(self.board.stones) == {EMPTY, BLACK}:
            self.to_play = WHITE

    def play(self, colour: int, point: int) -> None:
        if self.count == _MOST_MOVES:
            raise UnusableError(f"it has over {_MOST_MOVES:,} moves")
        if self._broken:
            self._runs.append((self.board.copy(), []))
        self.count, self.to_play, self._broken = self.count + 1, -colour, False
        try:
            self.board.play(colour, point)
        except IllegalMoveError as error:
            if self.board.stones[point]:
                where = vertex(point, self.board.size)
                raise UnusableError(f"move {self.count}, {where}, is on a stone") from error
            self.board.force(colour, point)
            self._broken = True
        else:
            self._runs[-1][1].append((colour, point))

    def records(self, komi: float, winner: int | None, margin: float | None) -> list[Record]:
        return [
            replace(Record.of(moves, komi, start.stones), winner=winner, margin=margin)
            for start, moves in self._runs
            if moves and not start.has_stones_without_liberties()
        ]


def _size(value: str) -> int:
    found = re.fullmatch(
        r"([0-9]{1,3})(?:\.0*|\s*路|\s*[:x×*]\s*([0-9]{1,3}))?", plain(value) or "19"
    )
    if not found or not 2 <= int(found[1]) <= len(COLUMNS):
        raise UnusableError(f"{_quoted('SZ', value)} is not a board size from 2 to {len(COLUMNS)}")
    if found[2] and int(found[2]) != int(found[1]):
        raise UnusableError(f"its board is not square: {_quoted('SZ', value)}")
    return int(found[1])


def _implied_handicap(nodes: list[Node], info: dict[str, str], size: int) -> dict[int, int]:
    """Old servers write `HA` alone, meaning the standard points, and White moves first."""
    stones = plain(info.get("HA", ""))
    if not re.fullmatch("[0-9]{1,3}", stones) or int(stones) < 2:
        return {}
    first = next((name for node in nodes for name, _ in node if name in (*MOVES, "AB")), None)
    if first != "W" or any(name == "AB" for name, _ in next(n for n in nodes if "W" in dict(n))):
        return {}
    if (points := handicap_points(int(stones), size)) is None:
        raise UnusableError(f"HA[{stones}] has no stones and no standard placement")
    return dict.fromkeys(points, BLACK)


def _setup_stones(setup: Node, size: int) -> Iterator[tuple[int, int]]:
    for name, values in sorted(setup, key=lambda item: SETUP.index(item[0])):
        for value in filter(str.strip, values):
            first, _, last = value.partition(":")
            corners = _point(first, size), _point(last or first, size)
            if corners[0] is None or corners[1] is None:
                raise UnusableError(f"{_quoted(name, value)} is not on a {size}×{size} board")
            rows, columns = map(sorted, zip(corners[0], corners[1], strict=True))
            for row in range(rows[0], rows[1] + 1):
                for column in range(columns[0], columns[1] + 1):
                    yield row * size + column, _COLOURS[name]


def _move(name: str, values: list[str], size: int, number: int) -> int:
    if len(values) > 1:
        raise UnusableError(f"move {number} names {len(values)} points")
    if point := _point(values[0], size):
        return point[0] * size + point[1]
    if values[0].strip().lower() in ("", "tt", "pass"):
        return size * size
    raise UnusableError(
        f"move {number}, {_quoted(name, values[0])}, is not on a {size}×{size} board"
    )


def _point(value: str, size: int) -> tuple[int, int] | None:
    """Row and column. Capitals name points only on boards past 26×26, so here they are folded."""
    letters = "".join(value.lower().split())
    if len(letters) != 2:
        return None
    column, row = (ord(letter) - ord("a") for letter in letters)
    return (row, column) if 0 <= row < size and 0 <= column < size else None


def _quoted(name: str, value: str) -> str:
    return f"{name}[{repr(value[:20])[1:-1]}]"
