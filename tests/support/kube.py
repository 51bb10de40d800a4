"""A real kube-apiserver on loopback, with etcd behind it."""

import json
import secrets
import socket
import ssl
import subprocess
import time
import urllib.request
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support import ROOT, program, shared

CHART = ROOT / "k8s/chart"


def helm(*arguments, check=True):
    result = subprocess.run([program("helm"), *map(str, arguments)], capture_output=True, text=True)
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(condition, seconds=120):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        time.sleep(0.1)
    return value


@contextmanager
def server(command, log):
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@dataclass
class Kube:
    folder: Path
    url: str
    token: str

    @property
    def kubeconfig(self):
        """The administrator's."""
        return self.folder / "admin.kubeconfig"

    @property
    def certificate(self):
        """The server's, for 127.0.0.1, with its key beside it."""
        return self.folder / "certs/apiserver.crt"

    def kubectl(self, *arguments, body=None, check=True):
        command = [program("kubectl"), f"--kubeconfig={self.kubeconfig}"]
        command += [f"--cache-dir={self.folder / 'cache'}", *map(str, arguments)]
        text = None if body is None else json.dumps(body)
        result = subprocess.run(command, input=text, capture_output=True, text=True)
        assert not check or result.returncode == 0, result.stderr
        return result

    def helm(self, *arguments, check=True):
        return helm(*arguments, f"--kubeconfig={self.kubeconfig}", check=check)

    def install_chart(self, namespace, *options, check=True):
        """Installs or upgrades it. On Argo it gets a store, which nothing contacts."""
        values = ["--set=image=images.test/cpu:1"]
        if namespace != "kubeflow":
            values.append("--set=platform=argo,store.uri=gs://b/chart")
        command = ["upgrade", "--install", "sparring", CHART, f"--namespace={namespace}"]
        return self.helm(*command, *values, *options, check=check)

    def request(self, method, path, body=None):
        """Much quicker than kubectl. None if there is no such object."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        data = None if body is None else json.dumps(body).encode()
        context = ssl.create_default_context(cafile=self.certificate)
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
        )
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        try:
            with opener.open(request, timeout=60) as response:
                answer = response.read()
        except urllib.error.HTTPError as error:
            with error:
                if error.code == 404:
                    return None
                raise OSError(f"{method} {path}: {error.read().decode()}") from error
        return json.loads(answer) if answer.startswith(b"{") else answer

    def kubeconfig_of(self, account, namespace):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        token = self.request("POST", path, {"spec": {}})["status"]["token"]
        return self.write_kubeconfig(f"{namespace}-{account}", token, namespace)

    def write_kubeconfig(self, name, token, namespace="default", url=None):
        cluster = {"server": url or self.url, "certificate-authority": str(self.certificate)}
        context = {"cluster": "test", "user": "test", "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": context}],
            "current-context": "test",
        }
        path = self.folder / f"{name}.kubeconfig"
        path.write_text(json.dumps(config))
        return path

    def install_argo_crds(self):
        """They take any fields, as those of Argo's minimal manifests do."""
        schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        version = {"name": "v1alpha1", "served": True, "storage": True}
        for kind in ("Workflow", "CronWorkflow", "WorkflowTaskResult"):
            plural = f"{kind.lower()}s"
            spec = {
                "group": "argoproj.io",
                "scope": "Namespaced",
                "names": {"plural": plural, "kind": kind},
                "versions": [version | {"schema": {"openAPIV3Schema": schema}}],
            }
            definition = {"metadata": {"name": f"{plural}.argoproj.io"}, "spec": spec}
            self.request(
                "POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition
            )
        self.kubectl("wait", "--for=condition=established", "crd", "--all", "--timeout=120s")

    def install_jobset_crd(self):
        self.kubectl("apply", "--server-side", "-f", shared("schemas/jobset.x-k8s.io_jobsets.yaml"))
        eventually(lambda: self.request("GET", "/apis/jobset.x-k8s.io/v1alpha2/jobsets"))


@contextmanager
def api_server(folder):
    etcd, apiserver, _ = program("etcd"), program("kube-apiserver"), program("kubectl")
    clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    port = free_port()
    kube = Kube(folder, f"https://127.0.0.1:{port}", secrets.token_hex(16))
    kube.write_kubeconfig("admin", kube.token)
    (folder / "tokens.csv").write_text(f"{kube.token},admin,1,system:masters\n")
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
    (folder / "sa.key").write_bytes(key)
    etcd_options = {
        "data-dir": folder / "etcd",
        "listen-client-urls": clients,
        "advertise-client-urls": clients,
        "listen-peer-urls": peers,
        "initial-advertise-peer-urls": peers,
        "initial-cluster": f"default={peers}",
    }
    api_options = {
        "etcd-servers": clients,
        "secure-port": port,
        "cert-dir": folder / "certs",
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",
        "service-account-key-file": folder / "sa.key",
        "service-account-signing-key-file": folder / "sa.key",
        "service-account-issuer": kube.url,
        "service-cluster-ip-range": "10.0.0.0/24",
        "token-auth-file": folder / "tokens.csv",
        "authorization-mode": "RBAC",
        "kubelet-preferred-address-types": "InternalIP",
    }

    def start(path, options):
        command = [path, *(f"--{name}={value}" for name, value in options.items())]
        return stack.enter_context(server(command, folder / f"{Path(path).name}.log"))

    def is_ready():
        assert process.poll() is None, (folder / "kube-apiserver.log").read_text()[-2000:]
        try:
            return kube.request("GET", "/readyz")
        except OSError:
            return False

    with ExitStack() as stack:
        start(etcd, etcd_options)
        process = start(apiserver, api_options)
        eventually(is_ready)
        yield kube
