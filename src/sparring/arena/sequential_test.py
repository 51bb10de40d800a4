"""The tests behind the gates: when a lead is shown, and when to stop looking for one."""

import math
from statistics import NormalDist
from typing import Literal

import numpy as np

from sparring.recipe.sections.evaluation import Gate

Decision = Literal["promote", "reject", "continue"]

_TRIANGLE = 0.62
_STAKES = np.array([0.95, 0.7, 0.4, 0.2, 0.1])


def sequential_test(
    differences: np.ndarray, played: int, gate: Gate, triangular: bool = False
) -> Decision:
    """One look at the challenger's lead in each independent pair, after `played` pairs.

    z = Σd / √Σd² needs no variance and no reward scale. It must cross an O'Brien–Fleming boundary,
    which holds the error to about `gate.alpha` however often one looks. Where repeated pairs were
    left out, `played` is the larger number, and the boundary errs on the strict side.
    A `triangular` boundary (Whitehead) has no more error, and asks for less early and more late.
    """
    z, r = _z(differences), math.sqrt(played / gate.game_pairs)
    if z * r >= gate.boundary * (_TRIANGLE * (1 + r * r) if triangular else 1):
        return "promote"
    return "reject" if z <= 3 * r - 2 or played >= gate.game_pairs else "continue"


def look(gains: np.ndarray, played: int, gate: Gate, triangular: bool = False) -> Decision:
    """`sequential_test` of the gains in games over the gate's hurdle.

    Below zero, ties count for the challenger, which could so pass before a rare loss shows. So
    `no-worse` plays every pair, and imagines one more: a loss as large as any difference seen.
    """
    if gate.kind != "no-worse":
        return sequential_test(gains - gate.hurdle, played, gate, triangular)
    if played >= gate.game_pairs:
        return sequential_test(np.append(gains, -np.abs(gains).max()) - gate.hurdle, played, gate)
    hopeless = sequential_test(gains - gate.hurdle, played, gate) == "reject"
    return "reject" if hopeless else "continue"


def look_at_episodes(
    gains: np.ndarray, done: float, hurdle: float, gate: Gate, worst: float | None
) -> Decision:
    """One look, when the share `done` of the episodes is played. No gain can be under `worst`.

    Without such a bound, the next episode may be a disaster that outweighs all the gains so far.
    So only the last look can promote.
    """
    leads = gains - hurdle
    if worst is not None and worst < hurdle and _wealth(leads / (hurdle - worst)) >= 2 / gate.alpha:
        return "promote"
    if done >= 1:
        return "promote" if shown(gains, hurdle, gate) else "reject"
    return "reject" if _z_of_episodes(leads) <= 3 * math.sqrt(done) - 2 else "continue"


def shown(gains: np.ndarray, hurdle: float, gate: Gate) -> bool:
    """Whether a whole sample shows a mean gain above the hurdle.

    A loss that came once or twice may well be more common than that, so the worst one counts again.
    """
    leads = gains - hurdle
    return _z_of_episodes(np.append(leads, min(leads.min(), 0))) >= gate.boundary


def on_night(gate: Gate, night: int, pairs: int) -> Gate:
    """The gate for the benchmark's `night`-th challenger, which gets that fraction of `alpha`.

    Otherwise one of a year's challengers that are all a little too bad would pass by luck. Since
    z is at most √pairs, a short gate stops tightening where it can still be passed.
    """
    reachable = 2 * NormalDist().cdf(-0.75 * math.sqrt(pairs))
    return gate.model_copy(update={"alpha": min(gate.alpha, max(gate.alpha / night, reachable))})


def _z(leads: np.ndarray) -> float:
    spread = math.hypot(*leads)
    return float(leads.sum()) / spread if spread else 0.0


def _z_of_episodes(leads: np.ndarray) -> float:
    """One huge win would hold z near 1 however many small ones there are, so it may be cut down."""
    cap = max(-leads.min(), float(np.median(np.abs(leads))))
    return max(_z(leads), _z(np.minimum(leads, cap)))


def _wealth(leads: np.ndarray) -> float:
    """What bets on leads of at least −1 make of 1, averaged over the stakes.

    Without a true lead it ever reaches `w` with a chance of at most 1/w (Ville's inequality).
    """
    growth = np.log1p(_STAKES[:, None] * leads).sum(axis=1)
    return float(np.exp(np.minimum(growth, 100)).mean())
