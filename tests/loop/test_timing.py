from sparring.loop import timing
from sparring.store.store import Store


def test_a_runs_time_is_split_without_counting_parallel_pods_twice(tmp_path, monkeypatch):
    def pod(began, accelerators, *timed):
        clock = timing.Clock(str(tmp_path), "run", lambda event: None, began, accelerators)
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
        (200, "end", {}),
    )
    # This one is killed after its last sign of life.
    pod(120, 4, (121, "start", {}), (125, "ready", {}), (300, "progress", {}))
    pod(340, 0, (343, "start", {"step": "report"}), (400, "end", {"step": "report"}))

    store = Store.open(str(tmp_path))
    assert timing.split(store, "run", submitted=100) == {
        "seconds": {"waiting": 10 + 40, "starting": 5 + 3, "compiling": 20, "working": 165},
        "accelerator_hours": (2 * 90 + 4 * 180) / 3600,
    }
    timing.forget(store, "run")
    assert timing.split(store, "run", submitted=100) == {}
