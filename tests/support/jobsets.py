"""A cluster for JobSets. The API server, the Job controller and the garbage collector are real.

The test itself plays the JobSet controller and the kubelet, through `Cluster`.
"""

import re
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from tests.support import program
from tests.support.kube import api_server, eventually, server

NAMESPACE = "kubeflow"
JOBSETS = f"/apis/jobset.x-k8s.io/v1alpha2/namespaces/{NAMESPACE}/jobsets"
JOBS = f"/apis/batch/v1/namespaces/{NAMESPACE}/jobs"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
NAME_LABEL = "jobset.sigs.k8s.io/jobset-name"
MOMENT = "2030-01-01T00:00:00"


class Cluster:
    def __init__(self, kube, logs):
        self.kube = kube
        self.logs = logs
        self.kubeconfig = kube.kubeconfig_of("sparring-controller", NAMESPACE)

    def jobset(self, name):
        return self.kube.request("GET", f"{JOBSETS}/{name}")

    def set_status(self, name, **status):
        self.kube.request("PATCH", f"{JOBSETS}/{name}/status", {"status": status})

    def create_job(self, jobset, wait=True):
        """Makes the JobSet's Job, and returns its pods in the order of their indices."""
        metadata, [replicated] = jobset["metadata"], jobset["spec"]["replicatedJobs"]
        spec = replicated["template"]["spec"]
        spec["template"]["metadata"]["labels"][NAME_LABEL] = metadata["name"]
        owner = {key: jobset[key] for key in ("apiVersion", "kind")}
        owner |= {"name": metadata["name"], "uid": metadata["uid"], "blockOwnerDeletion": True}
        name = f"{metadata['name']}-{replicated['name']}-0"
        job = {"metadata": {"name": name, "ownerReferences": [owner]}, "spec": spec}
        self.kube.request("POST", f"{JOBS}?fieldValidation=Strict", job)
        eventually(lambda: not wait or len(self.pods(metadata["name"])) == spec["completions"])
        return self.pods(metadata["name"])

    @contextmanager
    def without_rule_field(self, name):
        """The CRD of a release whose failure rules lack a field."""
        path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/jobsets.jobset.x-k8s.io"
        versions = self.kube.request("GET", path)["spec"]["versions"]
        spec = versions[0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]
        fields = spec["failurePolicy"]["properties"]["rules"]["items"]["properties"]
        removed = fields.pop(name)
        self.kube.request("PATCH", path, {"spec": {"versions": versions}})
        try:
            yield
        finally:
            fields[name] = removed
            self.kube.request("PATCH", path, {"spec": {"versions": versions}})

    def pods(self, name):
        pods = self.kube.request("GET", f"{PODS}?labelSelector={NAME_LABEL}%3D{name}")["items"]
        return sorted(pod["metadata"]["name"] for pod in pods)

    def run(self, pod):
        binding = {"metadata": {"name": pod}, "target": {"name": "node"}}
        self.kube.request("POST", f"{PODS}/{pod}/binding", binding)
        self.set_state(pod, "Running", {"running": {}})

    def end(self, pod, code, message="", reason="Error", conditions=None):
        ended = {"exitCode": code, "message": message, "reason": reason, "finishedAt": f"{MOMENT}Z"}
        phase = "Failed" if code else "Succeeded"
        self.set_state(pod, phase, {"terminated": ended}, conditions)

    def set_state(self, pod, phase, state, conditions=None):
        container = {"name": "worker", "state": state, "image": "any", "imageID": "any"}
        status = {"phase": phase, "containerStatuses": [container], "conditions": conditions}
        self.kube.request("PATCH", f"{PODS}/{pod}/status", {"status": status})

    def write_log(self, pod, text):
        """All in one second, which is the finest that a reader can ask for."""
        lines = self.logs.setdefault(pod, [])
        lines.append(f"{MOMENT}.{len(lines):09d}Z {text}\n")

    def verdict(self, jobset):
        """The JobSet's action on its failed Job, by the matching that its CRD documents."""

        def failure():
            job = self.kube.request("GET", f"{JOBS}/{jobset['metadata']['name']}-workers-0")
            conditions = job["status"].get("conditions", [])
            return next((c for c in conditions if c["type"] == "Failed"), None)

        failed = eventually(failure)
        for rule in jobset["spec"]["failurePolicy"]["rules"]:
            patterns = rule.get("onJobFailureMessagePatterns", [""])
            if failed["reason"] in rule["onJobFailureReasons"] and any(
                re.search(pattern, failed["message"]) for pattern in patterns
            ):
                return rule["action"]
        return "RestartJobSet"


@contextmanager
def _kubelet(kube):
    """Registers a node that serves nothing but logs, and yields them by pod."""
    logs = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            lines = logs.get(url.path.split("/")[3], [])
            tail = int(parse_qs(url.query).get("tailLines", [0])[0])
            self.send_response(200)
            self.end_headers()
            self.wfile.write("".join(lines[-tail:]).encode())

        def log_message(self, *_):
            pass

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(kube.certificate, kube.certificate.with_suffix(".key"))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as node:
        node.socket = context.wrap_socket(node.socket, server_side=True)
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": node.server_port}},
        }
        kube.request("POST", "/api/v1/nodes", {"metadata": {"name": "node"}, "status": status})
        threading.Thread(target=node.serve_forever, daemon=True).start()
        try:
            yield logs
        finally:
            node.shutdown()


@contextmanager
def jobset_cluster(folder):
    controllers = [program("kube-controller-manager"), "--secure-port=0", "--leader-elect=false"]
    controllers.append("--controllers=job-controller,garbage-collector-controller")
    with api_server(folder) as kube:
        kube.install_argo_crds()
        kube.install_jobset_crd()
        kube.kubectl("create", "namespace", NAMESPACE)
        kube.kubectl(
            "label", "namespace", NAMESPACE, "pod-security.kubernetes.io/enforce=restricted"
        )
        kube.install_chart("kubeflow")
        controllers.append(f"--kubeconfig={kube.kubeconfig}")
        with server(controllers, folder / "controllers.log"), _kubelet(kube) as logs:
            yield Cluster(kube, logs)
