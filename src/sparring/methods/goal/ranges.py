"""The least and the most that each dataset's actions hold, to notice what cannot be learnt."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from sparring.data.formats import Episode
from sparring.methods.goal.data_settings import Actions

_FAR_FROM_A_SHARE = 2


class Ranges:
    def __init__(self) -> None:
        self.found: dict[str, dict[str, Any]] = {}
        """By dataset: `[lows, highs]` of the `action` to imitate, and of the `gripper` as read."""

    @classmethod
    def of(cls, summaries: Sequence[dict[str, Any]]) -> Self:
        ranges = cls()
        for summary in summaries:
            for dataset, own in summary.get("ranges", {}).items():
                for name, ends in own.items():
                    ranges._widen(dataset, name, ends)
        return ranges

    def add(self, dataset: str, episodes: Sequence[Episode], gripper: np.ndarray | None) -> None:
        for episode in episodes:
            self._widen(dataset, "action", episode["action"][:-1])
        if gripper is not None:
            self._widen(dataset, "gripper", gripper)

    def doubts(self, settings: Actions) -> Iterator[str]:
        for dataset, own in sorted(self.found.items()):
            low, high = own["action"]
            constant = [entry for entry in range(len(low)) if low[entry] == high[entry]]
            if settings.gripper and "gripper" in own:
                least, most = own["gripper"]
                stuck = len(low) - 1 in constant
                constant = constant[: len(constant) - stuck]
                if stuck or max(-least, most) > _FAR_FROM_A_SHARE:
                    yield (
                        f"The gripper of '{dataset}' reads from {least:g} to {most:g}, where 0 is "
                        f"closed and 1 open{', so its target never changes' * stuck}. Give its own "
                        f"readings as data.features.{dataset}.gripper=[CLOSED, OPEN], or set "
                        "actions.gripper=false."
                    )
            if constant:
                source = "state" if settings.motion == "state" else "action"
                yield (
                    f"In '{dataset}', the action's entries {constant} never vary. If they should, "
                    f"check data.features.{dataset}.{source}."
                )

    def _widen(self, dataset: str, name: str, rows: Any) -> None:
        own = self.found.setdefault(dataset, {})
        rows = np.concatenate([rows, own[name]]) if name in own else np.asarray(rows)
        own[name] = [rows.min(axis=0).tolist(), rows.max(axis=0).tolist()]
