"""The cluster as its user reaches it: through kubectl, and the API that KFP's UI calls."""

import json
import os
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import requests

PATIENCE = 1800
"""Seconds for anything at all: a node may have to start, and pull the image."""
WORKFLOW = "workflows.argoproj.io/workflow"

_RECEIVER = """
from http.server import BaseHTTPRequestHandler, HTTPServer
class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        print(self.rfile.read(int(self.headers["Content-Length"])).decode(), flush=True)
        self.send_response(204)
        self.end_headers()
    def log_message(self, *arguments):
        pass
HTTPServer(("", 8080), Handler).serve_forever()
"""


def until(found, what, every=2):
    deadline = time.monotonic() + PATIENCE
    while not (result := found()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(every)
    return result


class Cluster:
    def __init__(self, settings, profile):
        self.settings, self.profile = settings, profile
        self.is_kubeflow = settings.backend == "kubeflow"
        # None is the kubeconfig's, as on plain Argo.
        namespace = settings.namespace or ("kubeflow" if self.is_kubeflow else None)
        self.command = ["kubectl", *([f"--namespace={namespace}"] if namespace else [])]

    def kubectl(self, *arguments, body=None, check=True):
        command, text = [*self.command, *arguments], body and json.dumps(body)
        result = subprocess.run(command, input=text, capture_output=True, text=True)
        assert not (check and result.returncode), f"kubectl {arguments}: {result.stderr}"
        return result

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "--output=json").stdout)

    @contextmanager
    def watching(self, *arguments):
        """Gives a function that lists the metadata seen so far. Polling would load the server."""
        command = [*self.command, "get", *arguments, "--watch", '-o=jsonpath={.metadata}{"\\n"}']
        with tempfile.NamedTemporaryFile() as file, subprocess.Popen(command, stdout=file) as watch:

            def seen():
                assert watch.poll() is None, f"the watch of {arguments} has ended"
                return [json.loads(line) for line in Path(file.name).read_bytes().split(b"\n")[:-1]]

            try:
                yield seen
            finally:
                watch.kill()

    def log(self, pod, check=True):
        return self.kubectl("logs", pod["metadata"]["name"], "-c", "main", check=check).stdout

    def evict(self, pod):
        """What `kubectl drain` does to each pod of a node."""
        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        path = f"/api/v1/namespaces/{namespace}/pods/{name}/eviction"
        self.kubectl("create", "--raw", path, "-f", "-", body=eviction)

    def sign_in(self):
        """The headers for what `sparring submit` would sign in with."""
        token, file = os.getenv("SPARRING_KFP_TOKEN"), os.getenv("SPARRING_KFP_TOKEN_FILE")
        token = token or (file and Path(file).read_text().strip())
        headers = {"Authorization": token and f"Bearer {token}"}
        headers["Cookie"] = os.getenv("SPARRING_KFP_COOKIE")
        return {name: value for name, value in headers.items() if value}

    def kfp(self, method, path, **query):
        with requests.Session() as session:
            session.trust_env = False
            answer = session.request(
                method,
                f"{self.settings.host}/apis/v2beta1/{path}",
                params={"namespace": self.settings.namespace, **query},
                headers=self.sign_in(),
                verify=os.getenv("SPARRING_KFP_CA_FILE", True),
                timeout=120,
            )
        assert answer.ok, f"{method} {path}: {answer.status_code} {answer.text}"
        return answer.json()

    def kfp_named(self, kind, name):
        wanted = {"key": "display_name", "operation": "EQUALS", "string_value": name}
        return self.kfp("GET", kind, filter=json.dumps({"predicates": [wanted]})).get(kind, [])


class Receiver:
    """A pod of the profile's image that prints each webhook call."""

    def __init__(self, cluster, pod):
        self._cluster, self._pod = cluster, pod
        address = pod["status"]["podIP"]
        self.url = f"http://[{address}]:8080" if ":" in address else f"http://{address}:8080"

    def calls(self, line):
        calls = map(json.loads, self._cluster.log(self._pod).splitlines())
        return [call for call in calls if call["line"] == line]

    @classmethod
    @contextmanager
    def running(cls, cluster):
        name, place = f"sparring-e2e-{uuid.uuid4().hex[:8]}", cluster.settings.placement("report")
        container = {
            "name": "main",
            "image": place.image,
            "command": ["python", "-c", _RECEIVER],
            "resources": {"requests": {"cpu": "10m"}, "limits": {"memory": "128Mi"}},
            "securityContext": {
                "runAsNonRoot": True,
                "allowPrivilegeEscalation": False,
                "capabilities": {"drop": ["ALL"]},
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        }
        spec = {
            "containers": [container],
            "imagePullSecrets": [{"name": each} for each in cluster.settings.pull_secrets],
            "nodeSelector": place.node_selector,
            "tolerations": place.tolerations,
            "automountServiceAccountToken": False,
            "terminationGracePeriodSeconds": 0,
            "activeDeadlineSeconds": 6 * 3600,  # In case the suite is killed.
        }
        metadata = {"name": name, "annotations": {"sidecar.istio.io/inject": "false"}}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
        cluster.kubectl("create", "-f", "-", body=pod)
        try:
            cluster.kubectl("wait", "--for=condition=Ready", f"--timeout={PATIENCE}s", "pod", name)
            yield cls(cluster, cluster.get("pod", name))
        finally:
            cluster.kubectl("delete", "pod", name)
