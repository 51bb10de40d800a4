"""Scores of episodes from the numbers that their steps report in `info`."""

from collections.abc import Sequence

import numpy as np

from sparring.arena.evidence import Records
from sparring.recipe.sections.info_scores import split_score


class InfoScores:
    """Keeps running totals, so that a long episode needs no more memory than a short one."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._totals: dict[str, Records] = {}

    def add(self, step: Records) -> None:
        """`step` holds [B] for each key, with NaN where an episode reported none."""
        for key, values in step.items():
            reported, nothing = ~np.isnan(values), np.full(len(values), np.nan)
            so_far = self._totals.get(key) or {"last": nothing, "min": nothing, "max": nothing}
            with np.errstate(invalid="ignore"):  # Infinities of both signs may meet in the sum.
                self._totals[key] = {
                    "last": np.where(reported, values, so_far["last"]),
                    "min": np.fmin(values, so_far["min"]),
                    "max": np.fmax(values, so_far["max"]),
                    "sum": np.where(reported, values, 0.0).astype(float) + so_far.get("sum", 0),
                    "count": reported.astype(int) + so_far.get("count", 0),
                }

    def scores(self) -> Records:
        """An episode that never reported a key gets NaN."""
        scores = {}
        for name in self._names:
            reduction, key = split_score(name)
            if not (totals := self._totals.get(key)):
                continue
            count = np.where(totals["count"], totals["count"], np.nan)
            found = totals["sum"] / count if reduction == "mean" else totals[reduction]
            # One step that is not finite spoils the episode, even where `min` would hide it.
            spoilt = np.isinf(totals["min"]) | np.isinf(totals["max"])
            scores[name] = np.where(spoilt, np.inf, np.where(totals["count"], found, np.nan))
        return scores
