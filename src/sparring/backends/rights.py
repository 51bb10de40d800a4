"""What an account may do in a namespace, by the API server's own answer."""

from collections.abc import Callable, Iterator
from typing import Any

from sparring.backends.findings import Finding
from sparring.common.kube import Kubernetes, KubernetesError
from sparring.recipe.cluster import Cluster

_TOO_MUCH = {
    "pods": "create patch",
    "pods/status": "patch",
    "pods/log": "get",
    "secrets": "get",
    "jobsets.jobset.x-k8s.io": "create",
}


def examine_privilege(kubernetes: Kubernetes, cluster: Cluster) -> Iterator[Finding]:
    """The steps' account runs users' code."""
    if not (account := cluster.service_account):
        return
    try:
        answers = _review(kubernetes, _TOO_MUCH, account)
    except KubernetesError as error:
        if error.status != 403:
            raise
        return  # Only an administrator may ask, and only one could mend it.
    if spare := ", ".join(right for right, allowed in answers.items() if allowed):
        yield Finding(
            "privilege",
            "warning",
            f"A recipe's code runs as {account}, which may {spare}. No step needs that.",
            "Use the chart's account sparring. Once no schedule of release 0.1 is left, run: "
            f"kubectl delete -n {kubernetes.namespace} role,rolebinding sparring-watch "
            "sparring-jobsets",
        )


def missing_rights(
    kubernetes: Kubernetes, needs: dict[str, str], account: str | None = None
) -> str:
    """What a service account, or else the user, may not do."""
    answers = _review(kubernetes, needs, account)
    return ", ".join(right for right, allowed in answers.items() if not allowed)


def _review(kubernetes: Kubernetes, rights: dict[str, str], account: str | None) -> dict[str, bool]:
    where, api = kubernetes.namespace, kubernetes.custom
    review = unscoped(api.create_cluster_custom_object)
    kind, subject = "SelfSubjectAccessReview", dict[str, object]()
    if account:
        review, kind = api.create_namespaced_custom_object, "LocalSubjectAccessReview"
        groups = ["system:serviceaccounts", f"system:serviceaccounts:{where}"]
        subject = {"user": f"system:serviceaccount:{where}:{account}", "groups": groups}
    path = {"group": "authorization.k8s.io", "version": "v1", "plural": f"{kind.lower()}s"}

    def allowed(verb: str, name: str) -> bool:
        name, _, subresource = name.partition("/")
        resource, _, group = name.partition(".")
        asked = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
        spec = subject | {"resourceAttributes": asked | {"namespace": where}}
        return bool(kubernetes.call(review, body={"spec": spec}, **path)["status"]["allowed"])

    wanted = [(verb, name) for name, verbs in rights.items() for verb in verbs.split()]
    return {f"{verb} {name}": allowed(verb, name) for verb, name in wanted}


def unscoped(method: Callable[..., Any]) -> Callable[..., Any]:
    """`Kubernetes.call` passes its namespace to every method."""
    return lambda namespace, **arguments: method(**arguments)
