"""A decision log that tests fill by a clock of their own."""

import numpy as np
import pytest

from sparring.common import clock
from sparring.store.decisions.head import read

START, DAY = 20_000 * 86_400.0, 86_400.0


@pytest.fixture
def stopped_clock(monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)  # A busy disk makes each take 50 ms.
    clock.set_to(START)
    yield
    clock.set_to(None)


def advance(seconds):
    clock.set_to(clock.now() + seconds)


def decide(writer, values, action=0, **options):
    """One decision for each value, which is its observation."""
    seen = np.array(values, np.float32).reshape(-1, 1)
    actions = np.broadcast_to(action, len(seen))
    return writer.decide({"observation": seen}, actions, np.full(len(seen), 0.5), 0, **options)


def settled(line, *names):
    each = [[page[name].ravel().tolist() for name in names] for page in read(line)]
    return [row for columns in each for row in zip(*columns, strict=True)]
