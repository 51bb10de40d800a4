"""Played episodes, written as an RLDS dataset."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sparring.experience.base import Shard


class Trajectory(NamedTuple):
    """One episode of T frames. The last has no action or reward, and holds zeros for them."""

    observation: Any
    """What the agent saw, [T, ...]."""
    action: np.ndarray
    """What it did, [T, ...]."""
    reward: np.ndarray
    """The reward for each action, [T]."""
    terminated: bool
    """Whether the episode truly ended, instead of being cut off."""
    success: bool
    """Whether the task was done."""


class Recorder:
    """Writes a collect step's episodes as an RLDS dataset, and reports its progress."""

    def __init__(self, shard: Shard, total: int, name: str, splits: Sequence[str]) -> None:
        """`total` episodes are expected, in a dataset with this `name` and these `splits`."""
        from sparring.data.rlds.writing import RldsWriter  # TFDS is slow to import.

        self._shard, self._total = shard, total
        self._writer = RldsWriter(name, splits, shard.out.write)
        self._episodes = self._steps = 0

    def add(self, split: str, played: Trajectory, metadata: dict[str, Any], **fields: Any) -> None:
        """Writes one episode. `fields` [T, ...] go beside RLDS's own, or take their place."""
        left = np.arange(len(played.reward))[::-1]
        steps = {
            "observation": played.observation,
            "action": played.action,
            "reward": played.reward,
            "discount": (left > played.terminated).astype(np.float32),
            "is_first": left == left[0],
            "is_last": left == 0,
            "is_terminal": (left == 0) & played.terminated,
        }
        self._writer.add(split, {"steps": steps | fields, "episode_metadata": metadata})
        self._episodes, self._steps = self._episodes + 1, self._steps + len(left)
        self._shard.progress(self._episodes, self._total)

    def close(self) -> dict[str, Any]:
        """Finishes the dataset, and returns the summary that `Method.collect` gives back."""
        self._writer.close()
        return {"episodes": self._episodes, "steps": self._steps}
