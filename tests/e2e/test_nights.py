"""No silent night: each bad one heals or is announced with its cause, and the next one trains."""

import json
import os
import subprocess
import time
from contextlib import ExitStack

import pytest

from sparring.store.line import Line
from sparring.store.store import Store
from tests.e2e.cluster import until
from tests.support import sparring_json

TRAIN = "train 1 of 1"
AUTO = "cluster.pack=auto"
EVERY_MINUTE = ["--cron", "* * * * *"]
UNTIL_TOLD = "import os, time\nwhile not os.path.exists('/tmp/go'): time.sleep(0.2)"
SLOW_TO_START = f"import os\nopen('/tmp/starting', 'w').write(str(os.getpid()))\n{UNTIL_TOLD}"
# No process in a container can stop its first one, so a thread keeps the interpreter to itself.
HANGS_WHEN_TOLD = f"""
import ctypes, threading
def hang():
    exec({UNTIL_TOLD!r}, {{}})
    while True:
        ctypes.PyDLL(None).sleep(3600)
threading.Thread(target=hang, daemon=True).start()
"""


@pytest.fixture
def schedule(trial):
    def run(*arguments):
        return sparring_json("schedule", *arguments, *trial.options())

    yield run
    if run("list"):
        run("delete", trial.line)


@pytest.fixture
def create(trial):
    """Makes a Kubernetes object that is named after the line and goes with the case."""
    with ExitStack() as made:

        def create(api, kind, **fields):
            body = {"apiVersion": api, "kind": kind, "metadata": {"name": trial.line}, **fields}
            trial.cluster.kubectl("create", "-f", "-", body=body)
            made.callback(trial.cluster.kubectl, "delete", kind, trial.line, "--wait=false")

        yield create


@pytest.fixture
def at_start(trial, create):
    """The overrides with which every Python in a pod of `cluster.train` first runs some code."""

    def overrides(code):
        create("v1", "ConfigMap", data={"sitecustomize.py": code})
        volumes = f"[{{path: /e2e, config_map: {trial.line}}}]"
        return [f"cluster.train.volumes={volumes}", "cluster.env.PYTHONPATH=/e2e"]

    return overrides


def told(trial, event):
    return [call for call in trial.calls() if call["event"] == event]


def in_pod(trial, pod, script, container="main"):
    name = pod["metadata"]["name"]
    return trial.cluster.kubectl(
        "exec", name, "-c", container, "--", "sh", "-c", script, check=False
    )


def go_on(trial, pod, container="main"):
    until(lambda: not in_pod(trial, pod, "touch /tmp/go", container).returncode, "a container")


def test_a_lost_image_is_announced_and_blocks_no_later_night(trial, schedule, counter):
    image, settings = "localhost/sparring-e2e-absent:1", [*trial.settings(), AUTO, *EVERY_MINUTE]
    lost = [f"cluster.image={image}", "cluster.defaults.start_timeout_seconds=45"]
    schedule("create", counter, *settings, *lost)
    call = until(lambda: told(trial, "failure"), "the alert")[0]
    assert f"the image {image} cannot be pulled" in call["text"]
    until(lambda: schedule("list")[0]["last_run"], "the orchestrator's word")
    [row] = schedule("list")
    assert (row["images"], row["last_run"]["state"]) == ([image], "failed")
    assert image in row["last_run"]["detail"]

    schedule("create", counter, *settings)
    assert until(lambda: told(trial, "promotion"), "the next night")[0]["generations"] == [1]
    failures = told(trial, "failure")
    assert len({call["run_id"] for call in failures}) == len(failures)


def test_a_step_that_is_killed_before_it_can_say_anything_is_retried(trial, counter, at_start):
    """Its start lasts until it is told to go on, as on a node that is as busy as can be."""
    waiting = trial.submit(counter, *at_start(SLOW_TO_START))
    first = trial.running("train")
    until(lambda: in_pod(trial, first, "cat /tmp/starting").stdout, "the step's Python")
    in_pod(trial, first, "kill -KILL $(cat /tmp/starting)")
    go_on(trial, trial.running("train", other_than=first))
    trial.succeeds(waiting)


@pytest.mark.changes("the namespace's quota of TPUs")
def test_a_quota_is_named(trial, counter, create):
    create("v1", "ResourceQuota", spec={"hard": {"requests.google.com/tpu": "0"}})
    until(lambda: trial.cluster.get("resourcequota", trial.line)["status"].get("used"), "the quota")
    tpu = [
        f"cluster.train.{key}"
        for key in ("accelerator={kind: tpu, type: any, topology: 1x1}", "start_timeout_seconds=45")
    ]
    result = trial.fails(trial.submit(counter, *tpu), TRAIN, "a quota refuses", "google.com/tpu")
    assert "run_timeout_seconds" not in result["cause"]
    assert trial.calls(result["run_id"])[0]["seconds"]["waiting"] >= 45
    trial.succeeds(trial.submit(counter, AUTO))


def test_a_schedule_that_is_replaced_in_mid_run_raises_no_alarm(trial, schedule, counter):
    settings = [*trial.settings(), AUTO, *EVERY_MINUTE]
    schedule("create", counter, *settings, f"params.train={json.dumps(UNTIL_TOLD)}")
    old = trial.running("train")
    assert schedule("create", counter, *settings)["outcome"] == "replaced"
    if trial.cluster.is_kubeflow:
        until(lambda: "still under way" in json.dumps(schedule("list")), "the new schedule's run")
    else:
        time.sleep(70)  # Argo skips a firing.
        assert len(schedule("list")[0]["blocking"]) == 1
    go_on(trial, old)
    until(lambda: len(trial.calls()) >= 2, "both runs' ends", every=5)
    ends = [(call["event"], call["generations"]) for call in trial.calls()[:2]]
    assert ends == [("promotion", [1]), ("promotion", [2])]


def test_a_manifest_is_a_schedule(trial, schedule, counter, tmp_path):
    file, settings = tmp_path / "schedule.yaml", [*trial.settings(), AUTO, *EVERY_MINUTE]
    sparring_json("compile", counter, *settings, *trial.options()[:6], "-o", file)
    trial.cluster.kubectl("apply", "--server-side", "-f", file)
    try:
        assert until(trial.calls, "the first night", every=5)[0]["event"] == "promotion"
    finally:
        trial.cluster.kubectl("delete", "-f", file)
        until(lambda: not schedule("list"), "the schedule to go", every=5)


def test_a_released_schedule_moves_to_this_image(trial, schedule, counter):
    old, command = os.getenv("E2E_OLD_IMAGE"), os.getenv("E2E_OLD_SPARRING")
    if not (old and command):
        pytest.skip("needs an earlier release's image and command: E2E_OLD_IMAGE, E2E_OLD_SPARRING")
    settings = [*trial.settings(), "cluster.pack=run", f"cluster.image={old}", *EVERY_MINUTE]
    subprocess.run(
        [command, "schedule", "create", counter, *settings, *trial.options()], check=True
    )
    until(trial.calls, "a night on the old image", every=5)
    new, line = trial.cluster.settings.image, Line(Store.open(trial.store), trial.line)
    [moved] = schedule("upgrade", "--image", f"{old}={new}", AUTO)
    assert (moved["outcome"], schedule("list")[0]["images"]) == ("replaced", [new])

    def images():
        return [line.manifest(call["champion"], "train").image for call in told(trial, "promotion")]

    until(lambda: new in images() or told(trial, "failure"), "a night on the new image", every=5)
    assert (told(trial, "failure"), images()[0], images()[-1]) == ([], old, new)
    trial.ask("verify")


@pytest.mark.changes("Kueue's queues")
def test_a_queued_run_waits_says_so_and_trains(trial, counter, create):
    served = trial.cluster.kubectl("api-versions").stdout.split()
    if not (
        api := max((each for each in served if each.startswith("kueue.x-k8s.io/")), default="")
    ):
        pytest.skip("needs Kueue, with its integration for pods")
    resources = [{"name": "cpu", "nominalQuota": 100}, {"name": "memory", "nominalQuota": "1Ti"}]
    group = {
        "coveredResources": ["cpu", "memory"],
        "flavors": [{"name": trial.line, "resources": resources}],
    }
    create(api, "ResourceFlavor")
    create(
        api,
        "ClusterQueue",
        spec={"namespaceSelector": {}, "resourceGroups": [group], "stopPolicy": "Hold"},
    )
    create(api, "LocalQueue", spec={"clusterQueue": trial.line})
    waiting = trial.submit(counter, f"cluster.train.queue={trial.line}")
    trial.during(lambda: trial.pods("train"), "the train step's pod")
    said = f"waiting: the queue {trial.line} has not admitted it"
    trial.during(lambda: said in json.dumps(trial.ask("status")["last_run"]), "status", every=5)
    release = json.dumps({"spec": {"stopPolicy": "None"}})
    trial.cluster.kubectl("patch", "clusterqueue", trial.line, "--type=merge", "-p", release)
    assert said in trial.succeeds(waiting)["shown"]


@pytest.fixture
def hung_workers(trial, at_start):
    if trial.cluster.kubectl("get", "jobsets", check=False).returncode:
        pytest.skip("needs JobSet")
    hosts = ["train.hosts=2", "train.steps=20", "watchdog.seconds=120", "cluster.train.retries=1"]
    waiting = trial.submit("meta-chain", *hosts, *at_start(HANGS_WHEN_TOLD))
    own = f"jobset.sigs.k8s.io/jobset-name,sparring/line={trial.line}"

    def both():
        pods = trial.cluster.get("pods", "-l", own)["items"]
        return len(pods) == 2 and pods

    for pod in trial.during(both, "the workers"):
        go_on(trial, pod, "worker")
    return waiting


def test_hung_workers_are_replaced(trial, hung_workers):
    promotion, hang = trial.calls(hung_workers.end(0)["run_id"])
    assert (promotion["event"], hang["event"]) == ("promotion", "hang")
    assert f"{TRAIN}: its workers hung" in hang["text"]
    until(lambda: trial.line not in trial.cluster.kubectl("get", "jobsets").stdout, "no workers")


def test_hung_workers_do_not_outlive_a_cancelled_run(trial, hung_workers):
    [run_id] = sparring_json("cancel", trial.line, *trial.options())["cancelled"]
    assert hung_workers.end(1)["state"] == "cancelled"
    assert [call["state"] for call in until(lambda: trial.calls(run_id), "news")] == ["cancelled"]
    until(lambda: trial.line not in trial.cluster.kubectl("get", "jobsets").stdout, "no workers")
