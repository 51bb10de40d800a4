"""Each way in which a night goes wrong: it is overcome, or told with its cause and its remedy."""

import json
import signal

import pytest

from tests.e2e.cluster import until

TRAIN = "train 1 of 1"
ONCE = "cluster.train.retries=0"
LONG = ["train.steps=600", "train.log_every=50"]
ENDLESS = "params.train=import time; time.sleep(3600)"
SOON = "cluster.defaults.start_timeout_seconds=90"


def test_a_crash_and_an_eviction_are_retried_and_the_eviction_loses_nothing(trial):
    waiting = trial.submit("meta-chain", *LONG, "cluster.train.retries=2")
    first = trial.running("train")
    trial.signal(first, signal.SIGKILL)
    second = trial.running("train", other_than=first)
    trial.await_updates(second)
    trial.cluster.evict(second)
    result = trial.succeeds(waiting)
    assert result["failed_steps"] == []
    # No periodic checkpoint was due, so this is the one that the eviction asked for.
    assert trial.resumed_at() > 0


def test_a_terminated_run_is_closed_and_announced(trial, counter):
    waiting = trial.submit(counter, "params.train=import time; time.sleep(45)")
    trial.terminate(trial.running("train"))
    ended = waiting.end(1)
    until(lambda: trial.calls(ended["run_id"]), "the controller's news")
    last = trial.ask("status")["last_run"]
    assert (last["run_id"], last["state"]) == (ended["run_id"], "cancelled")

    trial.succeeds(trial.submit(counter, "cluster.pack=auto"))
    [call] = trial.calls(ended["run_id"])
    assert (call["event"], call["state"]) == ("failure", "cancelled")


@pytest.mark.kubeflow
def test_a_run_that_is_retried_in_the_ui_is_recorded_and_announced(trial):
    waiting = trial.submit("goal-tabletop", "cluster.evaluate.retries=0")
    trial.signal(trial.running("evaluate"), signal.SIGKILL)
    run_id = trial.fails(waiting, "evaluate 1 of 1", "SIGKILL")["run_id"]

    def state():
        return trial.cluster.kfp("GET", f"runs/{run_id}")["state"]

    until(lambda: state() == "FAILED", "the run's end")
    trial.cluster.kfp("POST", f"runs/{run_id}:retry")
    until(lambda: state() != "FAILED", "the retry's start")
    assert until(lambda: {state()} & {"SUCCEEDED", "FAILED"}, "the retry's end") == {"SUCCEEDED"}
    last = trial.ask("status")["last_run"]
    assert (last["run_id"], last["state"]) == (run_id, "succeeded")
    assert [call["event"] for call in trial.calls(run_id)] == ["failure", "promotion"]


def test_a_signal(trial, counter):
    waiting = trial.submit(counter, ENDLESS, ONCE)
    trial.signal(trial.running("train"), signal.SIGSEGV)
    trial.fails(waiting, TRAIN, "SIGSEGV")


def test_out_of_memory(trial):
    waiting = trial.submit("meta-chain", "cluster.train.memory=200Mi", ONCE)
    trial.fails(waiting, TRAIN, "out of memory", "cluster.train.memory")
    assert len(trial.pods("train")) == 1


def test_a_time_out(trial, counter):
    waiting = trial.submit(counter, ENDLESS, "cluster.train.timeout_seconds=15", ONCE)
    trial.fails(waiting, TRAIN, "cluster.train.timeout_seconds")


def test_an_image_that_cannot_be_pulled(trial, counter):
    image = "localhost/sparring-e2e-absent:1"
    soon = "cluster.train.start_timeout_seconds=90"
    waiting = trial.submit(counter, f"cluster.train.image={image}", soon)
    trial.fails(waiting, TRAIN, image, "cluster.train.image")
    assert len(trial.pods("train")) <= 1


def test_a_pod_that_no_node_fits(trial, counter):
    soon = "cluster.train.start_timeout_seconds=90"
    waiting = trial.submit(counter, "cluster.train.cpu=9000", soon)
    trial.fails(waiting, TRAIN, "Insufficient cpu", "cluster.train")


@pytest.mark.parametrize("key", ["secrets", "service_account"])
def test_a_run_of_which_no_step_can_start_is_announced(trial, counter, key):
    absent = "sparring-e2e-absent"
    setting = {"secrets": f"secrets.E2E={{name: {absent}, key: a}}"}.get(key, f"{key}={absent}")
    result = trial.submit(counter, f"cluster.{setting}", SOON).end(1)
    assert absent in result["cause"]
    assert f"cluster.{key}" in result["cause"]
    [call] = until(lambda: trial.calls(result["run_id"]), "the controller's news")
    assert call["event"] == "failure"
    assert absent in call["cause"]


def test_bad_input_is_not_retried(trial):
    source = f"{trial.prefix}/absent"
    result = trial.submit("go-small", f"data.sources={source}", "cluster.ingest.retries=2").end(1)
    [call] = trial.calls(result["run_id"])
    assert result["failed_steps"] == ["ingest"]
    assert source in result["cause"]
    assert source in call["cause"]
    assert len(trial.pods("ingest")) == 1


@pytest.mark.changes("a node's capacity")
def test_a_promised_accelerator_that_is_absent_fails_at_once(trial):
    cluster = trial.cluster
    nodes = cluster.get("nodes")["items"]
    plain = [node for node in nodes if "nvidia.com/gpu" not in node["status"]["capacity"]]
    node = next(node["metadata"] for node in plain if not node["spec"].get("taints"))

    def offer(count):
        gpus = {"nvidia.com/gpu": count}
        patch = json.dumps({"status": {"capacity": gpus, "allocatable": gpus}})
        cluster.kubectl("patch", "node", node["name"], "--subresource=status", "-p", patch)

    there = json.dumps({"kubernetes.io/hostname": node["labels"]["kubernetes.io/hostname"]})
    place = ["cluster.train.accelerator={kind: gpu}", f"cluster.train.node_selector={there}"]
    offer(1)
    try:
        waiting = trial.submit("meta-chain", *place, "cluster.train.retries=2")
        trial.fails(waiting, TRAIN, "cluster.train.accelerator")
    finally:
        offer(None)
    assert len(trial.pods("train")) == 1


def test_a_hang_is_ended_retried_and_announced(trial):
    waiting = trial.submit("meta-chain", *LONG, "watchdog.seconds=60", "cluster.train.retries=1")
    first = trial.running("train")
    trial.await_updates(first)
    trial.signal(first, signal.SIGSTOP)
    run_id = waiting.end(0)["run_id"]
    promotion, hang = trial.calls(run_id)
    assert (promotion["event"], hang["event"]) == ("promotion", "hang")
    assert f"{TRAIN}: it hung: no progress for 60 s, in " in hang["text"]
    assert len(trial.pods("train")) == 2
