"""Finding out that an environment ignores its seed, and which episodes then repeat others."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sparring.arena.evidence import FINGERPRINT, Records
from sparring.arena.gates import gain_over

_IGNORED = "the environment ignores its seed"
_SHARED_LUCK = 0.01
"""How often independent episodes are taken for copies that share their luck."""


@dataclass(frozen=True)
class Repeats:
    note: str | None = None
    first: int | None = None
    """Only so many episodes differ: all later ones repeat them."""
    group: int = 1
    """So many episodes in a row share their luck, and count as one."""
    single: bool = False
    """Every seed gave the same result. A gain in that one episode is no matter of chance."""

    @property
    def independent(self) -> slice:
        return slice(None, self.first, self.group)

    def once(self, values: np.ndarray) -> np.ndarray:
        """One value for each independent piece of evidence."""
        return values[: self.first].reshape(-1, self.group).mean(axis=1)


def steady_columns(first: Records, again: Records) -> list[str]:
    """Those that came out the same when one agent played the same seeds twice."""

    def same(name: str) -> bool:
        if name == FINGERPRINT:
            return np.array_equal(first[name], again[name])
        return not gain_over(first[name], again[name]).any()

    return [name for name in first if same(name)]


def follows_seed(episodes: Records, steady: Sequence[str], score: str) -> bool:
    """Other scores do not tell: one of them may be the time that an episode took."""
    return all(name in steady for name in (score, FINGERPRINT) if name in episodes)


def find_repeats(
    played: Sequence[Records], steady: Sequence[str], score: str, size: int
) -> Repeats:
    """`played` has the challenger's episodes, then its rivals' on the same seeds.

    Episodes that merely agree are no repeats, since a task may have few outcomes. They are repeats
    if their places in the batches decide them, and their seeds do not.
    """
    seeded, telling = follows_seed(played[0], steady, score), {*steady, score, FINGERPRINT}
    columns = [values for each in played for name, values in each.items() if name in telling]
    rows = np.stack(columns, axis=-1).reshape(-1, size, len(columns))  # [batches, size, columns]
    several = len(rows) > 1
    same_batches = several and bool((rows == rows[:1]).all())
    same_copies = bool((rows == rows[:, :1]).all())
    if same_batches and same_copies:
        what = "episode" if FINGERPRINT in played[0] else "scores"
        cause = f"{_IGNORED} or leaves little to chance"
        return Repeats(f"every seed gave the same {what}, so {cause}", single=True)
    if same_batches:
        note = f"{_IGNORED}: every batch gave the same {size} episodes, which count once"
        return Repeats(note, first=size)
    if seeded:
        # A few copies may agree by chance.
        shared = same_copies and several and size >= 4
    else:
        gains = played[0][score] - (played[1][score] if played[1:] else 0)
        shared = size > 1 and (same_copies or _batches_differ(gains.reshape(-1, size)))
    if shared:
        note = f"{_IGNORED}: the {size} episodes of a batch share their luck, and count as one"
        return Repeats(note, group=size)
    if seeded:
        return Repeats()
    return Repeats(f"{_IGNORED}, or the agent does: the same seeds gave other episodes in a replay")


def _batches_differ(values: np.ndarray) -> bool:  # [batches, size]
    """Whether their means differ by more than the spread within them explains (an F test)."""
    from scipy.special import fdtri

    batches, size = values.shape
    between, within = size * values.mean(axis=1).var(ddof=1), values.var(axis=1, ddof=1).mean()
    return bool(between > within * fdtri(batches - 1, batches * (size - 1), 1 - _SHARED_LUCK))
