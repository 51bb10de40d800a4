"""The JobSet of a train step: one indexed Job with a pod for each host."""

import re
from typing import Any

from sparring.recipe.cluster.placement import QUEUE_LABEL, mounted, with_shared_memory
from sparring.recipe.schema import Recipe
from sparring.runtime.hosts import protocol
from sparring.store.records.checksummed_json import sha256

GROUP, VERSION = "jobset.x-k8s.io", "v1alpha2"
LEAST_VERSION = "0.10.0"
"""The first JobSet with `onJobFailureMessagePatterns`."""
JOB = "workers"
CONTAINER = "worker"
INDEX_ANNOTATION = "batch.kubernetes.io/job-completion-index"
RUN_ID = "sparring/run-id"

_PORT = 8476
_TERMINATION_LOG = "/dev/termination-log"
_LONGEST_NAME = 63 - len(f"-{JOB}-0-1023-abcde")  # What the controllers add to name a pod.


def jobset_name(store: str, line: str, generation: int) -> str:
    """The same for every attempt at a generation, and different for any other line or store."""
    digest = sha256(f"{store.rstrip('/')}\n{line}".encode())[:8]
    tail = f"-{generation}-{digest}"
    head = "sparring-" + re.sub(r"[^a-z0-9]+", "-", line.lower())
    return head[: _LONGEST_NAME - len(tail)].rstrip("-") + tail


def build_jobset(
    recipe: Recipe, store: str, generation: int, run_id: str, command: list[str]
) -> dict[str, Any]:
    name = jobset_name(store, recipe.name, generation)
    hosts, workers = recipe.train.hosts, recipe.cluster.workers
    placement = recipe.cluster.placement("train")
    metadata = placement.metadata(recipe.name, "train")
    labels = {"app.kubernetes.io/name": "sparring"} | metadata["labels"]
    # Kueue admits the JobSet whole. A mesh's sidecar would outlive the worker, and stand between
    # it and its peers.
    metadata["labels"] = {key: value for key, value in labels.items() if key != QUEUE_LABEL}
    metadata["labels"]["sidecar.istio.io/inject"] = "false"
    job = {
        "completionMode": "Indexed",
        "completions": hosts,
        "parallelism": hosts,
        "backoffLimit": 0,  # One worker cannot rejoin the others: all start again.
        "activeDeadlineSeconds": workers.deadline_seconds,
        "podFailurePolicy": {"rules": _pod_failure_rules()},
        "template": {"metadata": metadata, "spec": _pod(recipe, name, command)},
    }
    spec = {
        "replicatedJobs": [{"name": JOB, "replicas": 1, "template": {"spec": job}}],
        "network": {"enableDNSHostnames": True, "publishNotReadyAddresses": True},
        "failurePolicy": {
            "maxRestarts": placement.retries,
            "restartStrategy": "BlockingRecreate",
            "rules": _job_failure_rules(),
        },
        "ttlSecondsAfterFinished": workers.ttl_seconds,
    }
    annotations = {
        "sparring/line": recipe.name,
        "sparring/generation": str(generation),
        RUN_ID: run_id,
    }
    if placement.accelerator and placement.accelerator.kind == "tpu":
        # A slice is a node pool. With two pools of one shape, pods might otherwise straddle them.
        annotations["alpha.jobset.sigs.k8s.io/exclusive-topology"] = "cloud.google.com/gke-nodepool"
    return {
        "apiVersion": f"{GROUP}/{VERSION}",
        "kind": "JobSet",
        "metadata": {"name": name, "labels": labels, "annotations": annotations},
        "spec": spec,
    }


def queue_of(jobset: dict[str, Any]) -> str | None:
    """The queue that holds the JobSet back. Kueue does that by suspending it."""
    queue = jobset["metadata"].get("labels", {}).get(QUEUE_LABEL)
    return queue if jobset["spec"].get("suspend") else None


def _pod_failure_rules() -> list[dict[str, Any]]:
    """All fail the Job. Its message gives the rule's position, which the JobSet's rules read."""

    def on_exit(*codes: int) -> dict[str, Any]:
        requirement = {"containerName": CONTAINER, "operator": "In", "values": sorted(codes)}
        return {"action": "FailJob", "onExitCodes": requirement}

    return [
        on_exit(protocol.BAD_INPUT, protocol.FAILED, protocol.ABANDONED),
        on_exit(int(protocol.TERMINATED)),
        {"action": "FailJob", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
    ]


def _job_failure_rules() -> list[dict[str, Any]]:
    """A crash matches none of these, and so is restarted `maxRestarts` times."""
    return [
        {
            "name": "preempted",
            "action": "RestartJobSetAndIgnoreMaxRestarts",
            "onJobFailureReasons": ["PodFailurePolicy"],
            "onJobFailureMessagePatterns": ["rule at index [12]$"],
        },
        {
            "name": "final",
            "action": "FailJobSet",
            "onJobFailureReasons": ["PodFailurePolicy", "DeadlineExceeded"],
        },
    ]


def _pod(recipe: Recipe, name: str, command: list[str]) -> dict[str, Any]:
    cluster = recipe.cluster
    placement = cluster.placement("train")
    values = placement.env | {
        protocol.COORDINATOR: f"{name}-{JOB}-0-0.{name}:{_PORT}",
        protocol.COUNT: str(recipe.train.hosts),
        protocol.TERMINATION_MESSAGE: _TERMINATION_LOG,
    }
    sources: dict[str, Any] = {
        variable: {"secretKeyRef": secret.model_dump()}
        for variable, secret in cluster.secrets.items()
    }
    sources[protocol.INDEX] = {
        "fieldRef": {"fieldPath": f"metadata.annotations['{INDEX_ANNOTATION}']"}
    }
    volumes, mounts = mounted(with_shared_memory(placement.volumes))
    container = {
        "name": CONTAINER,
        "image": placement.image,
        "command": [_literal(word) for word in command],
        "env": [
            *({"name": key, "value": _literal(value)} for key, value in sorted(values.items())),
            *({"name": key, "valueFrom": source} for key, source in sorted(sources.items())),
        ],
        "ports": [{"name": "coordinator", "containerPort": _PORT}],
        "resources": placement.resources(),
        "terminationMessagePath": _TERMINATION_LOG,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": mounts,
    }
    return {
        "restartPolicy": "Never",
        "serviceAccountName": cluster.workers.service_account,
        "automountServiceAccountToken": False,
        # As process 1, a worker would ignore SIGTERM until it trains, and keep its accelerators.
        "shareProcessNamespace": True,
        "terminationGracePeriodSeconds": protocol.SAVE_SECONDS,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "nodeSelector": placement.node_selector,
        "tolerations": placement.tolerations,
        "imagePullSecrets": [{"name": secret} for secret in cluster.pull_secrets],
        "containers": [container],
        "volumes": volumes,
    } | ({"priorityClassName": placement.priority_class} if placement.priority_class else {})


def _literal(text: str) -> str:
    """Kubernetes expands `$(NAME)` in commands and variables, and reads `$$` as `$`."""
    return text.replace("$", "$$")
