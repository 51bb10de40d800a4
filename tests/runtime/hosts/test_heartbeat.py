import pytest

from sparring.common.errors import StoreError
from sparring.runtime.hosts.heartbeat import Heartbeat, Listener, beating, heartbeat_key
from sparring.store.line import Line
from sparring.store.records.checksummed_json import seal
from sparring.store.store import Store
from tests.support.kube import eventually


@pytest.fixture
def line(tmp_path):
    return Line(Store.open(str(tmp_path)), "line")


def test_silence_is_the_time_since_a_change_on_the_listeners_own_clock(line, monkeypatch):
    now = [1000.0]
    listener = Listener(line, 3, grace=600, clock=lambda: now[0])

    def silence_after(seconds, written=None):
        now[0] += seconds
        if written:
            beat = Heartbeat(run_id="run", written=written, beat=written, grace_seconds=60)
            line.store.objects.put(heartbeat_key(line, 3), seal(beat))
        listener.listen()
        return listener.silence()

    def broken(key):
        raise StoreError("away")

    assert silence_after(5) == 5
    assert silence_after(5, written="1999-01-01T00:00:00+00:00") == 0
    assert silence_after(5, written="2999-01-01T00:00:00+00:00") == 0
    assert silence_after(5) == 5
    line.store.objects.delete(heartbeat_key(line, 3))
    assert silence_after(5) == 10
    monkeypatch.setattr(line.store.objects, "read", broken)
    assert silence_after(5) == 15
    assert listener.grace == 60


def test_beats_go_on_after_a_failed_write(line, monkeypatch):
    beats = []

    def flaky(key, data):
        beats.append(data)
        if len(beats) == 2:
            raise StoreError("away")

    monkeypatch.setattr(line.store.objects, "put", flaky)
    with beating(line, 3, "run", grace=0.1):
        eventually(lambda: len(set(beats)) >= 4, seconds=10)
