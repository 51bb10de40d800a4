import time

import pytest

from sparring.common import pulse
from sparring.common.errors import HungError
from sparring.runtime import watchdog
from sparring.runtime.supervisor import failure_fields


def test_work_in_the_supervisors_own_process_is_ended_when_it_hangs(monkeypatch):
    monkeypatch.setattr(watchdog, "_LEAST_SECONDS", 0)
    begun = []  # The time before the hang is the machine's, and must not count.
    monkeypatch.setattr(pulse, "silence", lambda: len(begun))
    with pytest.raises(HungError, match="no progress") as hang:
        watchdog.unless_hung(lambda: begun.append(True) or time.sleep(600), 0.05)
    fields = failure_fields(hang.value)
    assert ("test_watchdog.py" in fields["stack"], fields["final"]) == (True, False)


def test_work_that_gets_on_may_take_longer(monkeypatch):
    monkeypatch.setattr(watchdog, "_LEAST_SECONDS", 0)
    monkeypatch.setattr(pulse, "silence", lambda: 0)
    assert watchdog.unless_hung(lambda: time.sleep(0.1) or "done", 0.01) == "done"
