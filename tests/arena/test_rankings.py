"""Rankings of agents whose true strength is known."""

from itertools import combinations

import numpy as np
import pytest
from scipy import stats

from sparring.arena.evidence import Game
from sparring.arena.rankings import rank_paired, rank_round_robin


def test_a_difference_is_scipys_paired_test_at_bonferronis_level():
    rng = np.random.default_rng(0)
    luck = rng.normal(0, 50, 30)
    scores = {name: luck + rng.normal(mean, 1, 30) for name, mean in zip("abcd", (0, 3, 1, 0))}  # noqa: B905
    ranking = rank_paired(scores)
    first = ranking.differences[0]
    expected = stats.ttest_rel(scores["b"], scores["c"]).confidence_interval(1 - 0.05 / 6)
    assert (first.first, first.second, ranking.best) == ("b", "c", "b")
    assert first.interval == pytest.approx(tuple(expected))
    assert rank_paired({k: -v for k, v in scores.items()}, True).differences == ranking.differences


def paired(rng, names):
    return rank_paired({name: rng.normal(0.5, 1, 20) for name in names})


def round_robin(rng, names):
    def games():
        return [Game(float(won), str(n), "") for n, won in enumerate(rng.integers(0, 2, 80))]

    return rank_round_robin({pair: games() for pair in combinations(names, 2)})


@pytest.mark.parametrize("rank", [paired, round_robin])
def test_among_equals_all_intervals_hold_together(rank):
    rng = np.random.default_rng(1)
    rankings = [rank(rng, "abcdef") for _ in range(300)]
    missed = [any(not p.interval[0] <= 0.5 <= p.interval[1] for p in r.places) for r in rankings]
    claimed = [any(each.shown for each in r.differences) for r in rankings]
    # Uncorrected intervals give 0.26 and about 0.4. The bound is 0.05 and two standard errors.
    assert 0 < np.mean(missed) < 0.075
    assert 0 < np.mean(claimed) < 0.075


def test_a_repeated_game_is_no_more_evidence():
    assert rank_round_robin({("a", "b"): [Game(1, "same", "")] * 400}).best is None
    assert rank_round_robin({("a", "b"): [Game(0, str(n), "") for n in range(40)]}).best == "b"
