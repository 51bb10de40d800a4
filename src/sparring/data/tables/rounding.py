"""Comparing numbers of which an export may have rounded some."""

import numpy as np

_FEWEST_DIGITS = 3
"""These must stay of a number that has lost more than its decimals, or 0 would pass for any."""


def rounded_alike(one: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both arrays. Where one's number is the other's with fewer digits, both have the shorter."""
    if one.dtype.kind != "f":
        return one, other
    first, second = one.astype(float), other.astype(float)
    noise = np.finfo(np.float32).eps * np.maximum(abs(first), abs(second)) + 1e-300
    # This is the finest decimal place at which rounding can move a number so far.
    unit = 10 ** np.ceil(np.log10(2 * np.maximum(abs(first - second) - noise, noise)))

    def is_round(values: np.ndarray) -> np.ndarray:
        units = np.rint(values / unit)
        keeps_enough = (unit <= 1) | (abs(units) >= 10 ** (_FEWEST_DIGITS - 1))
        return np.asarray((abs(values - units * unit) <= noise) & keeps_enough)

    one = np.where(is_round(second), other, one)
    return one, np.where(is_round(first), one, other)
