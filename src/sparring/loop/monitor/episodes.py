"""Settled rows, summed into whole episodes."""

import numpy as np

from sparring.arena.changes import DAY, WEEK
from sparring.store.decisions.joining import EPISODE_SECONDS
from sparring.store.records.arrays import Array, State

_COPIED = {"episode": "u8", "position": "i8", "generation": "i4", "canary": "i4", "share": "f8"}
_COPIED |= {"episode_name": "u8"}
"""As in the episode's first row."""
_SUMS = {"return": "f8", "steps": "i8", "missing": "i8"}
_OTHERS = {"began": "f8", "last": "f8", "done": "?", "counted": "?"}
EPISODE = np.dtype(list((_COPIED | _SUMS | _OTHERS).items()))
_SHORTEST_SILENCE = 600


def lost(episodes: np.ndarray) -> np.ndarray:
    """The share of each one's rewards that never came. It is 1 for one that was never done."""
    return np.where(episodes["done"], episodes["missing"] / episodes["steps"], 1.0)


class Episodes(State):
    unfinished: Array = np.zeros(0, EPISODE)
    """One that was given up is `counted`, and stays here in case it goes on."""
    pause: float = 0.0
    """The longest time between two decisions of an episode. It halves in a week."""
    until: float = 0.0

    def add(self, rows: np.ndarray) -> None:
        new = np.zeros(len(rows), EPISODE)
        for name in (*_COPIED, "missing", "done"):
            new[name] = rows[name]
        new["return"], new["steps"] = rows["reward"], 1
        new["began"] = new["last"] = rows["time"]
        new["counted"] = rows["step"] > 0  # If it comes first, the episode's start is lost.
        parts = np.concatenate([self.unfinished, new])
        parts = parts[np.argsort(parts["episode"], kind="stable")]
        goes_on = parts["episode"][1:] == parts["episode"][:-1]
        self.pause = float(np.diff(parts["last"])[goes_on].max(initial=self.pause))
        starts = np.flatnonzero(np.append(True, ~goes_on))
        self.unfinished = whole = parts[starts]
        for name in _SUMS:
            whole[name] = np.add.reduceat(parts[name], starts)
        for name in ("last", "done"):
            whole[name] = np.maximum.reduceat(parts[name], starts)

    def take(self, until: float, longest: float) -> np.ndarray:
        """Those that are over, in the order in which they ended. All rows before `until` are in.

        One that has gone silent, or has lasted for `longest` seconds, counts as far as it got.
        """
        self.pause *= 0.5 ** (np.clip(until - self.until, 0, DAY) / WEEK)
        self.until, known = max(self.until, until), self.unfinished
        silence = self.until - known["last"]
        silent = silence > np.clip(3 * self.pause, _SHORTEST_SILENCE, EPISODE_SECONDS)
        over = known["done"] | silent | (self.until - known["began"] > longest)
        taken = known[over & ~known["counted"]]
        known["counted"] |= over
        self.unfinished = known[~known["done"] & (silence <= EPISODE_SECONDS)]
        return np.asarray(taken[np.lexsort((taken["position"], taken["last"]))])

    def first_open(self, canary: int) -> float:
        """The position of the oldest episode of a trial that is still under way."""
        known = self.unfinished
        under_way = known["position"][(known["canary"] == canary) & ~known["counted"]]
        return float(under_way.min()) if len(under_way) else np.inf
