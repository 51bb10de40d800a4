"""Whether a namespace's quotas would refuse a run's pods for a resource that they do not name."""

import json
from collections.abc import Iterator

from kubernetes.utils import parse_quantity

from sparring.backends.findings import Finding
from sparring.common.kube import Kubernetes
from sparring.recipe.cluster import STAGES, Cluster

_KINDS = ("requests.cpu", "requests.memory", "limits.cpu", "limits.memory")
_REQUESTS = {"cpu": "50m", "memory": "64Mi"}
_MEMORY_LIMIT = "512Mi"


def examine_quotas(kubernetes: Kubernetes, cluster: Cluster) -> Iterator[Finding]:
    """Raises `KubernetesError`."""
    if not (unnamed := _demanded(kubernetes)):
        return
    pods, where = [cluster.placement(stage) for stage in STAGES], kubernetes.namespace
    for resource in ("cpu", "memory"):
        if _of(unnamed, resource) and not all(getattr(pod, resource) for pod in pods):
            detail = f"A quota in {where} refuses steps that ask for no {resource}."
            yield Finding("quota", "failed", detail, f"Set cluster.defaults.{resource}.")
    if cluster.backend == "kubeflow":
        # This is a warning, since Argo's own `executor.resources` may name them.
        reason = "a Kubeflow pipeline cannot name them for Argo's init and wait containers"
    elif unnamed := unnamed & {"limits.cpu"}:
        reason = "steps have no CPU limit"
    else:
        return
    most = {"cpu": max(["1", *filter(None, (pod.cpu for pod in pods))], key=parse_quantity)}
    most["memory"] = _MEMORY_LIMIT
    defaults = {
        "type": "Container",
        "defaultRequest": {name: _REQUESTS[name] for name in _REQUESTS if _of(unnamed, name)},
        "default": {name: most[name] for name in most if f"limits.{name}" in unnamed},
    }
    limit_range = {"apiVersion": "v1", "kind": "LimitRange", "spec": {"limits": [defaults]}}
    manifest = json.dumps(limit_range | {"metadata": {"name": "sparring-defaults"}})
    yield Finding(
        "quota",
        "failed" if "limits.cpu" in unnamed else "warning",
        f"A quota in {where} refuses containers without {', '.join(sorted(unnamed))}: {reason}.",
        f"Give them defaults. These reach every team's containers in {where} that name none, "
        f"which the quota refuses today: echo '{manifest}' | kubectl apply -n {where} -f -",
    )


def _demanded(kubernetes: Kubernetes) -> set[str]:
    """What a quota counts, and no LimitRange fills in."""
    core = kubernetes.core
    demanded = {
        name if "." in name else f"requests.{name}"
        for quota in kubernetes.call(core.list_namespaced_resource_quota)["items"]
        if not quota["spec"].get("scopeSelector")  # Such a quota counts chosen pods only.
        for name in quota["spec"].get("hard", {})
    }
    filled = {
        f"{kind}.{name}"
        for each in kubernetes.call(core.list_namespaced_limit_range)["items"]
        for limit in each["spec"]["limits"] or []
        for kind, field in (("requests", "defaultRequest"), ("limits", "default"))
        for name in limit.get(field, {})
    }
    return demanded.intersection(_KINDS) - filled


def _of(kinds: set[str], resource: str) -> bool:
    return any(kind.endswith(resource) for kind in kinds)
