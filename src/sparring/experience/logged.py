"""The steps of a line's logs, as a learner and the gate take them. This imports no JAX."""

import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sparring.data.tables.decided import unbroken
from sparring.data.tables.layout import Layout
from sparring.envs.base import Observation
from sparring.envs.host.observations import map_parts
from sparring.envs.spaces import limits
from sparring.experience.base import Experience
from sparring.experience.decisions import Decisions
from sparring.experience.tables import Joined, Rows, Tables
from sparring.store.decisions.rows import observed

_OUTCOME = ("action", "probability", "reward")


class Steps(NamedTuple):
    """N single steps, with the observations and actions that a simulator would have given."""

    observation: Observation  # [N, ...], with the mask of legal actions if there is one
    action: np.ndarray  # [N, ...]
    probability: np.ndarray  # [N], of the action; NaN where the log has none
    reward: np.ndarray  # [N]
    terminated: np.ndarray  # [N], a true end: `next_observation` has no meaning
    truncated: np.ndarray  # [N]
    next_observation: Observation  # [N, ...]


class LoggedSteps:
    """The logged steps that a trainer may learn from.

    They are those of `data.sources` and then of the decision log, less what is held out for the
    gate.
    """

    def __init__(self, experience: Experience) -> None:
        self._tables, self._decisions = Tables(experience), Decisions(experience)
        self._layout = self._tables.layout or self._decisions.layout

    def __len__(self) -> int:
        """The most steps that there can be: some rows may still wait for their next."""
        return len(self._tables) + len(self._decisions)

    @property
    def arrival(self) -> list[int]:
        """How far the logs go, for a later generation's `rows_after`."""
        newest, held = self._tables.arrived.max(initial=-1), self._tables.held.get("place", ())
        return [int(newest), len(held), len(self._decisions)]

    def rows_after(self, arrival: Sequence[int]) -> int:
        """How many rows training has gained since, with those that are no longer held out."""
        (newest, held, decided), now = arrival or (-1, 0, 0), self.arrival
        return max(self._tables.rows_after(newest) + held - now[1], 0) + max(now[2] - decided, 0)

    @property
    def step_bytes(self) -> int:
        """The size of one of `Steps`; 0 without any dataset."""
        if not (layout := self._layout):
            return 0
        sizes = list[int]()
        one = {field.name: np.zeros((1, *field.shape), field.dtype) for field in layout.observed}
        map_parts(lambda array: sizes.append(array.nbytes), layout.observation(one))
        return 2 * sum(sizes) + 4 * sum(field.size for field in layout.acted) + 10

    def newest(self, most: int, among: int | None = None) -> Steps | None:
        """Up to `most` steps, the oldest first, from all rows or `among` so many of the newest.

        Older nights than theirs are not read.
        """
        among = among or sys.maxsize // 2
        decided = self._decisions.newest(most, among) if most else None
        most, among = most - (len(decided[0]) if decided else 0), among - len(self._decisions)
        return self._steps(self._tables.take(most, None, max(among, 0)), decided)

    def sample(self, most: int, rng: np.random.Generator) -> Steps | None:
        """Up to `most` different steps, drawn evenly from all nights, the oldest first."""
        share = -(-most * len(self._decisions) // max(len(self), 1))
        decided = self._decisions.sample(share, rng) if share else None
        most -= len(decided[0]) if decided else 0
        return self._steps(self._tables.take(most, rng, sys.maxsize // 2), decided)

    def _steps(
        self, tables: Joined | None, decided: tuple[np.ndarray, np.ndarray] | None
    ) -> Steps | None:
        if not (layout := self._layout):
            return None
        if not (parts := list(filter(None, [tables, decided and _as_tables(layout, *decided)]))):
            return None
        own, following = _together([p[0] for p in parts]), _together([p[1] for p in parts])
        return Steps(
            observation=layout.observation(own),
            terminated=np.concatenate([part[2] for part in parts]),
            next_observation=layout.observation(following),
            **{name: own[name] for name in (*_OUTCOME, "truncated")},
        )


def held_out_rows(experience: Experience, among: int = sys.maxsize) -> Rows | None:
    """The episodes that training has left to the gate, one after another, as they were logged.

    The columns are the inputs by a server's names, `action`, `probability`, `reward`, `explore` (0
    in users' files) and `ends`. An episode that was still running ends where it had got to.
    Rows that are `lost` only stand in for those whose action or reward could not be read.
    Episodes from before the newest `among` of training's rows are left out.
    """
    tables, decisions, parts = Tables(experience), Decisions(experience), list[Rows]()
    held = tables.held
    kept = np.flatnonzero(tables.held_among(among - len(decisions))) if held else np.zeros(0, int)
    if len(kept):
        kept = kept[unbroken(held["episode"][kept], held["step"][kept])]
    if len(kept) and tables.layout:
        names = [*(field.name for field in tables.layout.observed), *_OUTCOME]
        lost = np.arange(len(kept) + sum(held.get("lost", ()))) >= len(kept)
        kept = np.pad(kept, (0, lost.sum()), constant_values=kept[0])
        rows = tables.gather("rows", held["place"][kept], names)
        ends = _ends(held["step"][kept])
        rows["reward"][lost] = rows["reward"][: ends.argmax() + 1].sum()  # It lies within bounds.
        parts.append(rows | {"explore": np.zeros(len(kept)), "ends": ends, "lost": lost})
    if (decided := decisions.held_out(among)) is not None and len(decided):
        rows = observed(decided) | {name: decided[name] for name in (*_OUTCOME, "explore")}
        parts.append(rows | {"ends": _ends(decided["step"]), "lost": np.zeros(len(decided), bool)})
    return _together(parts) if parts else None


def _ends(step: np.ndarray) -> np.ndarray:
    return np.append(step[1:] == 0, True)


def _together(parts: list[Rows]) -> Rows:
    if len(parts) == 1:
        return {name: np.ascontiguousarray(column) for name, column in parts[0].items()}
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[-1]}


def _as_tables(layout: Layout, rows: np.ndarray, led_to: np.ndarray) -> Joined:
    own, following = (
        {field.name: each[field.name].astype(field.dtype) for field in layout.observed}
        for each in (rows, led_to)
    )
    bounds = limits(layout.actions)
    action = rows["action"] if bounds is None else rows["action"].clip(*bounds)
    own["action"] = action.astype(layout.action_type)
    own |= {name: rows[name].astype(np.float32) for name in ("probability", "reward")}
    # A learner may join neighbouring steps, so each stretch of an episode must show its end.
    goes_on = np.append(led_to["position"][:-1] == rows["position"][1:], False)
    return own | {"truncated": ~(rows["done"] | goes_on)}, following, rows["done"]
