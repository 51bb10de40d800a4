"""The stopping rule that games and single agents share."""

import math
from typing import Literal

import numpy as np

from sparring.recipe.sections.evaluation import Gate

_TRIANGLE = 0.62


def sequential_test(
    differences: np.ndarray, played: int, gate: Gate, triangular: bool = False
) -> Literal["promote", "reject", "continue"]:
    """One look at the challenger's lead in each independent pair, after `played` pairs.

    z = Σd / √Σd² needs no variance and no reward scale. It must cross an O'Brien–Fleming boundary,
    which holds the error to about `gate.alpha` however often one looks. Where repeated pairs were
    left out, `played` is the larger number, and the boundary errs on the strict side.
    A `triangular` boundary (Whitehead) has no more error, and asks for less early and more late.
    """
    spread = math.hypot(*differences)
    z = float(differences.sum()) / spread if spread else 0.0
    r = math.sqrt(played / gate.pairs)
    if z * r >= gate.boundary * (_TRIANGLE * (1 + r * r) if triangular else 1):
        return "promote"
    return "reject" if z <= 3 * r - 2 or played >= gate.pairs else "continue"


def look(
    gains: np.ndarray, played: int, gate: Gate, triangular: bool = False
) -> Literal["promote", "reject", "continue"]:
    """`sequential_test` of the gains over the gate's hurdle.

    Below zero, ties count for the challenger, which could so pass before a rare loss shows. So
    `no-worse` plays every pair, and imagines one more: a loss as large as any difference seen.
    """
    if gate.kind != "no-worse":
        return sequential_test(gains - gate.hurdle, played, gate, triangular)
    if played >= gate.pairs:
        return sequential_test(np.append(gains, -np.abs(gains).max()) - gate.hurdle, played, gate)
    hopeless = sequential_test(gains - gate.hurdle, played, gate) == "reject"
    return "reject" if hopeless else "continue"
