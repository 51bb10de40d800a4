"""What `sparring doctor` asks of a Kubeflow Pipelines server, and of the cluster behind it."""

import os
from collections.abc import Iterator
from urllib.parse import urlsplit

from sparring.backends.findings import Finding
from sparring.backends.kubeflow.client import HOST_VARIABLE, Kubeflow, choose_host
from sparring.backends.namespace import examine_namespace
from sparring.backends.quotas import examine_quotas
from sparring.backends.rights import examine_privilege
from sparring.common.errors import InputError, ServerError
from sparring.common.kube import Kubernetes, KubernetesError
from sparring.recipe.cluster import Cluster

_NAMESPACE = "kubeflow"


def examine(cluster: Cluster, host: str | None) -> Iterator[Finding]:
    if not (host or os.environ.get(HOST_VARIABLE) or cluster.host):
        fix = f"To check a cluster too, give --host, ${HOST_VARIABLE} or cluster.host."
        yield Finding("host", "warning", "No Kubeflow host is set.", fix)
        return
    host = choose_host(host, cluster)
    try:
        kubeflow = Kubeflow(host, cluster)
    except ServerError as error:
        yield _failure("host", error)
        return
    except InputError as error:
        yield Finding("auth", "failed", str(error), "Mend that variable.")
        return
    mode = "multi-user" if kubeflow.multi_user else "single-user"
    yield Finding(
        "host", "ok", f"{host} answers as a {mode} Kubeflow Pipelines {kubeflow.release}."
    )
    try:
        kubeflow.require_support(cluster)
    except InputError as error:
        yield Finding("version", "failed", str(error), "Do as that says.")
    if kubeflow.multi_user and not kubeflow.namespace:
        fix = "Set cluster.namespace to your Kubeflow profile's."
        yield Finding("namespace", "failed", "The server needs a namespace.", fix)
        return
    experiments = kubeflow.experiments.experiment_service_list_experiments
    try:
        kubeflow.call("list experiments", experiments, page_size=1, **kubeflow.scope())
    except ServerError as error:
        yield _failure("namespace" if error.status == 403 else "host", error)
        return
    yield _signed_in(kubeflow)
    if kubeflow.multi_user:
        yield Finding("namespace", "ok", f"You may list experiments in {kubeflow.namespace}.")
    else:
        yield Finding("namespace", "ok", "Runs go to the server's own namespace.")
    try:
        kubernetes = Kubernetes(kubeflow.namespace or _NAMESPACE)
        for check in (examine_namespace, examine_privilege, examine_quotas):
            yield from check(kubernetes, cluster)
    except KubernetesError as error:
        detail = f"The account, the Secrets and the quotas were not all checked. {error}"
        yield Finding("cluster", "warning", detail, "Run this with the cluster's kubeconfig.")


def _failure(check: str, error: ServerError) -> Finding:
    signing_in = error.status in (302, 401) or (error.status == 403 and check == "host")
    return Finding("auth" if signing_in else check, "failed", error.problem, error.fix)


def _signed_in(kubeflow: Kubeflow) -> Finding:
    source, address = kubeflow.credentials.source, urlsplit(kubeflow.host)
    if source is None:
        return Finding("auth", "ok", "The server asks for no credentials.")
    nearby = address.hostname in ("localhost", "127.0.0.1", "::1") or ".svc" in address.netloc
    if address.scheme == "http" and not nearby:
        detail = f"The credentials in {source} travel unencrypted."
        return Finding("auth", "warning", detail, "Use an https:// address, or a port-forward.")
    return Finding("auth", "ok", f"The server accepts the credentials in {source}.")
