"""What the decision log costs a server, and whether a night's work on it grows with its age.

python -m benchmarks.decision_log [FOLDER]
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import numpy as np

from sparring.common import clock
from sparring.experience.logged import LoggedSteps, held_out_rows
from sparring.store.decisions import upkeep
from sparring.store.decisions.joining import DAY, settle
from sparring.store.decisions.rows import log_key
from sparring.store.decisions.writer import Writer
from tests.support.logs import Nights

WAIT, ROWS_A_DAY, SEGMENTS = 3600, 2000, 5000


def seconds(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def serve(writer: Writer, calls: int, rows: int) -> None:
    seen = np.random.default_rng(0).random((rows, 2), np.float32)
    action, probability = np.zeros(rows, np.int32), np.full(rows, 0.5)
    for _ in range(calls):
        ids = writer.decide({"observation": seen}, action, probability, 0)
        writer.reward([(each, 1.0, True) for each in ids])


def backlog(folder: Path) -> None:
    line = Nights(folder, production={}).line
    writer = Writer(line, WAIT)
    spent = seconds(lambda: serve(writer, 20_000, 1)) + seconds(writer.flush)
    print(f"one decision and its reward, logged and stored: {spent / 20_000 * 1e6:.0f} µs")
    for _ in range(SEGMENTS):
        serve(writer, 1, 10)
        clock.set_to(clock.now() + 2)
        writer.flush()
    print(f"joining {SEGMENTS:,} segments: {seconds(lambda: settle(line, WAIT, 0)):.1f} s")


def year(folder: Path) -> None:
    """The log is joined four times a day, as by a monitor, and each night trains on 50,000 rows."""
    nights, costs = Nights(folder, production={}), []
    line, writer = nights.line, Writer(nights.line, WAIT)
    objects = line.store.objects

    def day() -> None:
        for _ in range(4):
            serve(writer, 1, ROWS_A_DAY // 4)
            clock.set_to(clock.now() + DAY / 4)
            writer.flush()
            settle(line, WAIT, 0)
        experience = nights.run()
        assert LoggedSteps(experience).newest(50_000)
        assert held_out_rows(experience)

    for night in range(1, 366):
        with mock.patch.object(objects, "read", wraps=objects.read) as read:
            costs.append(seconds(day))
        if night in (30, 100, 365):
            stored = sum(1 for _ in objects.list(log_key(line)))
            print(
                f"night {night}: {np.median(costs[-5:]) * 1e3:.0f} ms and {read.call_count} reads; "
                f"{stored} objects, verified in {seconds(lambda: upkeep.check(line)) * 1e3:.0f} ms"
            )


if __name__ == "__main__":
    clock.set_to(time.time())
    for measure in (backlog, year):
        with tempfile.TemporaryDirectory(dir=sys.argv[1] if sys.argv[1:] else None) as name:
            measure(Path(name))
