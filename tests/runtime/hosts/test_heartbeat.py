import pytest

from sparring.common.errors import StoreError
from sparring.runtime.hosts.heartbeat import Listener, beating
from sparring.store.leases import find_lease, release, renew
from sparring.store.line import Line
from sparring.store.store import Store
from tests.support.kube import eventually


@pytest.fixture
def line(tmp_path):
    line = Line(Store.open(str(tmp_path)), "line")
    renew(line, "run", "train 1 of 1")
    return line


def test_silence_is_the_time_since_a_change_on_the_listeners_own_clock(line, monkeypatch):
    now = [1000.0]
    listener = Listener(line, "run", grace=600, clock=lambda: now[0])

    def silence_after(seconds, beat=False):
        now[0] += seconds
        if beat:
            with beating(line, "run", grace=60):
                pass
        listener.listen()
        return listener.silence()

    def broken(key):
        raise StoreError("away")

    assert silence_after(5) == 5
    assert silence_after(5, beat=True) == 0
    assert silence_after(5, beat=True) == 0
    renew(line, "run", "train 1 of 1")  # The watch step does this too, while no launcher lives.
    assert silence_after(5) == 5
    release(line, "run")
    assert silence_after(5) == 10
    monkeypatch.setattr(line.store.objects, "read", broken)
    assert silence_after(5) == 15
    assert listener.grace == 60


def test_beats_go_on_after_a_failed_write(line, monkeypatch):
    writes, replace = [], line.store.objects.replace

    def flaky(*arguments):
        writes.append(arguments)
        if len(writes) == 2:
            raise StoreError("away")
        return replace(*arguments)

    monkeypatch.setattr(line.store.objects, "replace", flaky)
    with beating(line, "run", grace=0.1):
        eventually(lambda: len(writes) >= 4, seconds=60)
    assert find_lease(line, "run").step == "train 1 of 1"


def test_a_beat_does_not_open_a_run_that_has_been_reported_on(line):
    release(line, "run")
    with beating(line, "run", grace=60):
        assert find_lease(line, "run") is None
