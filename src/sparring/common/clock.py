"""The time of the production loop. A simulation sets it, so that a year passes in one process."""

import time

_set: float | None = None


def now() -> float:
    """Seconds since the epoch."""
    return time.time() if _set is None else _set


def set_to(seconds: float | None) -> None:
    """Stops this process's clock at that time. With None, it follows the system's again."""
    global _set
    _set = seconds
