"""What a referee shows in the report: a game to step through, or an episode to watch.

The constructors return plain JSON of bounded size, whatever they are given.
"""

import base64
import io
import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sparring.common.redaction import redact_all

MAX_BYTES = 600_000
_MAX_SIDE = 128
_MAX_TEXT = 2_000
_MAX_LABEL = 200
_STONES = np.array(["O", ".", "X"])  # indexed by colour + 1


@dataclass(frozen=True)
class Ply:
    """A position and the move made in it. Point `row * size + column` counts from the top left."""

    stones: ArrayLike
    """The board before the move, [P] or [size, size], with 1 for Black, -1 for White and 0 for
    empty."""
    colour: int
    """Who moves: 1 for Black, or -1 for White."""
    move: int
    """The point that is played. `size * size` is a pass."""
    probabilities: ArrayLike | None = None
    """The shown player's probabilities [P + 1] of the moves of the side to move."""
    value: float | None = None
    """The shown player's estimate, from -1 to 1, for the side to move."""


@dataclass(frozen=True)
class Step:
    """One step of an episode that the report shows. `episode` takes a list of them."""

    view: np.ndarray | str
    """A picture [H, W, 3], of uint8 or floats from 0 to 1, or text for a fixed-width font."""
    action: object = None
    """A name, a number or an array; None for the last view of an episode."""
    reward: float | None = None
    """The reward for that action."""


def board_game(
    size: int, plies: Iterable[Ply], final: ArrayLike, *, black: str, white: str, result: str
) -> dict[str, Any]:
    """A game of stones on a square board. `final` holds the stones after the last move.

    Only the first 600 kB are shown.
    """
    positions = [
        {
            "stones": _stones(ply.stones),
            "colour": int(ply.colour),
            "move": int(ply.move),
            "heat": _heat(ply.probabilities),
            "value": _number(ply.value),
        }
        for ply in plies
    ]
    positions.append({"stones": _stones(final)})
    return {
        "kind": "board",
        "size": size,
        "black": black[:_MAX_LABEL],
        "white": white[:_MAX_LABEL],
        "result": result[:_MAX_LABEL],
        "length": len(positions),
        "steps": _within_budget(positions),
    }


def game_in_text(
    positions: Sequence[tuple[str, str]], *, first: str, second: str, result: str
) -> dict[str, Any]:
    """Any game for two: each position's diagram, with a comment on the move made in it."""
    steps = (_view(diagram) | {"comment": text[:_MAX_TEXT]} for diagram, text in positions)
    return {
        "kind": "game",
        "caption": f"{first} against {second}: {result}"[:_MAX_LABEL],
        "length": len(positions),
        "steps": _within_budget(steps),
    }


def episode(steps: Sequence[Step], *, caption: str = "", most: int | None = None) -> dict[str, Any]:
    """An episode. A frame may have one pixel per cell: the page enlarges it without blurring.

    Frames shrink to 128 pixels a side. Only the first `most` steps, or 600 kB, are shown.
    """
    encoded = (
        _view(step.view) | {"action": _action(step.action), "reward": _number(step.reward)}
        for step in steps[:most]
    )
    return {
        "kind": "episode",
        "caption": caption[:_MAX_LABEL],
        "return": _number(sum(float(step.reward or 0) for step in steps)),
        "length": len(steps),
        "steps": _within_budget(encoded),
    }


def redacted(replay: dict[str, Any]) -> dict[str, Any]:
    """Without secrets. Its frames hold no text, so they are not searched."""
    steps = replay.get("steps", [])
    words = [{key: value for key, value in step.items() if key != "png"} for step in steps]
    found = redact_all(replay | {"steps": words})
    for own, step in zip(found["steps"], steps, strict=True):
        if "png" in step:
            own["png"] = step["png"]
    return found


def _within_budget(steps: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """The first steps, as many as fit."""
    kept, spent = [], 0
    for step in steps:
        spent += len(json.dumps(step)) + len(", ")
        if spent > MAX_BYTES:
            break
        kept.append(step)
    return kept


def _number(value: float | None) -> float | None:
    return float(f"{float(value):.5g}") if value is not None and math.isfinite(value) else None


def _stones(stones: ArrayLike) -> str:
    return "".join(_STONES[np.asarray(stones, int).ravel() + 1])


def _heat(probabilities: ArrayLike | None) -> list[list[int]]:
    """`[move, percent]` for the moves that reach one percent."""
    if probabilities is None:
        return []
    percent = np.rint(100 * np.nan_to_num(np.asarray(probabilities, float).ravel()).clip(0, 1))
    return [[int(move), int(percent[move])] for move in np.flatnonzero(percent)]


def _action(action: object) -> str | None:
    if action is None:
        return None
    if not isinstance(action, str):
        action = np.array2string(np.asarray(action), precision=2, suppress_small=True)
    return action[:_MAX_LABEL]


def shrunk(picture: np.ndarray) -> np.ndarray:
    """The frame as the page shows it, in uint8."""
    from PIL import Image

    pixels = np.asarray(picture)
    if np.issubdtype(pixels.dtype, np.floating):
        pixels = np.rint(255 * np.nan_to_num(pixels).clip(0, 1))
    image = Image.fromarray(pixels.astype(np.uint8, copy=False))
    return np.asarray(image.reduce(math.ceil(max(image.size) / _MAX_SIDE)))


def _view(view: np.ndarray | str) -> dict[str, str]:
    if isinstance(view, str):
        return {"text": view[:_MAX_TEXT]}
    from PIL import Image

    Image.fromarray(shrunk(view)).save(png := io.BytesIO(), "PNG")
    return {"png": base64.b64encode(png.getvalue()).decode()}
