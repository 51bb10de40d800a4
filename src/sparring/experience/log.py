"""The episode log: the steps that a line has taken in training, in segments that never change.

A generation appends one segment, which is stored as one of its shards. So a plan's `replay` fixes
the segments that are read, and pruning, verifying and repairing treat them as any other episodes.
"""

import zlib
from typing import Any, NamedTuple

import jax
import numpy as np
import safetensors.numpy

from sparring.envs.base import Observation
from sparring.experience.base import SEGMENT, Experience
from sparring.experience.columns import CHUNK_BYTES
from sparring.learner import weights
from sparring.store.store import Attempt


class Transitions(NamedTuple):
    """N single steps."""

    observation: Observation  # [N, ...], what the action answered
    action: Any  # [N, ...]
    log_prob: Any  # [N], of the action, under the policy that chose it
    reward: Any  # [N]
    terminated: Any  # [N], a true end: `next_observation` has no value
    truncated: Any  # [N], a time limit: `next_observation` still has its value
    next_observation: Observation  # [N, ...], where the action led, before any reset


class Segment(NamedTuple):
    """Steps to append to the log, the oldest first."""

    transitions: Transitions
    environment: np.ndarray  # [N], the copy that took each step; its steps in order are episodes

    def write(self, out: Attempt) -> dict[str, Any]:
        """Returns the summary. Steps that are not finite would spoil later nights, so they go."""
        columns = weights.flatten(self.transitions) | {"environment": self.environment}
        each = (np.isfinite(a).all(axis=tuple(range(1, a.ndim))) for a in columns.values())
        sound = np.flatnonzero(np.all(list(each), axis=0))
        size = max(CHUNK_BYTES // sum(column[:1].nbytes for column in columns.values()), 1)
        for index, start in enumerate(range(0, len(sound), size)):
            chunk = {name: column[sound[start : start + size]] for name, column in columns.items()}
            out.write(f"steps/{index:06d}", zlib.compress(safetensors.numpy.save(chunk), 1))
        ended = columns["terminated"] | columns["truncated"]
        return {"episodes": int(ended[sound].sum()), "steps": len(sound)}


class EpisodeLog:
    """The segments of earlier generations that a generation's plan has fixed."""

    def __init__(self, experience: Experience) -> None:
        self._store = experience.store
        # An attempt that was killed at its very end has left this generation's own segment.
        self.segments = [
            shard
            for shard in experience.episodes
            if shard.id.endswith(f"/{SEGMENT}") and shard.generation != experience.generation
        ]

    def newest(self, most: int, empty: Transitions) -> Transitions:
        """Up to `most` steps, the oldest first, in the form of `empty` [0, ...].

        Only the chunks that hold these steps are read.
        """
        chunks = [(segment, name) for segment in self.segments for name in sorted(segment.blobs)]
        parts, count = [], 0
        while chunks and count < most:
            arrays = safetensors.numpy.load(zlib.decompress(self._store.read(*chunks.pop())))
            count += (size := len(arrays.pop("environment")))
            like = jax.tree.map(
                lambda x, n=size: jax.ShapeDtypeStruct((n, *x.shape[1:]), x.dtype), empty
            )
            parts.append(weights.unflatten(arrays, like, "The line's replay"))
        found: Transitions = jax.tree.map(lambda *x: np.concatenate(x)[-most:], empty, *parts[::-1])
        return found
