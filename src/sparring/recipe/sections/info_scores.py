"""The names of scores that come from an environment's `info`: `cost`, or `sum/cost`."""

REDUCTIONS = ("last", "sum", "mean", "min", "max")


def split_score(name: str) -> tuple[str, str]:
    """How the steps of an episode make one number, and the key of `info`."""
    reduction, _, key = name.partition("/")
    return (reduction, key) if key and reduction in REDUCTIONS else ("last", name)
