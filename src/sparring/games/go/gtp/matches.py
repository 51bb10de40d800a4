"""Games in which an outside engine takes part, refereed on the host."""

from collections.abc import Sequence

from sparring.common.seeds import Seed
from sparring.games.go.game import Go
from sparring.games.go.gtp.client import Engine
from sparring.games.go.host import parse_vertex, vertex
from sparring.games.go.notation import SGF
from sparring.games.go.table import GoTable
from sparring.games.record import BLACK, WHITE, Record
from sparring.games.table import IllegalMoveError, Mover
from sparring.reporting import events

MOVES_PER_POINT = 4
"""Without superko a game can go round for ever. An engine does not know when ours would be
counted, so it gets twice as long to take the dead stones off."""

_LETTERS = {BLACK: "b", WHITE: "w"}

Side = Engine | Mover


def play_engine_games(
    go: Go, sides: Sequence[Side], pairs: int, opening_moves: int, seed: Seed
) -> list[tuple[Record, str]]:
    """Each game, and any objection of an engine's to its result. Side 0 is Black in the even ones.

    Any fault of an engine is an `EngineError`, and then no game counts.
    """
    games = []
    for number in range(2 * pairs):
        table = _opened(go.table(), opening_moves, seed.child("opening", number // 2))
        by_colour = {BLACK: sides[number % 2], WHITE: sides[1 - number % 2]}
        record = _play_out(table, by_colour, seed.child("game", number))
        games.append((record, _dispute(sides, record) if record.played_out else ""))
    if disputes := [dispute for _, dispute in games if dispute]:
        events.warn(
            f"An engine disputes the winner of {len(disputes)} of {len(games)} games. "
            f"{disputes[0]} Every stone on the board counts here, so tell the engine to capture "
            "dead stones (GNU Go: --chinese-rules --capture-all-dead)."
        )
    return games


def _opened(table: GoTable, moves: int, seed: Seed) -> GoTable:
    rng = seed.numpy()
    for _ in range(moves):
        board, colour = table.board, table.to_play
        legal = [point for point in range(board.pass_move) if board.is_legal(colour, point)]
        table.play(colour, int(rng.choice(legal or [board.pass_move])))
    return table


def _play_out(table: GoTable, sides: dict[int, Side], seed: Seed) -> Record:
    size = table.board.size
    engines = [side for side in sides.values() if isinstance(side, Engine)]
    for engine in engines:
        for command in (f"boardsize {size}", "clear_board", f"komi {table.komi:g}"):
            engine.ask(command)
        for colour, point in table.moves:
            engine.ask(f"play {_LETTERS[colour]} {vertex(point, size)}")
    while not table.is_over and len(table.moves) < MOVES_PER_POINT * size * size:
        colour = table.to_play
        side = sides[colour]
        if not isinstance(side, Engine):
            table.play(colour, side(table, colour, seed.child(len(table.moves))))
        elif not _engine_moves(side, table, colour):
            return table.counted().resigned(colour)
        if isinstance(other := sides[-colour], Engine):
            other.ask(f"play {_LETTERS[colour]} {vertex(table.moves[-1][1], size)}")
    return table.counted()


def _engine_moves(engine: Engine, table: GoTable, colour: int) -> bool:
    """False if it resigns."""
    answer = engine.ask(f"genmove {_LETTERS[colour]}")
    if answer.lower() == "resign":
        return False
    size = table.board.size
    if (point := parse_vertex(answer, size)) is None:
        raise engine.failure(f"played {answer[:40]!r}, which is no move on a {size}×{size} board")
    try:
        table.play(colour, point)
    except IllegalMoveError as error:
        what = f"played the illegal move {answer} ({error}) as move {len(table.moves) + 1}"
        raise engine.failure(what) from error
    return True


def _dispute(sides: Sequence[Side], record: Record) -> str:
    """Words for an engine's naming another winner than our count does, if one does."""
    result = SGF.result(record)
    for engine in (side for side in sides if isinstance(side, Engine)):
        scored, theirs = engine.attempt("final_score")
        if scored and theirs[:1].upper() in {"B", "W", "0"} - {result[0]}:
            return f"{engine.name!r} counts {theirs[:20]}, not {result}."
    return ""
