"""The controller, with only its own account's rights, against a real API server.

The tests play Argo and the kubelet.
"""

import base64
import json
import subprocess
import sys
import threading
import uuid
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import requests
import yaml

from sparring.backends.argo.manifests import build_workflow
from sparring.backends.controller import errands, runs
from sparring.backends.controller.schedules import apply_schedules
from sparring.backends.controller.server import Server
from sparring.backends.outline import ClusterRun
from sparring.common.kube import Kubernetes
from sparring.loop.outcome import last_run
from sparring.recipe.loading import load_recipe
from sparring.store.leases import find_lease
from sparring.store.line import Line
from sparring.store.store import Store
from tests.support.kube import api_server, eventually, free_port
from tests.support.kube import server as running
from tests.support.kubeflow import Fault

pytestmark = pytest.mark.slow

WORKFLOWS = "/apis/argoproj.io/v1alpha1/namespaces/kubeflow/workflows"
JOBSETS = "/apis/jobset.x-k8s.io/v1alpha2/namespaces/kubeflow/jobsets"
CORE = "/api/v1/namespaces/kubeflow"
LONG_AGO = "2020-01-01T00:00:00Z"
PULL = 'ImagePullBackOff: Back-off pulling image "images.test/gone:1"'
QUOTA = 'pods "x" is forbidden: exceeded quota: team, requested: requests.nvidia.com/gpu=1'
GATED = {"type": "PodScheduled", "status": "False", "reason": "SchedulingGated", "message": "gates"}


@pytest.fixture(scope="module")
def kube(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("kube")) as kube:
        kube.install_argo_crds()
        kube.install_jobset_crd()
        kube.kubectl("create", "namespace", "kubeflow")
        kube.install_chart("kubeflow")
        yield kube


@pytest.fixture
def calls(kube):
    """What the webhook is told. Its address is in a Secret alone."""
    told = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            told.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as hook:
        url = base64.b64encode(f"http://127.0.0.1:{hook.server_port}/".encode()).decode()
        kube.request(
            "POST", f"{CORE}/secrets", {"metadata": {"name": "hook"}, "data": {"url": url}}
        )
        threading.Thread(target=hook.serve_forever, args=(0.01,)).start()
        yield told
        hook.shutdown()
    kube.request("DELETE", f"{CORE}/secrets/hook")


HOOK = ["notify.url_env=HOOK", "cluster.secrets.HOOK={name: hook, key: url}"]


class Night:
    def __init__(self, kube, store, overrides, kubeflow=False):
        settings = ["generations=1", "cluster.pack=stage", "cluster.image=images.test/gone:1"]
        recipe = load_recipe("go-small", [*settings, *HOOK, *overrides])
        self.kube, self.line = kube, Line(Store.open(str(store)), recipe.name)
        self.name = f"sparring-go-small-{uuid.uuid4().hex[:8]}"
        self.id = str(uuid.uuid4()) if kubeflow else self.name
        workflow = build_workflow(recipe, str(store))
        labels = {"pipeline/runid": self.id} if kubeflow else {}
        workflow |= {"metadata": {"name": self.name, "labels": labels}}
        kube.request("POST", WORKFLOWS, workflow | {"status": {"phase": "Running"}})

    def read(self):
        return self.kube.request("GET", f"{WORKFLOWS}/{self.name}")

    def change(self, **fields):
        self.kube.request("PATCH", f"{WORKFLOWS}/{self.name}", fields)

    def step(self, stage, phase, message="", started=None, pod=None):
        node = {"id": f"{self.name}-{len(stage)}", "name": f"{self.name}.{stage}(0)", "type": "Pod"}
        node |= {"templateName": stage, "phase": phase, "message": message}
        node["startedAt"] = started or f"{datetime.now(UTC):%FT%TZ}"
        self.change(status={"nodes": {node["id"]: node}})
        if pod:
            name = f"{self.name}-{stage}-{len(stage)}"
            notes = {f"workflows.argoproj.io/node-{key}": node[key] for key in ("id", "name")}
            labels = {"workflows.argoproj.io/workflow": self.name, "sparring/stage": stage}
            spec = {
                "containers": [{"name": "main", "image": "x"}],
                "serviceAccountName": "sparring",
            }
            metadata = {"name": name, "labels": labels, "annotations": notes}
            if not self.kube.request("GET", f"{CORE}/pods/{name}"):
                self.kube.request("POST", f"{CORE}/pods", {"metadata": metadata, "spec": spec})
            self.kube.request("PATCH", f"{CORE}/pods/{name}/status", {"status": pod})

    def end(self, phase):
        completed = {"labels": {"workflows.argoproj.io/completed": "true"}}
        self.change(metadata=completed, status={"phase": phase})


@pytest.fixture
def night(kube, tmp_path):
    yield lambda *overrides, **more: Night(kube, tmp_path / "store", overrides, **more)
    for path in (WORKFLOWS, JOBSETS, f"{CORE}/configmaps"):
        kube.request("DELETE", path)


@pytest.fixture
def controller(kube, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(kube.kubeconfig_of("sparring-controller", "kubeflow")))
    return runs.Runs(Kubernetes())


@pytest.fixture
def look(controller, caplog):
    def look(times=4):
        for _ in range(times):
            controller.look()
            controller.finish_errands()
        assert not [each.getMessage() for each in caplog.records if each.levelname == "ERROR"]

    return look


def test_a_namespace_without_workflows_is_looked_after(look, kube):
    assert not kube.request("GET", WORKFLOWS)["items"]
    look()


@pytest.mark.parametrize(
    ("said", "words"),
    [
        (PULL, ["images.test/gone:1", "cluster.image"]),
        (QUOTA, ["a quota refuses", "nvidia.com/gpu"]),
    ],
)
def test_a_run_that_cannot_start_is_ended_and_announced_once(night, look, calls, said, words):
    run = night()
    run.step("ingest", "Pending", said)
    look()
    assert "shutdown" not in run.read()["spec"]
    run.step("ingest", "Pending", said, LONG_AGO)
    look()
    assert run.read()["spec"]["shutdown"] == "Terminate"
    run.step("ingest", "Failed", "workflow shutdown with strategy:  Terminate")
    run.end("Failed")
    look()
    [call], last = calls, last_run(run.line)
    assert (call["event"], call["state"], call["run_id"]) == ("failure", "failed", run.id)
    assert (last["state"], last["cause"]) == ("failed", call["cause"])
    assert all(word in call["text"] for word in ["ingest", *words])
    assert "shutdown" not in run.read()["spec"]  # So that it can be retried.
    assert run.read()["metadata"]["annotations"][runs.CLOSED] == "ended"


def test_the_cause_is_announced_although_the_store_fails(night, look, calls, tmp_path):
    run = night()
    (tmp_path / "store").write_text("not a folder")
    run.step("ingest", "Pending", PULL, LONG_AGO)
    look(6)
    assert ["images.test/gone:1" in call["cause"] for call in calls] == [True]


def test_an_errand_that_hangs_is_ended_and_the_cause_still_told(night, look, calls, monkeypatch):
    def hanging(command, input, timeout):
        if "seen" in json.loads(input):
            raise subprocess.TimeoutExpired(command, timeout)
        return real(command, input=input, timeout=timeout)

    real = subprocess.run
    monkeypatch.setattr(errands.subprocess, "run", hanging)
    night().step("ingest", "Pending", PULL, LONG_AGO)
    look()
    assert ["images.test/gone:1" in call["cause"] for call in calls] == [True]


def test_a_run_with_a_report_and_a_strangers_workflow_are_left_alone(kube, night, look, calls):
    theirs = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "spec": {"entrypoint": "a"}}
    before = kube.request("POST", WORKFLOWS, theirs | {"metadata": {"name": "sparring-theirs"}})
    run = night()
    run.step("report", "Succeeded")
    run.end("Failed")
    look()
    assert (calls, last_run(run.line)) == ([], None)
    assert kube.request("GET", f"{WORKFLOWS}/sparring-theirs") == before


@pytest.mark.parametrize("offloaded", [False, True])
def test_a_queued_run_says_so(night, look, monkeypatch, offloaded):
    monkeypatch.setattr(runs, "IDLE_SECONDS", 0)
    run = night("cluster.train.queue=gpus")
    run.step("train", "Pending", pod={"phase": "Pending", "conditions": [GATED]})
    if offloaded:
        run.change(status={"nodes": None, "offloadNodeStatusVersion": "fnv:1"})
    look(1)
    waiting = "train 1 of 1, waiting: the queue gpus has not admitted it"
    assert find_lease(run.line, run.id).step.startswith(waiting)
    assert offloaded or ClusterRun.of(run.read()).workflow().doing().startswith(waiting)


def test_a_report_that_is_about_to_start_is_not_forestalled(night, look, calls):
    run = night()
    run.step("report", "Failed", pod={"phase": "Pending"})
    run.change(spec={"activeDeadlineSeconds": 0})
    run.end("Failed")
    look()
    assert calls == []
    run.step("report", "Failed", pod={"phase": "Pending", "conditions": [GATED]})
    look()
    assert [call["state"] for call in calls] == ["cancelled"]


def test_an_images_five_minutes_count_from_when_the_pod_got_its_node(night, look):
    run = night("cluster.train.start_timeout_seconds=86400")
    state = {"waiting": {"reason": "ErrImagePull", "message": "timeout"}}
    pod = {"containerStatuses": [{"name": "main", "state": state, "image": "x", "imageID": ""}]}
    queued = f"{datetime.now(UTC) - timedelta(hours=1):%FT%TZ}"
    run.step("train", "Pending", started=queued, pod=pod | {"startTime": "2999-01-01T00:00:00Z"})
    look(1)
    assert "shutdown" not in run.read()["spec"]
    run.step("train", "Pending", started=queued, pod=pod | {"startTime": queued})
    look(1)
    assert run.read()["spec"]["shutdown"] == "Terminate"


def test_workflows_are_listed_without_their_bodies(night, controller):
    night()
    assert ["spec" in each for each in controller._listing.every()] == [False]


def test_kubeflows_runs_get_retries_even_if_argo_puts_its_defaults_back(night, look):
    run = night(kubeflow=True)
    stock = {"retryStrategy": {"limit": "2", "retryPolicy": "OnError"}}
    for _ in range(2):
        run.change(spec={"templateDefaults": stock, "podSpecPatch": "priorityClassName: low"})
        look(1)
        spec = run.read()["spec"]
        assert spec["templateDefaults"]["retryStrategy"]["retryPolicy"] == "Always"
        pod = yaml.safe_load(spec["podSpecPatch"])
        assert (pod["priorityClassName"], list(pod["containers"][0]["lifecycle"])) == (
            "low",
            ["preStop"],
        )
    version = run.read()["metadata"]["resourceVersion"]
    look()
    assert run.read()["metadata"]["resourceVersion"] == version


def test_a_lines_second_run_waits_for_the_first(night, look):
    both = [night(kubeflow=True) for _ in range(2)]
    first, second = sorted(both, key=lambda n: (n.read()["metadata"]["creationTimestamp"], n.id))
    other = night("name=other", kubeflow=True)
    look()
    assert [each.read()["spec"].get("suspend") for each in (first, second, other)] == [
        None,
        True,
        None,
    ]
    assert first.id in ClusterRun.of(second.read()).workflow().held_up()
    first.step("report", "Succeeded")
    first.end("Succeeded")
    look()
    assert "suspend" not in second.read()["spec"]
    assert not ClusterRun.of(second.read()).workflow().held_up()


def test_a_run_that_has_begun_goes_before_an_older_one(night, look):
    both = [night(kubeflow=True) for _ in range(2)]
    older, newer = sorted(both, key=lambda n: (n.read()["metadata"]["creationTimestamp"], n.id))
    newer.step("train", "Running")
    look()
    assert [each.read()["spec"].get("suspend") for each in (older, newer)] == [True, None]


def test_a_step_gets_its_own_runs_workers_which_end_with_the_run(
    kube, night, controller, look, calls
):
    run, idle = night("train.hosts=2"), night("name=other")
    at_work = {"phase": "Running", "podIP": "127.0.0.1", "podIPs": [{"ip": "127.0.0.1"}]}
    run.step("train", "Running", pod=at_work)
    look(1)
    with Server(("127.0.0.1", 0), Kubernetes(), controller.calling_from, lambda: True) as port:
        threading.Thread(target=port.serve_forever, args=(0.01,), daemon=True).start()

        def ask(call="create", **changes):
            body = {"call": call, "run_id": run.id, "generation": 1, "hosts": 2} | changes
            return requests.post(f"http://127.0.0.1:{port.server_port}", json=body, timeout=120)

        assert "knows no running pod" in ask(run_id=idle.id).text
        assert [ask(**bad).status_code for bad in ({"image": "x"}, {"hosts": 10**6})] == [400, 400]
        assert ask().ok
        assert "is no worker" in ask("log", pod=f"{run.name}-train-5").text
        port.shutdown()
    [jobset] = kube.request("GET", JOBSETS)["items"]
    assert jobset["metadata"]["ownerReferences"][0]["name"] == run.name
    pod = jobset["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]["spec"]
    assert pod["containers"][0]["image"] == "images.test/gone:1"
    assert pod["containers"][0]["command"][-3:] == ["go-small", "1", run.id]

    labels = {"jobset.sigs.k8s.io/jobset-name": jobset["metadata"]["name"]}
    spec = {"containers": [{"name": "worker", "image": "x"}], "serviceAccountName": "sparring"}
    kube.request(
        "POST", f"{CORE}/pods", {"metadata": {"name": "w", "labels": labels}, "spec": spec}
    )
    no_node = GATED | {"reason": "Unschedulable", "message": "no GPUs"}
    kube.request("PATCH", f"{CORE}/pods/w/status", {"status": {"conditions": [no_node]}})
    look(1)
    assert "a worker cannot start: no node fits" in ClusterRun.of(run.read()).workflow().doing()

    run.change(spec={"shutdown": "Terminate"})
    run.end("Failed")
    look()
    assert "deletionTimestamp" in kube.request("GET", JOBSETS)["items"][0]["metadata"]
    assert calls == []  # The step is still saving.
    run.step("train", "Failed", pod={"phase": "Failed"})
    look()
    assert [call["state"] for call in calls] == ["cancelled"]


def test_kubeflows_schedules_follow_their_manifests(
    kube, night, controller, cli, server, recipe, calls, tmp_path
):
    def apply(cron):
        cli("compile", *recipe, *HOOK, "--cron", cron, "-o", tmp_path / "schedule.yaml")
        kube.kubectl("apply", "--server-side", "-f", tmp_path / "schedule.yaml")
        for _ in range(2):
            apply_schedules(Kubernetes(), server.url)
        made = kube.request("GET", f"{CORE}/configmaps/sparring-go-small")
        return made["metadata"]["annotations"]["sparring/status"]

    assert (apply("0 2 * * *"), server.active()) == ("applied", ["0 0 2 * * *"])
    assert (apply("@hourly"), server.active()) == ("applied", ["0 0 * * * *"])
    refusal = cli("schedule", "delete", "go-small", "--host", server.url, code=2).err
    assert "comes from a manifest" in refusal
    server.faults = [Fault("POST recurringruns", 400)]
    assert "is not applied" in apply("0 3 * * *")
    assert (len(calls), server.active()) == (1, ["0 0 * * * *"])
    kube.request("DELETE", f"{CORE}/configmaps/sparring-go-small")
    apply_schedules(Kubernetes(), server.url)
    assert server.stored["recurringruns"] == []


def test_the_command_answers_its_probe_and_stops_when_told(kube, night, controller, tmp_path):
    run, port = night(), free_port()
    code = "from sparring.cli import main; import sys; sys.modules['jax'] = None; main()"
    command = [sys.executable, "-c", code, "controller", "--port", str(port)]
    with running(command, tmp_path / "log") as process:
        eventually(lambda: "looks after" in (tmp_path / "log").read_text() or process.poll())
        assert requests.get(f"http://127.0.0.1:{port}/healthz", timeout=120).ok
        assert ClusterRun.of(run.read()).workflow().watched
        process.terminate()
        assert process.wait(120) == 0
