"""One case's line: its runs, their pods, and what the store and the webhook say of them."""

import base64
import gzip
import json
import re
import subprocess
import sys
import tempfile

from sparring.store.line import Line
from sparring.store.store import Store
from tests.e2e.cluster import WORKFLOW, until
from tests.support import sparring, sparring_json

PROGRESS = re.compile(r"train.*: [1-9][\d,]* of [\d,]+, .*loss")
_RUNNING = "--field-selector=status.phase=Running"

# Signals the step's work, which is the child of the process that the pod's hook knows.
_SIGNAL = """
import contextlib, os, pathlib, sys, time
for _ in range(3000):
    with contextlib.suppress(OSError):
        parent = pathlib.Path("/tmp/sparring-step.pid").read_text().strip()
        for status in pathlib.Path("/proc").glob("[0-9]*/status"):
            if f"PPid:\\t{parent}\\n" in status.read_text():
                os.kill(int(status.parent.name), int(sys.argv[1]))
                sys.exit()
    time.sleep(0.1)
sys.exit("no step is at work")
"""


class Waiting:
    """`sparring submit --wait`, under way."""

    def __init__(self, arguments):
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        command = [sys.executable, "-m", "sparring", "submit", *arguments, "--wait", "--json"]
        self.process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=self._errors, text=True
        )

    def end(self, code):
        """Its JSON, and as `shown` what a person has seen meanwhile."""
        output, _ = self.process.communicate()
        self._errors.seek(0)
        shown = self._errors.read()
        print(shown, output)
        assert self.process.returncode == code
        assert "Traceback" not in shown
        return json.loads(output) | {"shown": shown}

    def close(self):
        self.process.kill()
        self.process.wait()
        self._errors.close()


class Trial:
    def __init__(self, cluster, receiver, store, name):
        self.cluster, self._receiver = cluster, receiver
        self._name, self.line = name, f"{name}-smoke"
        self.prefix = f"{store.rstrip('/')}/{name}"
        self.store = f"{self.prefix}/store"
        self._waiting = []

    def options(self):
        settings = self.cluster.settings
        host = ["--host", settings.host] if self.cluster.is_kubeflow else []
        where = ["--profile", self.cluster.profile, "--store", self.store]
        return [*where, "--backend", settings.backend, *host]

    def settings(self):
        """Every challenger is promoted, so that each good run calls the webhook."""
        return [
            "--smoke",
            f"name={self._name}",
            "cluster.pack=stage",  # Unless a case says otherwise, it can aim at one step's pod.
            "evaluate.gate.kind=always",
            *self.announced(),
        ]

    def announced(self):
        """The overrides that tie a recipe to this case, and leave its work as it is."""
        return [
            f"cluster.experiment={self.line}",
            "cluster.non_root=true",
            # By a variable, since only the pods reach the receiver.
            "notify.url_env=E2E_WEBHOOK",
            f"cluster.env.E2E_WEBHOOK={self._receiver.url}",
        ]

    def submit(self, recipe, *overrides):
        self._waiting.append(Waiting([recipe, *self.settings(), *overrides, *self.options()]))
        return self._waiting[-1]

    def ask(self, command, *arguments):
        return sparring_json(command, *arguments or [self.line], "--store", self.store)

    def calls(self, run_id=None):
        calls = self._receiver.calls(self.line)
        return [call for call in calls if run_id in (None, call.get("run_id"))]

    def succeeds(self, waiting):
        """Waits for a good run, which `--wait`, `status` and the webhook must all call good."""
        result = waiting.end(0)
        status = self.ask("status")
        last = status["last_run"]
        assert (last["run_id"], last["state"]) == (result["run_id"], "succeeded")
        assert [call["event"] for call in self.calls(result["run_id"])] == ["promotion"]
        assert status["champion"] == status["generations"][-1]["generation"] > 0
        sparring("verify", self.line, "--store", self.store)
        return result

    def fails(self, waiting, step, *words):
        """Waits for a failure, of which `--wait`, `status` and the webhook must give the cause."""
        result = waiting.end(1)
        # The controller announces a run that it has ended, which may be a little later.
        [call] = until(lambda: self.calls(result["run_id"]), "the webhook's call")
        last = self.ask("status")["last_run"]
        assert result["failed_steps"] == [step]
        assert (call["event"], last["state"]) == ("failure", "failed")
        assert last["run_id"] == result["run_id"]
        for told in (result["cause"], result["shown"], call["cause"], call["text"], last["cause"]):
            assert not [word for word in (step, *words) if word not in told], told
        return result

    def pods(self, step):
        """The attempts of a step."""
        pods = self.cluster.get("pods", "-l", WORKFLOW)["items"]
        return [pod for pod in pods if self._does(pod["metadata"], step)]

    def running(self, step, other_than=None):
        old = other_than and other_than["metadata"]["name"]
        with self.cluster.watching("pods", "-l", WORKFLOW, _RUNNING) as seen:

            def find():
                return [each for each in seen() if self._does(each, step) and each["name"] != old]

            return {"metadata": self.during(find, f"a pod of {step}", every=0.5)[0]}

    def _does(self, metadata, step):
        labels = metadata["labels"]
        return (labels.get("sparring/line"), labels.get("sparring/stage")) == (self.line, step)

    def during(self, found, what, every=2):
        """Like `until`, but gives up when the run is over."""

        def look():
            for waiting in self._waiting[-1:]:
                code = waiting.process.poll()
                assert code is None, (what, waiting.end(code))
            return found()

        return until(look, what, every)

    def await_updates(self, pod):
        self.during(lambda: PROGRESS.search(self.cluster.log(pod)), "the first updates", every=1.5)

    def resumed_at(self):
        """The update from which the first generation's last attempt went on."""
        return Store.open(self.store).manifest(f"{self.line}/000001/train").summary["resumed_at"]

    def bits(self):
        line = Line(Store.open(self.store), self.line)
        return line.manifest(line.registry().head, "train").summary["params_sha256"]

    def signal(self, pod, number):
        command = ["python", "-c", _SIGNAL, str(int(number))]
        self.cluster.kubectl("exec", pod["metadata"]["name"], "-c", "main", "--", *command)

    def terminate(self, pod):
        """What the button does, in either UI."""
        labels = pod["metadata"]["labels"]
        if self.cluster.is_kubeflow:
            self.cluster.kfp("POST", f"runs/{labels['pipeline/runid']}:terminate")
        else:
            patch = json.dumps({"spec": {"shutdown": "Terminate"}})
            self.cluster.kubectl("patch", "workflow", labels[WORKFLOW], "--type=merge", "-p", patch)

    def workflows(self):
        found = self.cluster.get("workflows")["items"]
        own = [each for each in found if self.line in json.dumps(each["spec"])]
        return sorted(own, key=lambda each: each["metadata"]["creationTimestamp"])

    def describe(self, folder):
        """Prints how each pod ended, which pytest shows after a failure."""
        for workflow in self.workflows():
            name = workflow["metadata"]["name"]
            for node in _nodes(workflow):
                if node["type"] == "Pod":
                    print(node["name"], node["phase"], node.get("message", ""))
            if folder:
                folder.mkdir(parents=True, exist_ok=True)
                (folder / f"{name}.json").write_text(json.dumps(workflow, indent=1))
                for pod in self.cluster.get("pods", "-l", f"{WORKFLOW}={name}")["items"]:
                    node = pod["metadata"]["annotations"]["workflows.argoproj.io/node-name"]
                    if "-driver" not in node:
                        (folder / f"{node}.log").write_text(self.cluster.log(pod, check=False))

    def remove(self):
        for waiting in self._waiting:
            waiting.close()
        cluster = self.cluster
        names = [each["metadata"]["name"] for each in self.workflows()]
        if names:
            # The pods first, or one could write to the store after it has been emptied.
            cluster.kubectl("delete", "workflow", "--cascade=foreground", *names)
        # Workers outlive the step that started them.
        for jobset in cluster.kubectl("get", "jobsets", "-o=name", check=False).stdout.split():
            if self.line in jobset:
                cluster.kubectl("delete", "--cascade=foreground", jobset)
        if cluster.is_kubeflow:
            self._remove_from_kfp()
        objects = Store.open(self.prefix).objects
        for each in list(objects.list()):
            objects.delete(each.key)

    def _remove_from_kfp(self):
        kfp = self.cluster.kfp
        for experiment in self.cluster.kfp_named("experiments", self.line):
            own = experiment["experiment_id"]
            for run in kfp("GET", "runs", experiment_id=own).get("runs", []):
                kfp("DELETE", f"runs/{run['run_id']}")
            kfp("DELETE", f"experiments/{own}")
        for pipeline in self.cluster.kfp_named("pipelines", f"sparring-{self.line}"):
            kfp("DELETE", f"pipelines/{pipeline['pipeline_id']}", cascade="true")


def _nodes(workflow):
    status = workflow.get("status", {})
    if packed := status.get("compressedNodes"):
        return json.loads(gzip.decompress(base64.b64decode(packed))).values()
    return status.get("nodes", {}).values()
