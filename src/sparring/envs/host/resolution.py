"""Refuses measurements that no network can learn from, where no bounds have shown that."""

from dataclasses import replace

import numpy as np

from sparring.common.errors import InputError
from sparring.envs.base import Observation
from sparring.envs.host.interface import GymnasiumInterface
from sparring.envs.host.observations import Part, leaves, map_parts
from sparring.envs.meter import current_meter

_STEPS_WATCHED = 64
_LARGEST, _WIDEST = 1e19, 1e17
"""Beyond these, the squares in a variance overflow float32."""
_NARROWEST = 1e-4
"""The floor under the deviation by which networks divide."""
_WIDENED = 2e-3
"""Networks spread a declared range that is narrower than this, before they divide."""
_FEWEST_LEVELS = 64
_NOISE = 1e-12
"""A body at rest trembles by less than this in a physics engine's float64."""
_RESCALE = "Let the environment, or one of env.wrappers, give it in units that bring it near 1."


class _Range:
    """What the entries of one part have been so far."""

    def __init__(self, part: Part, bounds: tuple[np.ndarray, np.ndarray] | None) -> None:
        self._part, size = part, int(np.prod(part.shape))
        self._low, self._high = np.full(size, np.inf), np.full(size, -np.inf)
        self._rounded = np.zeros(size, bool)
        self._widened = np.zeros(size, bool) if bounds is None else bounds[1] < bounds[0] + _WIDENED
        self._rises, self._falls = np.zeros((2, size), int)
        self._last = np.zeros((0, size))

    def add(self, rows: np.ndarray) -> None:
        rows = rows.reshape(len(rows), self._low.size).astype(float)
        self._low = np.minimum(self._low, rows.min(0))
        self._high = np.maximum(self._high, rows.max(0))
        if self._part.kind != "values":
            return
        if (wide := self._high - self._low >= _WIDEST).any():
            raise InputError(f"{self._told(wide)}, which overflows a network's float32. {_RESCALE}")
        self._rounded |= (rows != rows.astype(np.float32)).any(0)
        if rows.shape == self._last.shape:
            self._rises += (rows > self._last).sum(0)
            self._falls += (rows < self._last).sum(0)
        self._last = rows

    def varies(self) -> np.ndarray:
        return self._high > self._low

    def is_clock(self) -> np.ndarray:
        return self._rises > 2 * self._falls

    def moves(self) -> np.ndarray:
        return self._high - self._low > _NOISE * np.maximum(abs(self._high), 1)

    def _unreadable(self) -> tuple[np.ndarray, np.ndarray]:
        """The entries that float32 rounds away, and those that are too faint."""
        span, varies = self._high - self._low, self.varies()
        gap = np.spacing(np.maximum(-self._low, self._high).astype(np.float32))
        merged = varies & self._rounded & (span < _FEWEST_LEVELS * gap)
        return merged, varies & ~self._widened & (span < _NARROWEST)

    def is_readable(self) -> bool:
        return bool((self.varies() & ~np.logical_or(*self._unreadable())).any())

    def problem(self, among: np.ndarray) -> str | None:
        """Why a network cannot read one of these entries, if that is so."""
        merged, faint = (each & among for each in self._unreadable())
        if not (merged | faint).any():
            return None
        if merged.any():
            return (
                f"{self._told(merged)}. A policy works in float32, which cannot tell the values "
                "between them apart. Let the environment subtract the offset."
            )
        return f"{self._told(faint)}, which is too little for a network to learn from. {_RESCALE}"

    def _told(self, which: np.ndarray) -> str:
        at = int(which.argmax())
        index = [int(each) for each in np.unravel_index(at, self._part.shape)] or ""
        return (
            f"{self._part.label}{index} ranges from {self._low[at]:.15g} to {self._high[at]:.15g}"
        )


class WatchedInterface(GymnasiumInterface):
    """For the copies that a network trains in. It sees their values before they are rounded.

    One entry that a network can read is enough. The others may be of no account, or may be at
    rest so far, so they are only named.
    """

    def __init__(self, plain: GymnasiumInterface) -> None:
        parts = map_parts(lambda part: replace(part, exact=True), plain.parts)
        super().__init__(plain.observation_space, plain.action_space, parts, plain._own_space)
        bounds, self._steps = self.bounds, 0
        self._ranges = {
            place: _Range(part, bounds.get(part.name))
            for place, part in enumerate(leaves(parts))
            if part.kind not in ("image", "frames")
        }
        self._has_images = len(self._ranges) < len(list(leaves(parts)))

    def fault(self, rows: Observation) -> str | None:
        if found := super().fault(rows):
            return found
        arrays = list(leaves(map_parts(lambda _, array: array, self.parts, rows)))
        for part, array in zip(leaves(self.parts), arrays, strict=True):
            if part.kind == "values" and (size := np.abs(array).max(initial=0)) >= _LARGEST:
                raise InputError(
                    f"{part.label} reaches {size:.3g}, which overflows a network's float32. "
                    f"{_RESCALE}"
                )
        if self._steps < _STEPS_WATCHED:
            self._steps += 1
            for place, each in self._ranges.items():
                each.add(arrays[place])
            if self._steps == _STEPS_WATCHED:
                self._require_readable()
        return None

    def _require_readable(self) -> None:
        if not (varying := [each for each in self._ranges.values() if each.varies().any()]):
            return
        if self._has_images or any(each.is_readable() for each in varying):
            if found := list(filter(None, (each.problem(each.moves()) for each in varying))):
                current_meter().note_doubt(
                    f"A part of the observation is lost on the agent, unless it varies more after "
                    f"the first {_STEPS_WATCHED} steps: {' '.join(found)}"
                )
            return
        # Beside a clock, the entries that matter may simply not have changed yet.
        waiting = not all(each.varies().all() for each in self._ranges.values())
        if not (waiting and all(each.is_clock()[each.varies()].all() for each in varying)):
            problem = varying[0].problem(varying[0].varies())
            raise InputError(f"Nothing in the observation can be learned from: {problem}")
