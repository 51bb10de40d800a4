"""Running contenders in processes of their own, and summing their figures up."""

import multiprocessing
import os
import statistics
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from typing import Any


def cores() -> list[int]:
    return sorted(os.sched_getaffinity(0))


def process(on: Iterable[int]) -> ProcessPoolExecutor:
    """One process on these cores. It keeps what it has compiled from one call to the next."""
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(1, context, os.sched_setaffinity, (0, set(on)))


def together(pools: Sequence[ProcessPoolExecutor], call: Callable[..., Any], *args: Any) -> list:
    return [future.result() for future in [pool.submit(call, *args) for pool in pools]]


@dataclass
class Row:
    """The i-th figures of both sides were taken one after the other."""

    measure: str
    ours: list[float]
    peer: list[float]
    inverse: bool = False
    """Whether the ratio is `peer / ours`."""
    details: dict[str, Any] = field(default_factory=dict)

    def summary(self) -> dict[str, Any]:
        pairs = zip(self.ours, self.peer, strict=True)
        ratios = [peer / ours if self.inverse else ours / peer for ours, peer in pairs]
        ratio = statistics.median(ratios)
        return {
            "measure": self.measure,
            "ours": self.ours,
            "peer": self.peer,
            "ratio": ratio,
            "spread": [min(ratios), max(ratios)],
            "details": self.details,
        }
