"""What `sparring doctor` asks of a cluster that runs Argo Workflows."""

import re
from collections.abc import Iterator

from sparring.backends.findings import Finding
from sparring.backends.namespace import examine_namespace
from sparring.backends.quotas import examine_quotas
from sparring.backends.rights import examine_privilege, missing_rights, unscoped
from sparring.backends.witness import WORKFLOWS
from sparring.common.kube import Kubernetes, KubernetesError, Object
from sparring.recipe.cluster import Cluster

CRON_WORKFLOWS = WORKFLOWS | {"plural": "cronworkflows"}

_LEAST_VERSION = (3, 6)  # The first with a CronWorkflow's `schedules`.
_INSTALL = "Install Argo Workflows {}.{} or later".format(*_LEAST_VERSION)
_REMEDIES = {
    400: f"{_INSTALL}, with its CRDs.",
    401: "Sign in to the cluster again.",
    403: "`sparring doctor` lists the rights that you lack.",
    404: f"{_INSTALL}, and check cluster.namespace.",
}
_USER_NEEDS = {
    "workflows.argoproj.io": "create get list patch",
    "cronworkflows.argoproj.io": "create get list update patch delete",
    "pods/log": "get",
}
_STEPS_NEED = {
    "workflowtaskresults.argoproj.io": "create patch",
    "workflows.argoproj.io": "get list",
}


def remedy(error: KubernetesError) -> str:
    return _REMEDIES.get(error.status or 0, "")


def examine(cluster: Cluster) -> Iterator[Finding]:
    try:
        kubernetes = Kubernetes(cluster.namespace)
    except KubernetesError as error:
        yield Finding("host", "warning", str(error), "To check a cluster too, set $KUBECONFIG.")
        return
    host, where = kubernetes.client.configuration.host, kubernetes.namespace
    try:
        lacking = missing_rights(kubernetes, _USER_NEEDS)
    except KubernetesError as error:
        yield Finding("host", "failed", str(error), remedy(error) or "Check your kubeconfig.")
        return
    yield Finding("host", "ok", f"{host} answers, and runs go to the namespace {where}.")
    if lacking:
        fix = "Ask the cluster's administrator, or correct cluster.namespace."
        yield Finding("rights", "failed", f"In {where}, you may not {lacking}.", fix)
    else:
        yield Finding("rights", "ok", "You may submit, follow and schedule runs.")
    checks = {"crds": _crds, "controller": _controller, "account": _account}
    for name, check in (
        checks
        | {"secrets": examine_namespace, "quota": examine_quotas, "privilege": examine_privilege}
    ).items():
        try:
            yield from check(kubernetes, cluster)
        except KubernetesError as error:
            fix = "Have the cluster's administrator run this."
            yield Finding(name, "warning", f"This was not checked. {error}", fix)


def _crds(kubernetes: Kubernetes, cluster: Cluster) -> Iterator[Finding]:
    api = {key: WORKFLOWS[key] for key in ("group", "version")}
    found = kubernetes.find(unscoped(kubernetes.custom.get_api_resources), **api) or {}
    served = {each["name"] for each in found.get("resources", [])}
    needed, version = {"workflows", "cronworkflows", "workflowtaskresults"}, "/".join(api.values())
    if missing := ", ".join(sorted(needed - served)):
        yield Finding("crds", "failed", f"{version} has no {missing}.", f"{_INSTALL}.")
    else:
        yield Finding("crds", "ok", f"Argo's resources are served as {version}.")


def _controller(kubernetes: Kubernetes, cluster: Cluster) -> Iterator[Finding]:
    """Argo's CRDs do not tell its release, and Kubernetes accepts a Workflow that nothing runs."""
    everywhere = unscoped(kubernetes.core.list_pod_for_all_namespaces)
    running = {
        "label_selector": "app=workflow-controller",
        "field_selector": "status.phase=Running",
    }
    pods = kubernetes.call(everywhere, **running)["items"]
    own = next((pod for pod in pods if _manages(pod, kubernetes.namespace)), None)
    if own is None:
        detail = f"No workflow controller was found that manages {kubernetes.namespace}."
        yield Finding("controller", "warning", detail, _REMEDIES[404])
        return
    image = own["spec"]["containers"][0]["image"]
    release = re.search(r":v(\d+)\.(\d+)\.", image)
    if release and tuple(map(int, release.groups())) < _LEAST_VERSION:
        yield Finding("controller", "failed", f"{image} is too old.", f"{_INSTALL}.")
    else:
        yield Finding("controller", "ok", f"{image} manages {kubernetes.namespace}.")


def _manages(pod: Object, namespace: str) -> bool:
    flags = " ".join(pod["spec"]["containers"][0].get("args", []))
    managed = re.search(r"--managed-namespace[ =](\S+)", flags)
    only = managed[1] if managed else pod["metadata"]["namespace"]
    return "--namespaced" not in flags or only == namespace


def _account(kubernetes: Kubernetes, cluster: Cluster) -> Iterator[Finding]:
    account = cluster.service_account or "default"
    if lacking := missing_rights(kubernetes, _STEPS_NEED, account):
        fix = "Install the chart in k8s/chart, and set cluster.service_account=sparring."
        yield Finding("account", "failed", f"The account {account} may not {lacking}.", fix)
    else:
        yield Finding("account", "ok", f"The account {account} has the rights that steps need.")
