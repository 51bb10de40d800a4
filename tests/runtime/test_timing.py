from sparring.runtime import timing
from sparring.store.leases import Timesheet, open_runs, release, renew
from sparring.store.line import Line
from sparring.store.records.checksummed_json import seal
from sparring.store.store import Store


def test_a_runs_time_is_split_without_counting_parallel_pods_twice(tmp_path, monkeypatch):
    line = Line(store := Store.open(str(tmp_path)), "line")

    def pod(began, accelerators, *timed):
        renew(line, "run", "collect")
        clock = timing.Clock(line, "run", lambda event: None, began, accelerators)
        for now, event, fields in timed:
            monkeypatch.setattr(timing.time, "time", lambda now=now: now)
            clock({"event": event, "pid": 1, "step": "collect"} | fields)

    compiled = {"start": 115, "end": 135}
    pod(
        110,
        2,
        (111, "start", {}),
        (115, "ready", {}),
        (135, "compiled", compiled),
        (140, "workers", {"accelerator_seconds": 20}),
        (145, "workers", {"accelerator_seconds": 16}),
        (200, "end", {}),
    )
    # This one is killed after its last sign of life.
    pod(120, 4, (121, "start", {}), (125, "ready", {}), (300, "alive", {}))
    pod(340, 0, (343, "start", {"step": "report"}), (400, "end", {"step": "report"}))

    assert timing.split(store, "run", open_runs(line)["run"], submitted=100) == {
        "seconds": {"waiting": 10 + 40, "starting": 5 + 3, "compiling": 20, "working": 165},
        "accelerator_hours": (2 * 90 + 36 + 4 * 180) / 3600,
    }
    release(line, "run")
    late = timing.Clock(line, "run", lambda event: None, 400)
    late({"event": "end", "step": "collect"})
    assert open_runs(line) == {}


def test_the_separate_timesheets_of_an_earlier_release_are_summed_and_removed(tmp_path):
    store = Store.open(str(tmp_path))
    sheet = Timesheet(alive=(110, 200), busy=[(120, 200)], compiling=[(120, 150)], accelerators=0)
    store.objects.put("runs/run.times/a.json", seal(sheet))
    seconds = timing.split(store, "run", None, submitted=100)["seconds"]
    assert seconds == {"waiting": 10, "starting": 10, "compiling": 30, "working": 50}
    timing.remove_separate_sheets(store, "run")
    assert timing.split(store, "run", None, submitted=100) == {}
