"""`sparring play`: a person against a checkpoint, on standard input and standard error."""

import re
import sys
from dataclasses import replace
from typing import Any

from sparring.arena.referees import Contestant
from sparring.errors import InputError
from sparring.games.go.host import (
    COLOUR_NAMES,
    Board,
    IllegalMoveError,
    parse_colour,
    parse_vertex,
    vertex,
)
from sparring.games.go.record import BLACK
from sparring.games.go.sgf.writing import result_text, to_sgf
from sparring.games.go.table import Mover, Table
from sparring.learner.state import Tree
from sparring.methods.selfplay.host_player import build_mover
from sparring.methods.selfplay.settings import SelfPlayRecipe
from sparring.seeds import Seed

_HELP = (
    "Type a point such as C3, or `row col` counted from 0 at the top left.\n"
    "p passes, u takes your move back, r resigns, e exits. "
    "Capture dead stones before passing: all stones count."
)
_WHY_NOT = {
    "occupied": "That point is occupied.",
    "ko": "Ko: play elsewhere first.",
    "suicide": "That would be suicide.",
}


def play_in_terminal(
    recipe: SelfPlayRecipe, params: Tree, seed: Seed, options: dict[str, str]
) -> dict[str, Any]:
    if "video" in options:
        raise InputError(
            "--video films an agent that acts alone. `sparring match --sgf` saves games."
        )
    wanted = options.get("colour", "black")
    human = parse_colour(wanted)
    if human is None:
        raise InputError(f"--colour must be black or white, not {wanted!r}.")
    mover = build_mover(recipe, Contestant(recipe.name, params, recipe))
    return play_game(
        Table(Board(recipe.env.size), recipe.env.komi), mover, recipe.name, human, seed
    )


def play_game(table: Table, mover: Mover, name: str, human: int, seed: Seed) -> dict[str, Any]:
    """Plays until two passes, a resignation, `e` or the end of the input."""
    _say(f"You are {COLOUR_NAMES[human]} ({'.XO'[human]}), komi {table.komi:g}.\n{_HELP}")
    left = None
    while not (table.is_over or left):
        if table.to_play == human:
            left = _human_turn(table, human)
        else:
            point = mover(table, -human, seed.child(len(table.moves)))
            table.play(-human, point)
            _say(f"{name}: {vertex(point, table.board.size)}")
    record = table.counted()
    if left:
        record = replace(record, winner=-human if left == "resign" else None, margin=None)
    else:
        _say(f"\n{table.board.diagram()}")
    result = result_text(record.winner, record.margin) + ("R" if left == "resign" else "")
    verdict = {human: "You win", -human: f"{name} wins", 0: "A draw", None: "Unfinished"}
    _say(verdict[record.winner] + (f": {result}" if record.winner else "."))
    black, white = ("Human", name) if human == BLACK else (name, "Human")
    return {
        "colour": COLOUR_NAMES[human].lower(),
        "result": result,
        "moves": len(table.moves),
        "sgf": to_sgf(record, black, white, result=result),
    }


def _human_turn(table: Table, human: int) -> str | None:
    """Asks until the game has changed. Returns `resign` or `exit` if that is how."""
    _say(f"\n{table.board.diagram()}")
    while True:
        print("Your move: ", end="", file=sys.stderr, flush=True)
        line = sys.stdin.buffer.readline()
        text = line.decode(errors="replace").strip().lower()
        if not line or text in ("e", "exit", "q", "quit"):
            return "exit"
        if text in ("r", "resign"):
            return "resign"
        if text in ("u", "undo"):
            if len(table.moves) >= 2:
                table.undo()
                table.undo()
                return None
            _say("You have no move to take back.")
        elif (point := _point(text, table.board.size)) is None:
            _say(f"{text[:40]!r} is not a point on this board. {_HELP}")
        else:
            try:
                table.play(human, point)
            except IllegalMoveError as error:
                _say(_WHY_NOT[str(error)])
            else:
                return None


def _point(text: str, size: int) -> int | None:
    if numbers := re.fullmatch(r"([0-9]{1,2})[\s,]+([0-9]{1,2})", text):
        row, column = int(numbers[1]), int(numbers[2])
        return row * size + column if max(row, column) < size else None
    return parse_vertex("pass" if text == "p" else text, size)


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
