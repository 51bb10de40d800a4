"""The episode log: the steps that a line has taken in training, in segments that never change.

A generation appends one segment, which is stored as one of its shards. So a plan's `replay` fixes
the segments that are read, and pruning, verifying and repairing treat them as any other episodes.
Its summary may name the segments that are still needed, and then the next plan holds only those.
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

_COPIED = -1
"""The `environment` of a step that an earlier generation took."""


class Transitions(NamedTuple):
    """N single steps, as the episode log holds them."""

    observation: Observation
    """What each action answered, [N, ...]."""
    action: Any
    """The action that was taken, [N, ...]."""
    log_prob: Any
    """The log-probability of the action under the policy that chose it, [N]."""
    reward: Any
    """The reward for the action, [N]."""
    terminated: Any
    """Whether the episode truly ended, so that `next_observation` has no value, [N]."""
    truncated: Any
    """Whether a time limit came, so that `next_observation` still has its value, [N]."""
    next_observation: Observation
    """Where the action led, before any reset, [N, ...]."""


class Segment(NamedTuple):
    """Steps to append to the log, the oldest first."""

    transitions: Transitions
    """The N steps."""
    environment: np.ndarray
    """The copy that took each step, [N]. One copy's steps, in order, form its episodes."""
    replay: list[int] | None = None
    """The generations whose segments the replay needs, with this one last."""

    def write(self, out: Attempt) -> dict[str, Any]:
        """Returns the summary. Steps that are not finite would spoil later nights, so they go."""
        steps = self.transitions

        def finite_at_ends(seen: np.ndarray) -> np.ndarray:
            """A crash may end in NaN. Nothing reads that, and the step is worth remembering."""
            ends = np.reshape(steps.terminated, (-1, *[1] * (seen.ndim - 1)))
            return np.where(ends & ~np.isfinite(seen), np.zeros((), seen.dtype), seen)

        following = jax.tree.map(finite_at_ends, steps.next_observation)
        columns = weights.flatten(steps._replace(next_observation=following))
        columns["environment"] = self.environment
        each = (np.isfinite(a).all(axis=tuple(range(1, a.ndim))) for a in columns.values())
        sound = np.flatnonzero(np.all(list(each), axis=0))
        size = max(CHUNK_BYTES // sum(column[:1].nbytes for column in columns.values()), 1)
        for index, start in enumerate(range(0, len(sound), size)):
            chunk = {name: column[sound[start : start + size]] for name, column in columns.items()}
            out.write(f"steps/{index:06d}", zlib.compress(safetensors.numpy.save(chunk), 1))
        ended = columns["terminated"] | columns["truncated"]
        own = sound[self.environment[sound] != _COPIED]
        counts = {"episodes": int(ended[own].sum()), "steps": len(own)}
        return counts | {"copied": len(sound) - len(own), "replay": self.replay}


class EpisodeLog:
    """The segments of earlier generations that a generation's plan has fixed."""

    def __init__(self, experience: Experience) -> None:
        self._store, self._generation = experience.store, experience.generation
        # An attempt that was killed at its very end has left this generation's own segment.
        self.segments = [
            shard
            for shard in experience.episodes
            if shard.id.endswith(f"/{SEGMENT}") and shard.generation != experience.generation
        ]

    def newest(self, most: int, empty: Transitions, rows: int = 1) -> Transitions:
        """Up to `most` steps, the oldest segment first, in the form of `empty` [0, ...].

        Dealt out in turn to `rows` rows, they fill all equally, each with stretches of one copy's
        steps. The last step of a stretch is `truncated`. Only the chunks that hold them are read.
        """
        chunks = [(segment, name) for segment in self.segments for name in sorted(segment.blobs)]
        parts, count = [(empty, np.zeros(0, int), np.zeros(0, int))], 0
        while chunks and count < most:
            segment, name = chunks.pop()
            arrays = safetensors.numpy.load(zlib.decompress(self._store.read(segment, name)))
            count += (size := len(copies := arrays.pop("environment")))
            like = jax.tree.map(
                lambda x, n=size: jax.ShapeDtypeStruct((n, *x.shape[1:]), x.dtype), empty
            )
            steps = weights.unflatten(arrays, like, "The line's replay")
            parts.append((steps, np.full(size, segment.generation), copies))
        first = count - min(count, most) // rows * rows
        steps, nights, copies = jax.tree.map(lambda *x: np.concatenate(x)[first:], *parts[::-1])
        parts.clear()
        return _dealt(steps, nights, copies, rows)

    def continued(self, new: Segment, most: int, most_segments: int) -> Segment:
        """`new`, with the generations that then hold the log's `most` newest steps.

        Where those would be more than `most_segments`, it takes in their steps and replaces them.
        """
        needed, wanted = [self._generation], most - len(new.environment)
        lacking = wanted
        for segment in reversed(self.segments):
            if lacking > 0:
                needed.insert(0, segment.generation or 0)
                lacking -= segment.summary["steps"] + segment.summary.get("copied", 0)
        if len(needed) <= most_segments:
            return new._replace(replay=needed)
        old = self.newest(wanted, jax.tree.map(lambda x: x[:0], new.transitions))
        return Segment(
            jax.tree.map(lambda *x: np.concatenate(x), old, new.transitions),
            np.pad(new.environment, (len(old.reward), 0), constant_values=_COPIED),
            [self._generation],
        )


def _dealt(steps: Transitions, nights: np.ndarray, copies: np.ndarray, rows: int) -> Transitions:
    """Reorders each night's steps, so that those which are `rows` apart follow each other."""
    row = np.arange(len(nights)) % rows
    sources, places = np.lexsort((copies, nights)), np.lexsort((row, nights))
    last = abs(np.diff([nights, copies[sources], row[places]], append=-2)).sum(0) > 0
    back = np.argsort(places)
    steps = jax.tree.map(lambda leaf: leaf[sources[back]], steps)
    return steps._replace(truncated=steps.truncated | last[back] & ~steps.terminated)
