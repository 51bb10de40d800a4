from concurrent.futures import ThreadPoolExecutor

import pytest

from sparring.store.leases import Timesheet, amend, find_lease, lease_key, open_runs, renew
from sparring.store.line import Line
from sparring.store.records.checksummed_json import Document, seal
from sparring.store.store import Store


@pytest.fixture
def line(tmp_path):
    return Line(Store.open(str(tmp_path)), "line")


def test_the_activity_that_an_earlier_release_stored_is_a_lease(line):
    where = {"when": "2030-01-01T00:00:00+00:00", "host": "pod", "pid": 7}
    old = Document(
        run_id="run", step="train", progress=[1, 4], failed=True, explained=False, **where
    )
    line.store.objects.put("lines/line/running/run", seal(old))
    lease = open_runs(line)["run"]
    assert (lease.step, lease.progress, lease.failed, lease.times) == ("train", (1, 4), True, {})
    renew(line, "run", "evaluate")
    assert find_lease(line, "run").is_alive()


def test_shards_that_write_at_once_lose_none_of_each_others_times(line):
    def shard(number):
        sheet = Timesheet(alive=(0, number), busy=[], compiling=[], accelerators=0)
        renew(line, "run", f"collect, shard {number}")
        amend(line, "run", lambda old: {"times": old.times | {str(number): sheet}})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(shard, range(4)))
    assert sorted(find_lease(line, "run").times) == ["0", "1", "2", "3"]


def test_a_damaged_lease_is_written_anew(line):
    line.store.objects.put(lease_key(line, "run"), b"{")
    assert find_lease(line, "run") is None
    renew(line, "run", "train")
    assert find_lease(line, "run").step == "train"
