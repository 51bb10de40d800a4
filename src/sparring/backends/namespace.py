"""What `sparring doctor` looks for in the namespace where the steps will run."""

from collections.abc import Iterator

from sparring.backends.findings import Finding
from sparring.common.kube import Kubernetes
from sparring.recipe.cluster import Cluster


def examine_namespace(kubernetes: Kubernetes, cluster: Cluster) -> Iterator[Finding]:
    """Without its account or a Secret, no pod of a run starts. Raises `KubernetesError`."""
    core, where = kubernetes.core, kubernetes.namespace
    if account := cluster.service_account:
        if kubernetes.find(core.read_namespaced_service_account, name=account):
            yield Finding("account", "ok", f"{where} has the service account {account}.")
        else:
            fix = "Install the chart in k8s/chart, or correct cluster.service_account."
            yield Finding("account", "failed", f"{where} has no service account {account}.", fix)
    for variable, secret in cluster.secrets.items():
        found = kubernetes.find(core.read_namespaced_secret, name=secret.name) or {}
        if secret.key not in found.get("data", {}) and not secret.optional:
            detail = f"{where} has no Secret {secret.name} with the key {secret.key}."
            fix = f"Create it, or correct cluster.secrets.{variable}."
            yield Finding("secrets", "failed", detail, fix)
