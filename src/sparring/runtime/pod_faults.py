"""Kubernetes's words about a pod that waits or has died, with the recipe's key that mends it."""

import re
from typing import Any

from sparring.recipe.cluster import Cluster
from sparring.recipe.cluster.placement import Pod

_IMAGE = "ErrImage|ImagePull|InvalidImageName"
_CAUSES = {
    _IMAGE: "the image {image} cannot be pulled ({said}). Check {image_key} and "
    "cluster.pull_secrets.",
    "runAsNonRoot and image": "{said}. Give the image in {image_key} a numeric USER or, if train "
    "has one host, set cluster.non_root=false.",
    "CreateContainerConfigError": "{said}. Create that Secret, or correct cluster.secrets.",
    "serviceaccount .* not found": "{said}. Install Sparring's accounts, or correct "
    "cluster.service_account.",
    "violates PodSecurity": "{said}. Set cluster.non_root=true.",
    "exceeded quota": "a quota refuses its pod ({said}). Raise that quota, or ask for less of that "
    "resource under {key}; if other work will free it, raise {key}.start_timeout_seconds.",
    "failed quota.*must specify": "a quota refuses its pod ({said}). Set cpu and memory under "
    "{key}, and give the namespace a LimitRange for the other containers.",
    "SchedulingGated": "{gate} has not admitted it. Check {key}.queue and that queue's quota; if "
    "the wait is ordinary, raise {key}.start_timeout_seconds.",
    r"ontainers\[\d+\]\.image: Required": "{said}. If Argo's controller has initlessPod enabled, "
    "set cluster.initless_pods=true.",
    "persistentvolumeclaim .* not found": "{said}. Create that claim, or correct {key}.volumes.",
    "no PriorityClass": "{said}. Correct {key}.priority_class.",
    "Unschedulable": "no node fits its pod ({said}). Check cpu, memory, accelerator, node_selector "
    "and tolerations under {key}; if a node is coming, raise {key}.start_timeout_seconds.",
    "longer than the specified deadline": "it timed out after {timeout} s. Raise "
    "{key}.timeout_seconds.",
    "The node was low on|[Ee]vict|node shutdown|pod deleted|[Pp]reempt": "its pod was taken away "
    "({said}). Raise {key}.retries; on Kubeflow, retries need Sparring's controller.",
}


def explain(said: str, pod: Pod, cluster: Cluster, stage: str, image: str = "") -> str | None:
    """The cause and its remedy, if `said` is a known fault of a pod that is placed as `stage`.

    `image` names the pod's image where that is not the recipe's.
    """
    if "OOMKilled" in said:
        return out_of_memory(stage)
    for pattern, advice in _CAUSES.items():
        if re.search(pattern, said):
            return advice.format(
                said=" ".join(said.split()).rstrip("."),
                key=f"cluster.{stage}",
                image=image or pod.image,
                image_key="cluster.image"
                if pod.image == cluster.image
                else f"cluster.{stage}.image",
                gate=f"the queue {pod.queue}" if pod.queue else "a scheduling gate",
                timeout=pod.timeout_seconds,
            )
    return None


def is_misconfigured(said: str) -> bool:
    """Whether the pod has its node, and lacks an image or a Secret. Waiting will hardly help."""
    return bool(re.search(f"{_IMAGE}|CreateContainerConfigError", said))


def out_of_memory(stage: str | None) -> str:
    more = f"Raise cluster.{stage}.memory" if stage else "Free some"
    return f"out of memory. {more}, or use a smaller batch or network."


def why_waiting(pod: dict[str, Any]) -> str:
    """What a pending pod's status says, in the form that Argo would give it."""
    status = pod.get("status", {})
    scheduling = [each for each in status.get("conditions", []) if each["type"] == "PodScheduled"]
    containers = [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]
    states = [*scheduling, *(each["state"].get("waiting", {}) for each in containers)]
    return next(
        (f"{each['reason']}: {each['message']}" for each in states if "message" in each), ""
    )
