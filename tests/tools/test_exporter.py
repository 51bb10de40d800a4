"""The exporter and the tally of accelerator hours, on stores whose contents are known."""

import json
import re
import subprocess
import sys
import urllib.request
from collections import Counter
from datetime import UTC, datetime

import pytest
import yaml
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from sparring.common import clock
from sparring.common.errors import InputError, StoreError
from sparring.loop.run import provenance
from sparring.loop.stages import report
from sparring.loop.start import start_line
from sparring.loop.task import Task
from sparring.store import store as stores
from sparring.store.leases import Timesheet, amend, renew
from sparring.store.line import Line
from sparring.store.objects.folder import Folder
from sparring.store.outcomes import outcome_id, record_failure
from sparring.store.records.checksummed_json import seal
from sparring.store.store import Store
from sparring.store.tally import read_tally
from sparring.store.upkeep.prune import prune
from sparring.store.watched import LogAlarm, Watched, watched_key
from sparring.tools.exporter import METRICS, Lines
from tests.support import in_process, in_process_json, stored_lines
from tests.support.kube import CHART, eventually

DAY = 86400
BUDGET = "cluster.monthly_accelerator_hours=10"


@pytest.fixture(autouse=True)
def _own_clock():
    yield
    clock.set_to(None)


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


def end_run(line, when, state, hours=0.0, run_id=None):
    run_id = run_id or f"run-{when[:10]}"
    summary = {"state": state, "accelerator_hours": hours}
    origin = provenance(stored_lines.recipe_of(line.name, BUDGET), run_id)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stores, "timestamp", lambda: f"{when}+00:00")
        line.store.attempt(outcome_id(line, run_id)).commit(origin, "report", None, [], summary)


def scrape(lines):
    """As Prometheus' own parser reads it: by metric, line and further label."""
    registry = CollectorRegistry()
    registry.register(lines)
    families = text_string_to_metric_families(generate_latest(registry).decode())
    return {
        (
            sample.name.removeprefix("sparring_line_"),
            sample.labels.pop("line", None),
            *sample.labels.values(),
        ): sample.value
        for family in families
        for sample in family.samples
    }


def refreshed(lines):
    lines.refresh()
    return scrape(lines)


def test_it_follows_nights_stalls_alarms_and_hours(tmp_path):
    line = stored_lines.grow(stored_lines.start(tmp_path), "+--", "evaluate.stall_after=2")
    lines = Lines(str(tmp_path), DAY, {})
    found = refreshed(lines)
    assert [found[name, "line"] for name in ("champion", "generation", "stalled")] == [1, 3, 1]
    end_run(line, "2031-01-31T23:00:00", "succeeded", 2)
    end_run(line, "2031-02-01T23:00:00", "failed", 0.5)
    alarms = [LogAlarm(kind="stopped", text="", generation=1)]
    rest = {"checked": 0, "decisions": 0, "rewards": 0, "canary": None, "returns": [], "state": {}}
    line.store.objects.put(watched_key(line), seal(Watched(alarms=alarms, **rest)))
    renew(line, "tonight", "train")
    clock.set_to(at("2031-02-02T23:00:00"))
    assert {
        ("good_night_age_seconds", "line"): 2 * DAY,
        ("max_age_seconds", "line"): DAY,
        ("last_outcome", "line", "failed"): 1,
        ("last_outcome", "line", "succeeded"): 0,
        ("alarm", "line", "stopped"): 1,
        ("running", "line"): 1,
        ("accelerator_hours", "line", "2031-01"): 2,
        ("month_accelerator_hours", "line"): 0.5,
        ("budget_accelerator_hours", "line"): 10,
    }.items() <= refreshed(lines).items()
    line.store.objects.delete(watched_key(line))
    assert ("alarm", "line", "stopped") not in refreshed(lines)


def test_a_line_without_any_good_night_ages_too(tmp_path):
    store = Store.open(str(tmp_path))
    for name in ("failing", "retired", "go-smoke"):
        end_run(Line(store, name), "2031-01-01T00:00:00", "failed")
        end_run(Line(store, name), "2031-01-02T00:00:00", "failed")
    renew(Line(store, "waiting"), "first", "ingest")
    clock.set_to(at("2031-01-03T00:00:00"))
    (lines := Lines(str(tmp_path), DAY, {"absent": DAY, "retired": None})).refresh()
    clock.set_to(at("2031-01-05T00:00:00"))
    found = refreshed(lines)
    limits = {line for name, line, *_ in found if name == "max_age_seconds"}
    ages = {line: found["good_night_age_seconds", line] / DAY for line in limits}
    assert ages == {"failing": 4, "waiting": 2, "absent": 2}


def test_damage_to_a_line_or_a_lost_store_hides_nothing_else(tmp_path, monkeypatch):
    for name in ("sound", "damaged"):
        line = stored_lines.grow(stored_lines.start(tmp_path, name), "+")
    for key in (line.registry_key, line.copy_key):
        line.store.objects.put(key, b"{")
    clock.set_to(at("2031-01-01T00:00:00"))
    found = refreshed(lines := Lines(str(tmp_path), DAY, {}))
    assert (found["unreadable", "damaged"], found["unreadable", "sound"]) == (1, 0)

    def away(*_):
        raise StoreError("The store is away.")

    monkeypatch.setattr(Folder, "folders", away)
    clock.set_to(at("2031-01-02T00:00:00"))
    with pytest.raises(StoreError):
        lines.refresh()
    later, read = scrape(lines), ("sparring_store_read_timestamp_seconds", None)
    assert later[read] == found[read]
    age = ("good_night_age_seconds", "sound")
    assert later[age] - found[age] == pytest.approx(DAY)


def test_a_look_at_an_old_line_costs_what_one_at_a_new_line_does(tmp_path, monkeypatch):
    costs, read, listed = [], Folder.read, Folder.list

    def reading(self, key):
        costs[-1]["reads"] += 1
        return read(self, key)

    def listing(self, prefix=""):
        costs[-1]["lists"] += 1
        for found in listed(self, prefix):
            costs[-1]["keys"] += 1
            yield found

    for nights in (1, 12):
        stored_lines.grow(stored_lines.start(tmp_path / str(nights)), "+" * nights)
        (lines := Lines(str(tmp_path / str(nights)), DAY, {})).refresh()
        with monkeypatch.context() as patch:
            patch.setattr(Folder, "read", reading)
            patch.setattr(Folder, "list", listing)
            costs.append(Counter())
            assert refreshed(lines)["champion", "line"] == nights
    assert costs[0] == costs[1] != Counter()


def test_hours_add_up_once_and_outlast_pruning_and_the_summary(tmp_path):
    line = stored_lines.grow(stored_lines.start(tmp_path), "+++")
    end_run(line, "2031-01-30T00:00:00", "succeeded", 1.5)
    read_tally(line, save=True)
    end_run(line, "2031-01-31T00:00:00", "failed", 2, "retried")
    end_run(line, "2031-01-31T00:01:00", "failed", 2, "retried")  # Its report was repeated.
    end_run(line, "2031-02-01T00:00:00", "succeeded", 4, "retried")
    expected = {"2031-01": 3.5, "2031-02": 4}
    assert read_tally(line, save=True).accelerator_hours == expected
    prune(line, 1, provenance(stored_lines.recipe_of("line"), "pruning"), apply=True)
    (tmp_path / "lines/line/summary-tally.json").write_text("{")
    assert in_process_json("status", "line", "--store", tmp_path)["accelerator_hours"] == expected
    said = in_process("status", "line", "--store", tmp_path).stdout
    assert re.search(r"hours: 4\S* in 2031-02, 3.5\S* in 2031-01; the budget is 10 a month", said)


def test_a_spent_budget_stops_the_next_run_and_is_announced(tmp_path, monkeypatch):
    recipe, told = stored_lines.recipe_of("line", BUDGET), []
    line = Line(Store.open(str(tmp_path)), "line")
    monkeypatch.setattr(report, "notify", lambda _, event, news: told.append((event, news)))
    monkeypatch.setattr("sparring.loop.start.on_cluster", lambda: True)

    def spend(run_id, hours):
        sheet = Timesheet(alive=(0, hours * 900), busy=[], compiling=[], accelerators=4)
        renew(line, run_id, "train")
        amend(line, run_id, lambda _: {"times": {"pod": sheet}})
        report.finish(line, recipe, run_id)

    def begin(*_):
        raise InterruptedError

    monkeypatch.setattr("sparring.loop.start.begin", begin)
    task = Task("ingest", str(tmp_path), "tonight", recipe)
    end_run(line, "2020-01-01T00:00:00", "succeeded", 99)
    spend("first", 9)
    with pytest.raises(InterruptedError):
        start_line(task)
    spend("second", 2)
    with pytest.raises(InputError, match="spent its budget: 11 of 10 accelerator hours") as refused:
        start_line(task)
    record_failure(line, provenance(recipe, "tonight"), "ingest", str(refused.value))
    report.finish(line, recipe, "tonight")
    assert told[-1][0] == "failure"
    assert "spent its budget" in told[-1][1]["cause"]


def test_the_dashboard_and_the_alerts_ask_only_for_what_is_exported():
    dashboard = json.loads((CHART / "files/dashboard.json").read_text())
    targets = [target for panel in dashboard["panels"] for target in panel["targets"]]
    (group,) = yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"]
    queries = [f"{each['expr']} {each['legendFormat']}" for each in targets]
    queries += [each["query"] for each in dashboard["templating"]["list"][1:]]
    shown = {name for query in queries for name in re.findall(r"sparring_line_(\w+)", query)}
    assert shown == set(METRICS)
    queries += [f"{each['expr']} {each['annotations']}" for each in group["rules"]]
    for query in queries:
        names = re.findall(r"sparring_line_(\w+)", query)
        known = {"namespace", "line", "deployment"}.union(*(METRICS[name][1:] for name in names))
        used = re.findall(r"(\w+)(?:=~|!=|=)\"|\{\{(\w+)\}\}|labels\.(\w+)", query)
        grouped = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))
        assert {*map("".join, used), *grouped} <= known, query
        others = set(re.findall(r"sparring_(?!line_)\w+", query))
        assert others <= {"sparring_store_read_timestamp_seconds", "sparring_log_failing"}


@pytest.mark.slow
def test_the_command_serves_until_it_is_terminated(tmp_path):
    stored_lines.grow(stored_lines.start(tmp_path), "+")
    assert "not a duration" in in_process("exporter", "line=soon", code=2).stderr
    command = [sys.executable, "-m", "sparring", "exporter", "line=2d", "--port=0"]
    with subprocess.Popen([*command, f"--store={tmp_path}"], stdout=subprocess.PIPE) as process:
        try:
            url = process.stdout.readline().decode().split()[-1]
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

            def page():
                with opener.open(url, timeout=120) as answer:
                    return answer.read().decode()

            eventually(lambda: 'sparring_line_champion{line="line"} 1.0' in page())
            assert 'sparring_line_max_age_seconds{line="line"} 172800.0' in page()
        finally:
            process.terminate()
    assert process.returncode == 0
