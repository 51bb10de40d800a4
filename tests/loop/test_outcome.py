"""How runs are judged, recorded and announced, with or without an exit handler."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from sparring.loop import outcome
from sparring.loop.run import Run, provenance
from sparring.loop.stages.report import finish, finish_earlier_runs
from sparring.recipe.loading import recipe_from_json
from sparring.store import outcomes
from sparring.store.leases import renew
from sparring.store.outcomes import Failure, record_failure
from tests.support.dial import Dial
from tests.support.stored_lines import grow, recipe_of, start

LONG_AGO = "2020-01-01T00:00:00+00:00"


@pytest.fixture
def heard():
    messages = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield messages, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


class Nights:
    """A line whose runs add two generations each."""

    def __init__(self, folder, messages, url, **settings):
        self.dial = Dial(folder, generations=2, notify={"url": url}, **settings)
        self.line, self.messages = self.dial.line, messages
        self.recipe = recipe_from_json(self.dial.settings)

    def begin(self, run_id, step="train 1 of 2", **fields):
        first = self.line.registry().latest + 1
        Run(run_id, self.dial.store, self.recipe, first, []).save()
        renew(self.line, run_id, step, **fields)

    def grow(self, run_id, *strengths):
        self.dial.run_id = run_id
        self.dial.grow(*strengths)

    def fail(self, run_id, step, cause):
        record_failure(self.line, provenance(self.recipe, run_id), step, cause)

    def events(self):
        return [(each["event"], each["run_id"], each["state"]) for each in self.messages]


@pytest.fixture
def nights(tmp_path, heard, dial_method):
    return Nights(tmp_path, *heard)


def test_a_run_whose_last_generation_is_decided_has_succeeded_whatever_else_was_seen(nights):
    nights.begin("a")
    nights.fail("a", "train 1 of 2", "killed by SIGKILL")
    nights.grow("a", 1000, 2000)
    seen = outcome.OrchestratorReport([Failure(step="watch", cause="evicted")])

    news = finish(nights.line, nights.recipe, "a", seen).news

    assert (news["state"], news["promoted"], "cause" in news) == ("succeeded", [1, 2], False)
    assert nights.events() == [("promotion", "a", "succeeded")]
    assert outcome.last_run(nights.line)["state"] == "succeeded"
    assert not list(nights.line.store.objects.list("runs/"))


def test_a_run_that_stops_short_is_blamed_on_its_last_failure_alone(nights):
    nights.begin("a")
    nights.fail("a", "train 1 of 2", "overcome by a retry")
    nights.grow("a", 1000)
    nights.fail("a", "evaluate 2 of 2", "a first cause")
    nights.fail("a", "evaluate 2 of 2", "the last cause")

    news = finish(nights.line, nights.recipe, "a").news

    assert (news["state"], news["cause"]) == ("failed", "evaluate 2 of 2: the last cause")
    assert nights.events() == [("failure", "a", "failed"), ("promotion", "a", "failed")]


def test_generations_that_another_run_decided_are_not_this_ones_success(nights):
    nights.begin("a")
    nights.grow("b", 1000, 2000)
    assert finish(nights.line, nights.recipe, "a").news["state"] == "failed"


def test_a_retried_report_announces_nothing_twice(nights):
    nights.begin("a")
    nights.grow("a", 1000, 2000)
    first, again = (finish(nights.line, nights.recipe, "a") for _ in range(2))
    assert first.news == again.news
    assert len(nights.messages) == len(outcomes.outcome_ids(nights.line)) == 1


def test_a_run_without_a_report_hides_no_older_outcome_and_the_next_run_announces_it(nights):
    nights.begin("monday")
    nights.grow("monday", 1000, 2000)
    finish(nights.line, nights.recipe, "monday")
    nights.begin("tuesday")
    assert outcome.last_run(nights.line)["state"] == "running"
    finish_earlier_runs(nights.line, nights.recipe, "beside", {})
    assert len(nights.messages) == 1

    ended = subprocess.Popen([sys.executable, "-S", "-c", ""])
    ended.wait()
    nights.begin("tuesday", pid=ended.pid)
    last = outcome.last_run(nights.line)
    assert (last["run_id"], last["state"]) == ("tuesday", "stopped")

    finish_earlier_runs(nights.line, nights.recipe, "wednesday", {})
    assert nights.events()[1:] == [("failure", "tuesday", "failed")]
    assert nights.messages[1]["cause"].startswith("train 1 of 2: no sign of life")


def test_the_orchestrator_knows_better_than_the_heartbeat_which_runs_are_over(nights):
    nights.begin("waits-for-a-node", host="a-pod", when=LONG_AGO)
    nights.begin("terminated", host="a-pod")
    known = {
        "waits-for-a-node": None,
        "terminated": outcome.OrchestratorReport(cancelled=True),
        "never-began": outcome.OrchestratorReport(
            [Failure(step="ingest", cause="no such account")]
        ),
    }
    for _ in range(2):
        finish_earlier_runs(nights.line, nights.recipe, "tonight", known)
    assert nights.events() == [
        ("failure", "never-began", "failed"),
        ("failure", "terminated", "cancelled"),
    ]
    assert nights.messages[0]["cause"] == "ingest: no such account"


def test_a_run_that_was_retried_by_hand_ends_as_it_really_did(nights):
    nights.begin("a")
    nights.fail("a", "train 1 of 2", "no data")
    finish(nights.line, nights.recipe, "a")
    nights.grow("a", 1000, 2000)
    renew(nights.line, "a", "promote 2 of 2")
    assert outcome.last_run(nights.line)["state"] == "succeeded"
    finish_earlier_runs(nights.line, nights.recipe, "b", {"a": outcome.OrchestratorReport()})
    assert nights.events() == [("failure", "a", "failed"), ("promotion", "a", "succeeded")]


def test_a_wrong_clock_does_not_change_the_order_of_runs(nights, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("sparring.store.store.timestamp", lambda: "2999-01-01T00:00:00+00:00")
        finish(nights.line, nights.recipe, "z")
    finish(nights.line, nights.recipe, "a")
    assert outcome.last_run(nights.line)["run_id"] == "a"
    nights.begin("killed", host="a-pod", when=LONG_AGO)
    assert outcome.last_run(nights.line)["run_id"] == "killed"
    nights.begin("killed", host="a-pod", when="2999-01-01T00:00:00+00:00")
    finish(nights.line, nights.recipe, "b")
    assert outcome.last_run(nights.line)["run_id"] == "b"


def test_a_hang_that_a_retry_overcame_is_announced(nights):
    nights.begin("a")
    record_failure(nights.line, provenance(nights.recipe, "a"), "train 1 of 2", "it hung.", "")
    nights.grow("a", 1000, 2000)
    finish(nights.line, nights.recipe, "a")
    assert nights.events() == [("promotion", "a", "succeeded"), ("hang", "a", "succeeded")]
    assert "train 1 of 2: it hung." in nights.messages[1]["text"]


def test_a_challenger_that_waits_is_announced_by_its_own_run_alone(tmp_path, heard, dial_method):
    nights = Nights(tmp_path, *heard, promotion={"approval": "manual"})
    for run_id, strengths in {"a": (1000, -1000), "b": (-1000, -1000)}.items():
        nights.begin(run_id)
        nights.grow(run_id, *strengths)
        finish(nights.line, nights.recipe, run_id)
    # The weak challengers have collapsed, which raises an alarm on both nights.
    assert [event[:2] for event in nights.events()] == [
        ("alarm", "a"),
        ("waiting", "a"),
        ("alarm", "b"),
    ]
    assert nights.messages[1]["text"].endswith("sparring approve dial@1")


@pytest.mark.parametrize(
    ("stored", "state", "cause"),
    [
        ({"state": "complete", "cause": "complete", "generations": [1, 2, 3]}, "succeeded", None),
        ({"state": "running", "cause": "running", "generations": [1, 2, 3]}, "succeeded", None),
        ({"state": "running", "cause": "running", "generations": [1]}, "failed", "stopped or"),
        ({"state": "failed", "cause": "train: no data"}, "failed", "train: no data"),
    ],
)
def test_kubeflows_words_in_old_outcomes_are_read_for_what_they_meant(
    tmp_path, stored, state, cause
):
    line = start(tmp_path)
    origin = provenance(recipe_of("line", "generations=3"), "old")
    old = line.store.attempt("line/outcomes/20261201T020000.000000-old")
    old.commit(origin, "report", None, [], stored)
    last = outcome.last_run(line)
    assert last["state"] == state
    assert cause in last["cause"] if cause else "cause" not in last
    grow(line, "+")
    assert outcomes.last_outcome(line).run_id == "run-1"
