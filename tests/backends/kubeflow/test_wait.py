"""`submit --wait` and the steps' own view of a run, on Workflows that a real cluster sent."""

import base64
import gzip
import json
from datetime import UTC, datetime

import pytest

from sparring.backends import witness
from sparring.backends.workflow import Workflow
from sparring.loop.outcome import last_run
from sparring.loop.stages.report import finish_earlier_runs
from sparring.loop.step import Task
from sparring.recipe.loading import load_recipe
from sparring.store.line import Line
from sparring.store.store import Store
from tests.support.gcs import BUCKET
from tests.support.kubeflow import Fault, recorded, recorded_for

STORE = f"gs://{BUCKET}/s"
PULL = 'ImagePullBackOff: Back-off pulling image "localhost/sparring-e2e-absent:1"'


@pytest.fixture
def wait(cli, server, recipe, bucket, monkeypatch, tmp_path):
    monkeypatch.setenv("KUBECONFIG", server.kubeconfig(tmp_path))

    def run(name, *more, code):
        server.replay(name) if name else None
        where = ["--host", server.url, "--store", STORE]
        return cli("submit", *recipe, "cluster.pack=stage", *where, "--wait", *more, code=code)

    return run


def pod_node(workflow, part):
    nodes = workflow["status"]["nodes"].values()
    pods = (node for node in nodes if node["type"] == "Pod" and part in node["name"])
    return max(pods, key=lambda node: node["startedAt"])


def under_way(name, step, message):
    """A recorded run as it was while one step's pod waited."""
    workflow = recorded(name)
    waiting = pod_node(workflow, f".{step}(0).executor")
    waiting |= {"phase": "Pending", "message": message}
    nodes = workflow["status"]["nodes"]
    workflow["status"] = {
        "phase": "Running",
        "nodes": {
            key: node
            for key, node in nodes.items()
            if node["type"] == "Pod" and node["startedAt"] <= waiting["startedAt"]
        },
    }
    return workflow


@pytest.mark.parametrize("through_the_ui", [False, True])
def test_a_good_run_shows_its_steps_and_ends_with_the_table(wait, server, through_the_ui):
    server.through_the_ui = through_the_ui
    output = wait("succeeded", "collect.shards=2", code=0)
    done = [line.partition(": done in ")[0] for line in output.err.splitlines()[2:]]
    shards = [f"collect 1 of 1, shard {shard}" for shard in (0, 1)]
    stages = [f"{stage} 1 of 1" for stage in ("train", "evaluate", "promote")]
    assert [done[0], *sorted(done[1:3]), *done[3:]] == ["ingest", *shards, *stages, "report"]
    header, zero, one, champion, tonight, report, ended = output.out.splitlines()
    assert "random" in tonight
    assert {"gen", "loss", "verdict"} <= set(header.split())
    assert (zero.split()[0], one.split()[0]) == ("0", "1")
    assert (champion[:9], report[:13], ended) == (
        "champion:",
        "report: s3://",
        "The run has ended: succeeded.",
    )


def test_a_large_runs_compressed_status_is_read(wait, server):
    server.replay("succeeded")
    status = server.workflows[0]["status"]
    packed = gzip.compress(json.dumps(status.pop("nodes")).encode())
    status["compressedNodes"] = base64.b64encode(packed).decode()
    answer = wait(None, "--json", code=0).json
    assert (answer["state"], answer["failed_steps"], answer["generations"]) == (
        "succeeded",
        [],
        [1],
    )


def test_a_failed_report_fails_the_command_although_kubeflow_calls_the_run_a_success(wait, server):
    server.replay("succeeded")
    message = "main: Error (exit code 1): sparring: The bucket is full."
    pod_node(server.workflows[0], ".report(0).executor").update(phase="Failed", message=message)
    answer = wait(None, "--json", code=1).json
    assert (answer["failed_steps"], answer["cause"]) == (["report"], "report: The bucket is full.")


@pytest.mark.parametrize(
    ("name", "step", "words"),
    [
        ("out-of-memory", "train 1 of 1", ["out of memory", "cluster.train.memory"]),
        ("no-image", "train 1 of 1", ["cannot be pulled", "cluster.train.image"]),
        ("bad-input", "ingest", ["data.sources: There is no object"]),
        ("no-account", "ingest", ['"sparring-e2e-absent" not found', "cluster.service_account"]),
        ("signal", "train 1 of 1", ["SIGSEGV"]),
        ("time-out", "train 1 of 1", ["timed out", "cluster.train.timeout_seconds"]),
        ("no-node", "train 1 of 1", ["Insufficient cpu", "cluster.train"]),
    ],
)
def test_the_workflow_alone_gives_a_faults_step_cause_and_key(wait, server, name, step, words):
    server.replay(name)
    server.log = ""
    output = wait(None, "--json", code=1)
    assert (output.json["state"], output.json["failed_steps"]) == ("failed", [step])
    assert all(word in output.json["cause"] and word in output.err for word in words)


@pytest.mark.parametrize(("name", "state"), [("no-account", "failed"), ("terminated", "cancelled")])
def test_a_run_without_a_report_is_recorded_from_here(wait, name, state):
    answer = wait(name, "--json", code=1).json
    last = last_run(Line(Store.open(STORE), "go-small"))
    assert (last["run_id"], last["state"], last["cause"]) == (
        answer["run_id"],
        state,
        answer["cause"],
    )


def test_a_run_whose_first_step_cannot_start_is_terminated(wait, server):
    missing = 'CreateContainerConfigError: secret "hook" not found'
    server.workflows = [under_way("no-image", "ingest", missing), recorded("terminated")]
    answer = wait(None, "notify.url_env=ONLY_IN_PODS", "--json", code=1).json
    cause = answer["cause"]
    assert 'secret "hook" not found' in cause
    assert "cluster.secrets" in cause
    assert any(request.endswith(":terminate") for request, _ in server.requests)
    # The next run, to which Argo says only that this one was terminated, tells the same.
    line, recipe = Line(Store.open(STORE), "go-small"), load_recipe("go-small")
    seen = Workflow(recorded("terminated"), recipe).report()
    finish_earlier_runs(line, recipe, "next", {answer["run_id"]: seen})
    assert (last_run(line)["state"], last_run(line)["cause"]) == ("failed", cause)


def test_a_run_that_the_controller_has_ended_is_left_to_it(wait, server):
    stopped = json.dumps([{"step": "ingest", "cause": "a quota refuses its pod."}])
    server.replay("terminated")
    notes = {"sparring/watched": "true", "sparring/stopped": stopped}
    server.workflows[0]["metadata"]["annotations"] = notes
    answer = wait(None, "--json", code=1).json
    assert (answer["state"], answer["cause"]) == ("failed", "ingest: a quota refuses its pod.")
    assert last_run(Line(Store.open(STORE), "go-small")) is None


def test_an_outage_is_waited_out_and_an_expired_session_is_not(wait, server):
    server.replay("succeeded")
    server.workflows.insert(0, {})
    server.faults = [Fault("GET /apis/v1beta1/.+", None, after=1, times=6)]
    assert wait(None, code=0).err.count("Still trying") == 1
    server.faults = [Fault("GET /apis/v1beta1/.+", 401)]
    assert "do not submit it again" in wait(None, code=1).err


def test_without_the_first_api_a_run_is_followed_through_kubernetes(wait, server, monkeypatch):
    server.faults = [Fault("GET /apis/v1(beta|alpha)1/.+", 404)]
    assert "train 1 of 1: done in" in wait("succeeded", code=0).err
    assert "cannot be pulled" in wait("no-image", code=1).err
    monkeypatch.setenv("KUBECONFIG", "/absent")
    assert "has no v1beta1 API" in wait("succeeded", code=1).err


@pytest.mark.parametrize(("message", "limit"), [(PULL, 300), ("Unschedulable: 0/1 nodes", 3600)])
def test_a_pod_is_stuck_only_after_its_limit(message, limit):
    resource = under_way("no-image", "train", message)
    since = datetime.fromisoformat(pod_node(resource, "train(0).exec")["startedAt"]).timestamp()
    workflow = Workflow(resource, load_recipe("go-small"))
    before, after = (datetime.fromtimestamp(since + limit + gap, UTC) for gap in (-1, 1))
    assert not workflow.stuck(before)
    assert [each.stage for each in workflow.stuck(after)] == ["train"]


def test_a_shard_is_not_stuck_while_the_others_take_their_turns_on_the_nodes():
    def at(hours):
        return datetime.fromtimestamp(3600 * hours, UTC)

    def stuck(hours, **first):
        nodes = [{"phase": "Running"} | first, {"phase": "Pending", "message": "Unschedulable"}]
        for shard, node in enumerate(nodes):
            node |= {"type": "Pod", "id": f"w-{shard}", "startedAt": at(0).isoformat()}
            node["name"] = f"w.collect({shard}:{shard})"
        resource = {"metadata": {"name": "w"}, "status": {"nodes": dict(enumerate(nodes))}}
        recipe = load_recipe("go-19x19-gpu", ["cluster.pack=stage"])
        return [each.shard for each in Workflow(resource, recipe).stuck(at(hours))]

    assert stuck(5) == []
    done = {"phase": "Succeeded", "finishedAt": at(5).isoformat()}
    assert (stuck(5.9, **done), stuck(6.1, **done)) == ([], [1])
    assert stuck(1.1, phase="Pending") == [0, 1]


@pytest.fixture
def witness_of(server, monkeypatch, tmp_path):
    monkeypatch.setenv("KUBECONFIG", server.kubeconfig(tmp_path))
    monkeypatch.setattr(witness, "open_runs", lambda line: {})
    return lambda name, store, run_id: witness.WorkflowWatcher(
        Task("ingest", store, run_id, load_recipe("go-small", [f"name={name}", "generations=1"]))
    )


def test_a_failed_workflow_is_laid_to_its_own_line_and_store_alone(server, witness_of):
    server.replay("no-account")
    metadata = server.workflows[0]["metadata"]
    line = metadata["name"].removeprefix("sparring-").rpartition("-")[0]
    store = f"s3://mlpipeline/e2e/{line.removesuffix('-smoke')}/store"
    server.workflows = [recorded_for("no-account", load_recipe("go-small", [f"name={line}"]), "")]
    ((run_id, seen),) = witness_of(line, store, "tonight").earlier_runs().items()
    assert run_id == metadata["labels"]["pipeline/runid"]
    assert "cluster.service_account" in seen.failures[0].cause
    assert not witness_of(line[:-1], store, "tonight").earlier_runs()
    assert not witness_of(line, store[:-1], "tonight").earlier_runs()
