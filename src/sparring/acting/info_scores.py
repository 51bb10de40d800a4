"""Scores of episodes from the numbers that their steps report in `info`."""

from collections.abc import Sequence

import numpy as np

from sparring.arena.evidence import Records
from sparring.recipe.sections.info_scores import split_score


def info_scores(names: Sequence[str], steps: Sequence[Records]) -> Records:
    """`steps` hold [B] for each key, NaN where there is none. An episode without any gets NaN."""
    scores = {}
    for name in names:
        reduction, key = split_score(name)
        if not steps or key not in steps[0]:
            continue
        values = np.stack([step[key] for step in steps])  # [T, B]
        reported = ~np.isnan(values)
        if reduction == "last":
            last = len(values) - 1 - reported[::-1].argmax(axis=0)
            found = values[last, np.arange(values.shape[1])]
        else:
            found = getattr(np.ma.array(values, mask=~reported), reduction)(axis=0).filled(np.nan)
        # One step that is not finite spoils the episode, even where `min` or `last` would hide it.
        scores[name] = np.where(np.isinf(values).any(axis=0), np.inf, found)
    return scores
