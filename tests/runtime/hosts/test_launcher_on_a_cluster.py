"""The launcher, by way of the controller's port and with its rights, against a real API server."""

import signal
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from sparring.backends.controller.server import Server
from sparring.backends.outline import ClusterRun, Outline
from sparring.common.errors import HungError, SparringError
from sparring.common.kube import Kubernetes
from sparring.recipe.loading import load_recipe
from sparring.recipe.schema import Recipe
from sparring.runtime.hosts import protocol
from sparring.runtime.hosts.api import JobSetApi
from sparring.runtime.hosts.jobset import build_jobset, jobset_name
from sparring.runtime.hosts.pods import CannotStartError, Pods
from sparring.runtime.supervisor import failure_fields
from sparring.store.line import Line
from sparring.store.store import Store
from tests.support.jobsets import JOBSETS, NAMESPACE, PODS, jobset_cluster
from tests.support.kube import eventually
from tests.support.launcher import GENERATION, command, settings, started
from tests.support.s3 import closed_port

pytestmark = pytest.mark.slow

UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
DISRUPTED = [{"type": "DisruptionTarget", "status": "True"}]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with jobset_cluster(tmp_path_factory.mktemp("kube")) as cluster:
        yield cluster


class Step:
    """The train step of a line that no other test has."""

    def __init__(self, cluster, folder):
        self.cluster = cluster
        self.folder = folder
        self.line = Line(Store.open(str(folder / "store")), "line")
        self.name = jobset_name(self.line.store.uri, "line", GENERATION)
        self.attempts = 0
        workflow = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow"}
        path = f"/apis/argoproj.io/v1alpha1/namespaces/{NAMESPACE}/workflows"
        self.owner = cluster.kube.request(
            "POST", path, workflow | {"metadata": {"name": self.name}}
        )

    @contextmanager
    def attempt(self, run_id="run", kubeconfig=None, address=None, **workers):
        self.attempts += 1
        recipe = settings("line", **{"grace_seconds": 2} | workers)
        words = command("launch", self.line.store.uri, recipe, run_id, "cluster", "python")
        log = self.folder / f"attempt-{self.attempts}.log"
        packed = {"release": "any", "recipe": Recipe.model_validate_json(recipe).to_json()}
        run = ClusterRun(run_id, self.line.store.uri, Outline.of(packed), self.owner)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("KUBECONFIG", str(kubeconfig or self.cluster.kubeconfig))
            kubernetes = Kubernetes(patience=0)
        with Server(("127.0.0.1", 0), kubernetes, lambda *_: run, lambda: True) as port:
            threading.Thread(target=port.serve_forever, args=(0.01,), daemon=True).start()
            address = address or f"http://127.0.0.1:{port.server_port}"
            with started(words, log, SPARRING_CONTROLLER=address) as launcher:
                yield launcher
            port.shutdown()

    def jobset(self):
        return eventually(lambda: self.cluster.jobset(self.name))

    def uid(self):
        return self.jobset()["metadata"]["uid"]

    def start_workers(self):
        pods = self.cluster.create_job(self.jobset())
        for pod in pods:
            self.cluster.run(pod)
        return pods

    def finish(self, state):
        self.cluster.set_status(self.name, terminalState=state)

    def leaves_nothing(self):
        eventually(lambda: not self.cluster.jobset(self.name) and not self.cluster.pods(self.name))
        return not list(self.line.store.objects.list())


@pytest.fixture
def step(cluster, tmp_path):
    return Step(cluster, tmp_path)


@pytest.mark.parametrize(
    ("name", "resource", "chips"),
    [("go-19x19-tpu", "google.com/tpu", 16), ("go-19x19-gpu", "nvidia.com/gpu", 16)],
)
def test_the_built_in_jobsets_and_their_pods_are_admitted(cluster, step, name, resource, chips):
    four_by_four = ["train.hosts=4", "cluster.train.accelerator.count=4"]
    recipe = load_recipe(name, ["name=" + "Long_name." * 10, *four_by_four])
    manifest = build_jobset(
        recipe, step.line.store.uri, 999_999_999, "{{$.run}}", ["python", "$(HOME)"]
    )
    jobset = cluster.kube.request("POST", f"{JOBSETS}?fieldValidation=Strict", manifest)
    names = cluster.create_job(jobset)
    pods = [cluster.kube.request("GET", f"{PODS}/{pod}")["spec"] for pod in names]
    containers = [pod["containers"][0] for pod in pods]

    assert len(pods) == recipe.train.hosts > 1
    assert sum(int(each["resources"]["limits"][resource]) for each in containers) == chips
    assert recipe.train.batch_size % (chips * recipe.train.accumulate) == 0
    assert resource in [toleration["key"] for toleration in pods[0]["tolerations"]]
    assert pods[0]["shareProcessNamespace"]  # Or an early SIGTERM is ignored.
    assert containers[0]["command"] == ["python", "$$(HOME)"]
    # The Job controller chose the host name; the JobSet's service is named after the JobSet.
    coordinator = f"{pods[0]['hostname']}.{jobset['metadata']['name']}:8476"
    for container in containers:
        variables = {variable["name"]: variable for variable in container["env"]}
        assert variables[protocol.COORDINATOR]["value"] == coordinator
        assert variables[protocol.COUNT]["value"] == str(len(pods))
    assert len(f"{jobset['metadata']['name']}-workers-0-1023-abcde") <= 63


def test_names_differ_where_their_readable_part_does_not():
    names = {
        jobset_name(store, line, generation)
        for store in "ab"
        for line in ("go.1", "go-1", "GO_1", "x" * 99, "x" * 100)
        for generation in (1, 2)
    }
    assert len(names) == 20


def test_success_relays_each_line_of_the_leader_once_and_leaves_nothing(cluster, step):
    """The leader is the second pod, as it may be on a TPU slice."""
    texts = ["early", protocol.LEADS, "update 1", "update 2", "update 2", "done"]
    with step.attempt() as launcher:
        other, leader = step.start_workers()
        cluster.write_log(other, "chatter")
        cluster.write_log(leader, texts[0])
        for count, text in enumerate(texts[1:-1], 2):
            cluster.write_log(leader, text)
            eventually(lambda count=count: launcher.said("[worker 1]") == count)
        cluster.write_log(leader, "done")
        cluster.end(other, 0)
        cluster.end(leader, 0)
        step.finish("Completed")
        relayed = [line for line in launcher.ends(0).splitlines() if line.startswith("[worker")]
    assert relayed == [f"[worker 1] {text}" for text in texts]
    assert step.leaves_nothing()


def test_failure_gives_the_workers_cause_and_log(cluster, step):
    with step.attempt() as launcher:
        first, second = step.start_workers()
        cluster.write_log(second, "the last thing it printed")
        cluster.end(second, protocol.FAILED, "the loss was nan after 40 updates")
        cluster.end(first, protocol.CRASHED, "connection reset by peer")
        assert cluster.verdict(step.jobset()) == "FailJobSet"
        step.finish("Failed")
        log = launcher.ends(1)
    assert "[worker 1] the last thing it printed" in log
    assert log.endswith("GaveUpError: Worker 1 failed: the loss was nan after 40 updates\n")
    assert step.leaves_nothing()


@pytest.mark.parametrize(
    ("code", "conditions", "action"),
    [
        (protocol.TERMINATED, None, "RestartJobSetAndIgnoreMaxRestarts"),
        (137, DISRUPTED, "RestartJobSetAndIgnoreMaxRestarts"),
        (137, None, "RestartJobSet"),
        (protocol.CRASHED, None, "RestartJobSet"),
        (protocol.BAD_INPUT, None, "FailJobSet"),
        (protocol.ABANDONED, None, "FailJobSet"),
    ],
)
def test_only_preemption_restarts_for_free(cluster, step, code, conditions, action):
    recipe = load_recipe("go-19x19-gpu", ["train.hosts=4"])
    manifest = build_jobset(recipe, step.line.store.uri, GENERATION, "run", ["python"])
    jobset = cluster.kube.request("POST", JOBSETS, manifest)
    cluster.end(cluster.create_job(jobset)[0], code, conditions=conditions)
    assert cluster.verdict(jobset) == action


def test_the_deadline_is_named(cluster, step):
    with step.attempt(deadline_seconds=1) as launcher:
        cluster.create_job(step.jobset())
        assert cluster.verdict(step.jobset()) == "FailJobSet"
        step.finish("Failed")
        assert "GaveUpError: The workers reached cluster.workers.deadline_" in launcher.ends(1)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_retry_re_attaches_to_running_workers(cluster, step, how):
    with step.attempt() as launcher:
        pods, uid = step.start_workers(), step.uid()
        cluster.write_log(pods[0], protocol.LEADS)
        eventually(lambda: launcher.said(protocol.LEADS))
        launcher.process.send_signal(how)
        launcher.ends(-how if how == signal.SIGKILL else 1)
    with step.attempt() as retry:
        eventually(lambda: retry.said("Re-attached"))
        assert step.uid() == uid
        assert cluster.pods(step.name) == pods
        for pod in pods:
            cluster.end(pod, 0)
        step.finish("Completed")
        retry.ends(0)
    assert step.leaves_nothing()


@pytest.mark.parametrize("retry_is_late", [True, False])
def test_a_retry_replaces_workers_that_gave_up_on_it(cluster, step, retry_is_late):
    def give_up():
        for pod in pods:
            cluster.end(pod, protocol.ABANDONED)
        step.finish("Failed")

    with step.attempt():
        pods, uid = step.start_workers(), step.uid()
    if retry_is_late:
        give_up()
    with step.attempt() as retry:
        if not retry_is_late:
            eventually(lambda: retry.said("Re-attached"))
            give_up()
        eventually(lambda: retry.said("Started"))
        assert step.uid() != uid
        assert cluster.pods(step.name) == []
        step.finish("Completed")
        retry.ends(0)


def test_another_run_takes_over_and_the_first_says_so(step):
    with step.attempt("monday") as first:
        step.jobset()
        with step.attempt("tuesday") as second:
            assert "ConflictError" in first.ends(1)
            eventually(lambda: second.said("Started"))
            assert step.jobset()["metadata"]["annotations"]["sparring/run-id"] == "tuesday"
            step.finish("Completed")
            second.ends(0)


def test_cancelling_removes_workers_that_wait_for_nodes(cluster, step):
    unschedulable = UNSCHEDULABLE | {"message": "0/3 nodes have TPUs"}
    with step.attempt() as launcher:
        for pod in cluster.create_job(step.jobset()):
            cluster.set_state(pod, "Pending", {"waiting": {}}, [unschedulable])
        eventually(lambda: launcher.said("0/3 nodes have TPUs"))
        launcher.process.terminate()
        assert "TerminatedError" in launcher.ends(1)
        assert launcher.said("0/3 nodes have TPUs") == 1
    assert step.leaves_nothing()


def test_an_image_that_cannot_be_pulled_does_not_hold_the_nodes(cluster, step):
    waiting = {"reason": "ImagePullBackOff", "message": "sparring-tpu:typo not found"}
    with step.attempt(grace_seconds=0.5) as launcher:
        cluster.set_state(cluster.create_job(step.jobset())[1], "Pending", {"waiting": waiting})
        last = launcher.ends(1).splitlines()[-1]
    assert "ImagePullBackOff: sparring-tpu:typo not found). Check cluster.train.image" in last
    assert step.leaves_nothing()


class Watched:
    """A JobSet whose pods are followed in this process, which is quicker than a launcher."""

    def __init__(self, step):
        recipe = load_recipe("go-small", ["train.hosts=2", "name=line", "cluster.train.queue=gpus"])
        self.manifest = build_jobset(recipe, step.line.store.uri, GENERATION, "run", ["python"])
        self.now = 0
        self.api = JobSetApi(Kubernetes(), step.name)
        self.pods = Pods(self.api, recipe)

    def cause(self):
        try:
            for _ in range(3):
                self.pods.look(self.manifest)
                self.now += 3601
        except CannotStartError as error:
            return str(error) if failure_fields(error)["final"] else "it is tried again"
        return "it still waits"


@pytest.fixture
def watched(cluster, step, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig))
    watched = Watched(step)
    clock = SimpleNamespace(monotonic=lambda: watched.now)
    monkeypatch.setattr("sparring.runtime.hosts.pods.time", clock)
    return watched


@pytest.mark.parametrize(
    ("message", "key"),
    [
        ('secret "store" not found', "cluster.secrets"),
        ("container has runAsNonRoot and image will run as root", "cluster.train.image"),
        ("0/3 nodes are available: 3 Insufficient google.com/tpu.", "accelerator, node_selector"),
    ],
)
def test_a_wait_ends_and_names_the_key_to_change(cluster, watched, message, key):
    pod = cluster.create_job(watched.api.create(watched.manifest))[1]
    assert watched.cause() == "it still waits"
    if "nodes" in message:
        unschedulable = UNSCHEDULABLE | {"message": message}
        cluster.set_state(pod, "Pending", {"waiting": {}}, [unschedulable])
    else:
        waiting = {"reason": "CreateContainerConfigError", "message": message}
        cluster.set_state(pod, "Pending", {"waiting": waiting})
    cause = watched.cause()
    assert message.rstrip(".") in cause
    assert key in cause


def test_a_jobset_that_gets_no_pods_says_why(cluster, watched):
    jobset = watched.api.create(watched.manifest)
    assert "controller running?" in watched.cause()
    template = jobset["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]
    template["spec"]["serviceAccountName"] = "missing"
    cluster.create_job(jobset, wait=False)
    assert "cluster.workers.service_account" in watched.cause()
    eventually(lambda: '"missing" not found' in watched.cause())


def test_a_queue_is_named_and_its_wait_is_no_hang(cluster, watched):
    watched.manifest["spec"]["suspend"] = True
    jobset = watched.api.create(watched.manifest)
    cause = watched.cause()
    assert "the queue gpus has not admitted it" in cause
    assert "cluster.train.start_timeout_seconds" in cause
    watched.pods.require_progress()
    watched.manifest["spec"]["suspend"] = False
    for pod in cluster.create_job(jobset):
        cluster.run(pod)
    assert watched.cause() == "it still waits"
    with pytest.raises(HungError):
        watched.pods.require_progress()


def test_workers_hold_accelerators_only_while_they_run(cluster, watched, monkeypatch):
    told, four = [], "cluster.train.accelerator={kind: gpu, count: 4}"
    monkeypatch.setattr("sparring.reporting.events.emit", lambda _, **fields: told.append(fields))
    pods = Pods(watched.api, load_recipe("go-small", ["train.hosts=2", four]))

    def look():
        pods.look(watched.manifest)
        watched.now += 100

    watched.manifest["spec"]["suspend"] = True
    jobset = watched.api.create(watched.manifest)
    look()
    watched.manifest["spec"]["suspend"] = False
    first, second = cluster.create_job(jobset)
    for change in (lambda: cluster.run(first), lambda: cluster.run(second), lambda: None):
        change()
        look()
    assert [each["accelerator_seconds"] for each in told] == [0, 0, 400, 800]
    assert ["has not admitted" in each["waiting"] for each in told] == [True, False, False, False]


def test_hung_workers_are_deleted_so_that_a_retry_gets_new_ones(cluster, step):
    with step.attempt(silence=1) as launcher:
        step.start_workers()
        assert "HungError: its workers hung" in launcher.ends(1)
    assert "deletionTimestamp" in step.jobset()["metadata"]


def test_a_worker_out_of_memory_names_the_key(cluster, watched):
    first, second = cluster.create_job(watched.api.create(watched.manifest))
    cluster.end(first, protocol.CRASHED, "Gloo AllGather failed")
    cluster.end(second, 137, reason="OOMKilled")
    watched.pods.look(watched.manifest)
    cause = str(protocol.root_cause(watched.pods.failures(0)))
    assert cause.startswith("Worker 1 failed: out of memory. Raise cluster.train.memory")


def test_a_jobset_that_is_too_old_is_named_with_the_least_version(cluster, watched):
    def refusal():
        try:
            if created := watched.api.create(watched.manifest):
                watched.api.delete(created)
        except SparringError as error:
            return str(error)

    with cluster.without_rule_field("onJobFailureMessagePatterns"):
        cause = eventually(refusal)
    assert cause.startswith("This cluster's JobSet is too old. Install JobSet 0.10.0 or newer")
    eventually(lambda: not refusal())


def test_missing_rights_and_a_dead_server_are_explained(cluster, step):
    powerless = cluster.kube.kubeconfig_of("sparring-worker", NAMESPACE)
    with step.attempt(kubeconfig=powerless) as launcher:
        assert "controller the rights" in launcher.ends(1)
    with closed_port() as port:
        dead = cluster.kube.write_kubeconfig("dead", "none", url=f"https://127.0.0.1:{port}")
        with step.attempt(kubeconfig=dead, grace_seconds=0.3) as launcher:
            assert "Kubernetes did not answer" in launcher.ends(1)
        with step.attempt(address=f"http://127.0.0.1:{port}", grace_seconds=0.3) as launcher:
            assert "controller, which starts the workers" in launcher.ends(1)
