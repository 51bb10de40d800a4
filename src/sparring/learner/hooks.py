"""How training reaches the world, whether Sparring's loop or another program does it."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from sparring.learner.metrics import Row
from sparring.learner.snapshots import Snapshots


@dataclass(frozen=True)
class Hooks:
    snapshots: Snapshots
    should_stop: Callable[[], bool]
    log: Callable[[Row], None]
    """Takes each row of metrics as it comes."""
    progress: Callable[[int, int], None]
    clock: Callable[[], float] = field(default=time.monotonic, kw_only=True)
