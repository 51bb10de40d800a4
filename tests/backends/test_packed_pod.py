"""A pod that does several steps, with real step processes."""

import json
import uuid

import pytest
from kfp import dsl

from sparring.backends import pod
from sparring.backends.kubeflow import steps
from sparring.backends.workflow import Workflow
from sparring.loop.graph import Graph
from sparring.loop.parameters import pack
from sparring.reporting import events
from sparring.runtime.supervisor import StepError
from sparring.store.leases import find_lease
from sparring.store.line import Line
from sparring.store.outcomes import failures
from sparring.store.store import Store
from tests.support.counter import counter, write_project

pytestmark = pytest.mark.slow


class Night:
    def __init__(self, folder):
        self.folder, self.run_id = folder, uuid.uuid4().hex
        self.project, self.store = write_project(folder / "p"), str(folder / "s")
        self.line = Line(Store.open(self.store), "counter")

    def pod(self, *overrides, **params):
        self.recipe = counter(self.project, "generations=2", *overrides, gain=1, **params)
        return pod.packed("train", self.store, self.run_id, 0, pack(self.recipe))

    def fails(self, *overrides, **params):
        """The termination message, and the failure that the report makes of it."""
        with pytest.raises(StepError):
            self.pod(*overrides, **params)
        message = (self.folder / "message").read_text()
        node = {"type": "Pod", "id": "w-1", "name": "w.train(0)", "phase": "Failed"}
        status = {"phase": "Failed", "nodes": {"w-1": node | {"message": f"Error: {message}"}}}
        [failure] = Workflow({"status": status}, self.recipe).report().failures
        return message, failure


@pytest.fixture
def night(tmp_path, monkeypatch):
    """The supervisor takes this for a pod, and its steps' processes do not."""
    monkeypatch.setattr(pod, "on_cluster", lambda: True)
    monkeypatch.setattr("sparring.loop.task.on_cluster", lambda: True)
    monkeypatch.setattr(pod, "_ask", lambda task, question: None)
    monkeypatch.setattr(pod, "_TERMINATION_MESSAGE", tmp_path / "message")
    monkeypatch.setattr(pod, "_PID_FILE", tmp_path / "pid")
    monkeypatch.setattr(pod, "FIRST_RETRY_SECONDS", 0)
    return Night(tmp_path)


def test_each_generations_step_has_its_own_retries(night):
    once = f"path = '{night.folder}/crashed%d' % skill\n"
    once += "if not os.path.exists(path): open(path, 'w'); os.abort()"
    night.pod("cluster.train.retries=1", train=once)
    assert night.line.registry().latest == 2
    assert [each.step for each in failures(night.line, night.run_id)] == [
        "train 1 of 2",
        "train 2 of 2",
    ]


def test_a_step_whose_retries_are_spent_ends_the_pod_for_good(night):
    crash = f"open('{night.folder}/tries', 'a').write('x'); os.abort()"
    message, failure = night.fails("cluster.train.retries=1", train=crash)
    assert (night.folder / "tries").read_text() == "xx"
    assert message.startswith("sparring, not retried: ")
    assert failure.step == "train 1 of 2"
    assert "SIGABRT" in failure.cause


def test_a_quiet_step_keeps_its_hours_and_its_workers_wait_in_the_lease(night, monkeypatch):
    seen = []

    def amend(line, run_id, fields):
        lease = find_lease(line, run_id)
        seen.extend((lease.step, each.of_workers) for each in fields(lease)["times"].values())
        if seen[-1] == ("train 1 of 1, waiting: for a node", 7):
            (night.folder / "seen").touch()

    said = json.dumps({"event": "workers", "accelerator_seconds": 7, "waiting": "for a node"})
    monkeypatch.setenv(events.VARIABLE, str(file := night.folder / "events"))
    monkeypatch.setattr("sparring.runtime.supervisor.RENEWAL_SECONDS", 0.2)
    monkeypatch.setattr("sparring.runtime.timing.amend", amend)
    quiet = f"import time\nif skill: open('{file}', 'a').write({said!r} + chr(10))\n"
    quiet += f"while skill and not os.path.exists('{night.folder}/seen'): time.sleep(0.05)"
    night.pod("generations=1", "cluster.train.timeout_seconds=120", train=quiet)
    assert ("train 1 of 1, waiting: for a node", 7) in seen
    assert "waiting" not in seen[-1][0]


def test_a_time_out_is_its_stages_alone(night):
    endless = "import time; time.sleep(3600)"
    message, failure = night.fails("cluster.evaluate.timeout_seconds=1", score=endless)
    assert message.startswith("sparring, not retried: ")
    assert (failure.step, failure.cause) == (
        "evaluate 1 of 2",
        "it timed out after 1 s. Raise cluster.evaluate.timeout_seconds.",
    )
    assert night.line.find(1, "train")


def test_a_pods_retry_adds_no_generation_and_each_generation_has_its_artifact(night, tmp_path):
    _, step = night.pod()
    assert step == Graph.of(night.recipe).steps[0]
    made = {name: dsl.Artifact(uri=str(tmp_path / name)) for name in step.outputs}
    given = {"recipe": pack(night.recipe), "seed": 0, "overrides": "", "offset": 0}
    steps.packed("train", given | {"store": night.store, "run_id": night.run_id} | made)

    assert night.line.registry().latest == 2
    assert list(made) == ["champion", "origins", "generation_1", "generation_2", "metrics"]
    second = made["generation_2"].metadata
    assert (second["reference"], second["parent"]) == ("counter@2", "counter@1")
    assert (second["parent_trained_in_run"], second["score_cost"]) == (night.run_id, 2)
    metrics = json.loads((tmp_path / "metrics").read_text())
    assert (metrics["@1 score_cost"], metrics["score_cost"]) == (1, 2)
    assert "| head `counter@0`" in (tmp_path / "origins").read_text()
    values = [value for each in made.values() for value in each.metadata.values()]
    assert all(type(value) in (str, int, float) for value in values)


def test_a_pod_without_new_rows_adds_no_generation_and_writes_its_artifacts(night, tmp_path):
    night.pod(production := "production={action: {discrete: 3}}")
    night.run_id = uuid.uuid4().hex
    _, step = night.pod(production)
    made = {name: dsl.Artifact(uri=str(tmp_path / name)) for name in step.outputs}
    given = {"recipe": pack(night.recipe), "seed": 0, "overrides": "", "offset": 0}

    steps.packed("train", given | {"store": night.store, "run_id": night.run_id} | made)

    assert night.line.registry().latest == 2
    assert made["champion"].metadata["reference"] == "counter@2"
    assert made["metrics"].metadata == {"display_name": "counter has no new rows"}
