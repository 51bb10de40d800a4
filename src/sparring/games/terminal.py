"""`sparring play`: a person against a checkpoint, on standard input and standard error."""

import sys
from dataclasses import replace
from typing import Any

from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.games.record import BLACK, WHITE
from sparring.games.table import IllegalMoveError, Mover, Table

_COMMANDS = "u takes your move back, r resigns, q quits."


def play_game(table: Table, mover: Mover, name: str, wanted: str, seed: Seed) -> dict[str, Any]:
    """The person plays the side `wanted`, until the end, a resignation, `q` or no more input."""
    notation = table.notation
    sides = [side.lower() for side in notation.sides]
    colours = dict(zip([*sides, *(side[0] for side in sides)], [BLACK, WHITE] * 2, strict=True))
    if not (human := (colours | {"first": BLACK, "second": WHITE}).get(wanted.lower())):
        raise InputError(f"--colour must be {' or '.join(sides)}, not {wanted!r}.")
    _say(f"You are {notation.side(human)}. {table.instructions()}\n{_COMMANDS}")
    left = None
    while not (table.is_over or left):
        if table.to_play == human:
            left = _human_turn(table, human)
        else:
            action = mover(table, -human, seed.child(len(table.moves)))
            _say(f"{name}: {table.name(action)}")
            table.play(-human, action)
    record = table.counted()
    if left:
        record = record.resigned(human) if left == "resign" else replace(record, winner=None)
    else:
        _say(f"\n{table.diagram()}")
    result = notation.result(record)
    verdict = {human: "You win", -human: f"{name} wins", 0: "A draw", None: "Unfinished"}
    _say(verdict[record.winner] + (f": {result}" if record.winner else "."))
    black, white = ("Human", name) if human == BLACK else (name, "Human")
    return {
        "colour": notation.side(human).lower(),
        "result": result,
        "moves": len(table.moves),
        notation.suffix.lstrip("."): notation.write(record, black, white),
    }


def _human_turn(table: Table, human: int) -> str | None:
    """Asks until the game has changed. Returns `resign` or `exit` if that is how."""
    _say(f"\n{table.diagram()}")
    while True:
        print("Your move: ", end="", file=sys.stderr, flush=True)
        line = sys.stdin.buffer.readline()
        text = line.decode(errors="replace").strip().lower()
        # A move comes first: Connect Four has a column `e`.
        if (action := table.parse(text)) is not None:
            try:
                table.play(human, action)
                return None
            except IllegalMoveError as error:
                _say(f"That move is not legal: {error}.")
        elif not line or text in ("e", "exit", "q", "quit"):
            return "exit"
        elif text in ("r", "resign"):
            return "resign"
        elif text not in ("u", "undo"):
            _say(f"{text[:40]!r} is not a move here. {table.instructions()}\n{_COMMANDS}")
        elif any(colour == human for colour, _ in table.moves):
            while table.moves[-1][0] != human:
                table.undo()
            table.undo()
            return None
        else:
            _say("You have no move to take back.")


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
