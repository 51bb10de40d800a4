"""Our side of the Go Text Protocol, version 2: any player as an engine."""

import inspect
import math
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TextIO

from sparring.common.seeds import Seed
from sparring.data.archives import LARGEST_FILE
from sparring.games.go.host import (
    EMPTY,
    Board,
    handicap_points,
    parse_colour,
    parse_vertex,
    vertex,
)
from sparring.games.go.notation import SGF
from sparring.games.go.sgf.games import UnusableError, parse_game
from sparring.games.go.table import GoTable
from sparring.games.record import BLACK
from sparring.games.table import IllegalMoveError, Mover

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\ufeff]")


class _RefusedError(Exception):
    """The command fails, with the protocol's words for why."""


class GtpServer:
    """Each method `gtp_NAME` is a command, and takes that command's words."""

    def __init__(self, mover: Mover, size: int, komi: float, version: str, seed: Seed) -> None:
        self._mover, self._size, self._version, self._seed = mover, size, version, seed
        self._table = GoTable(Board(size), komi)
        self._moves_chosen = 0
        self._commands: dict[str, Callable[..., str | None]] = {
            name.removeprefix("gtp_"): getattr(self, name)
            for name in dir(self)
            if name.startswith("gtp_")
        }

    def serve(self, lines: Iterable[str], out: TextIO) -> None:
        """Answers until `quit` or the end of the input."""
        for line in lines:
            words = _CONTROL.sub("", line).partition("#")[0].split()
            if not words:
                continue
            number = words.pop(0) if re.fullmatch("[0-9]+", words[0]) else ""
            try:
                answer = f"={number} {self._run(words) or ''}"
            except _RefusedError as error:
                answer = f"?{number} {error}"
            print(answer, end="\n\n", file=out, flush=True)
            if words == ["quit"]:
                return

    def _run(self, words: list[str]) -> str | None:
        if not words or words[0] not in self._commands:
            raise _RefusedError("unknown command")
        command, arguments = self._commands[words[0]], words[1:]
        try:
            inspect.signature(command).bind(*arguments)
        except TypeError as error:
            raise _RefusedError("syntax error") from error
        return command(*arguments)

    def gtp_protocol_version(self) -> str:
        return "2"

    def gtp_name(self) -> str:
        return "Sparring"

    def gtp_version(self) -> str:
        return self._version

    def gtp_known_command(self, name: str) -> str:
        return str(name in self._commands).lower()

    def gtp_list_commands(self) -> str:
        return "\n".join(self._commands)

    def gtp_quit(self) -> None:
        """`serve` stops once it has answered."""

    def gtp_boardsize(self, size: str) -> None:
        if _integer(size) != self._size:
            raise _RefusedError("unacceptable size")
        self.gtp_clear_board()

    def gtp_query_boardsize(self) -> str:
        return str(self._size)

    def gtp_clear_board(self) -> None:
        self._table = GoTable(Board(self._size), self._table.komi)

    def gtp_komi(self, komi: str) -> None:
        self._table.komi = _number(komi)

    def gtp_play(self, colour: str, move: str) -> None:
        player, point = _colour(colour), self._point(move)
        if point is None:
            raise _RefusedError("illegal move")
        try:
            self._table.play(player, point)
        except IllegalMoveError as error:
            raise _RefusedError("illegal move") from error

    def gtp_reg_genmove(self, colour: str) -> str:
        return vertex(self._choose(self._table, _colour(colour)), self._size)

    def gtp_genmove(self, colour: str) -> str:
        point = self._choose(self._table, _colour(colour))
        self._table.play(_colour(colour), point)
        return vertex(point, self._size)

    def gtp_undo(self) -> None:
        if not self._table.moves:
            raise _RefusedError("cannot undo")
        self._table.undo()

    def gtp_fixed_handicap(self, stones: str) -> str:
        if (points := handicap_points(_integer(stones), self._size)) is None:
            raise _RefusedError("invalid number of stones")
        return self._set_handicap(points)

    def gtp_place_free_handicap(self, stones: str) -> str:
        count, board = _integer(stones), self._table.board
        if not 2 <= count < board.pass_move:
            raise _RefusedError("invalid number of stones")
        standard = (handicap_points(most, self._size) for most in range(min(count, 9), 1, -1))
        scratch = GoTable(Board(self._size), self._table.komi)
        for point in next(filter(None, standard), []):
            scratch.play(BLACK, point)
        while len(scratch.moves) < count:
            point = self._choose(scratch, BLACK)
            if point == board.pass_move:
                if len(scratch.moves) >= 2:  # the protocol allows fewer than were asked for
                    break
                point = scratch.board.stones.index(EMPTY, board.pass_move // 2)
            scratch.play(BLACK, point)
        return self._set_handicap([point for _, point in scratch.moves])

    def gtp_set_free_handicap(self, *moves: str) -> None:
        points = {self._point(move) for move in moves}
        on_board = [point for point in range(self._size**2) if point in points]
        if not 2 <= len(on_board) == len(moves) < self._size**2:
            raise _RefusedError("bad vertex list")
        self._set_handicap(on_board)

    def gtp_loadsgf(self, file: str, move_number: str | None = None) -> str:
        stop_after = None if move_number is None else max(_integer(move_number) - 1, 0)
        try:
            with Path(file).open("rb") as stream:
                game = parse_game(stream.read(LARGEST_FILE), stop_after=stop_after)
        except (OSError, UnusableError) as error:
            raise _RefusedError("cannot load file") from error
        if game.size != self._size or game.board.has_stones_without_liberties():
            raise _RefusedError("cannot load file")
        self._table = game.table()
        return "black" if game.to_play == BLACK else "white"

    def gtp_showboard(self) -> str:
        return f"\n{self._table.board.diagram()}"

    def gtp_final_score(self) -> str:
        return SGF.result(self._table.counted())

    def gtp_final_status_list(self, status: str) -> str:
        """Our rules count every stone on the board as alive."""
        if status not in ("alive", "dead", "seki"):
            raise _RefusedError("syntax error")
        stones = self._table.board.stones if status == "alive" else []
        return " ".join(vertex(point, self._size) for point, stone in enumerate(stones) if stone)

    def gtp_time_settings(self, main: str, period: str, stones: str) -> None:
        """Accepted for controllers' sake: a move takes as long as the recipe's search does."""
        for word in (main, period, stones):
            _number(word)

    def gtp_time_left(self, colour: str, seconds: str, stones: str) -> None:
        _colour(colour)
        self.gtp_time_settings("0", seconds, stones)

    def _choose(self, table: GoTable, colour: int) -> int:
        self._moves_chosen += 1
        return self._mover(table, colour, self._seed.child(self._moves_chosen))

    def _point(self, move: str) -> int | None:
        """None if the vertex is well formed but off this board."""
        if not re.fullmatch("pass|[a-hj-z][0-9]{1,2}", move.lower()):
            raise _RefusedError("syntax error")
        return parse_vertex(move, self._size)

    def _set_handicap(self, points: list[int]) -> str:
        if any(self._table.board.stones):
            raise _RefusedError("board not empty")
        stones = [BLACK if point in points else EMPTY for point in range(self._size**2)]
        self._table = GoTable(Board(self._size, stones), self._table.komi)
        return " ".join(vertex(point, self._size) for point in points)


def _colour(word: str) -> int:
    if (colour := parse_colour(word)) is None:
        raise _RefusedError("syntax error")
    return colour


def _integer(word: str) -> int:
    if not re.fullmatch("[0-9]{1,10}", word):
        raise _RefusedError("syntax error")
    return int(word)


def _number(word: str) -> float:
    try:
        number = float(word)
    except ValueError as error:
        raise _RefusedError("syntax error") from error
    if not math.isfinite(number):
        raise _RefusedError("syntax error")
    return number
