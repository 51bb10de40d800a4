"""Whether a namespace has a working controller."""

from sparring.backends.findings import Finding
from sparring.common.kube import Kubernetes, KubernetesError
from sparring.runtime.hosts.remote import CONTROLLER

_WITHOUT = (
    "Without it, a run that cannot start raises no alert and blocks its schedule, train.hosts "
    "above 1 fails, and Kubeflow retries no crash."
)


def examine_controller(namespace: str | None) -> Finding:
    try:
        kubernetes = Kubernetes(namespace, patience=0)
        found = kubernetes.find(kubernetes.apps.read_namespaced_deployment, name=CONTROLLER)
    except KubernetesError as error:
        detail = f"Sparring's controller was not checked. {error.problem}"
        return Finding("sparring", "warning", detail, "Run this with the cluster's kubeconfig.")
    where = f"{kubernetes.namespace} at {kubernetes.client.configuration.host}"
    if not found:
        detail = f"Sparring's controller is not installed in {where}. {_WITHOUT}"
        return Finding("sparring", "failed", detail, "Install it as docs/cluster-setup.md says.")
    if not found.get("status", {}).get("availableReplicas"):
        detail = f"Sparring's controller in {where} is down. {_WITHOUT}"
        fix = f"See why: kubectl describe pods -n {kubernetes.namespace} -l app={CONTROLLER}"
        return Finding("sparring", "failed", detail, fix)
    image = found["spec"]["template"]["spec"]["containers"][0]["image"]
    return Finding("sparring", "ok", f"Sparring's controller is running, from {image}.")
