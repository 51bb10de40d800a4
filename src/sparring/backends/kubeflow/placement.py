"""Puts each task of the DAG where the recipe's `cluster` section wants it."""

from kfp import kubernetes
from kfp.dsl import PipelineTask

from sparring.backends.literals import EMPTY, literal
from sparring.common.errors import InputError
from sparring.loop.graph import Step
from sparring.recipe.cluster.placement import Pod
from sparring.recipe.schema import Recipe

_FIRST_RETRY_AFTER = "10s"
# Argo counts this from the first attempt's start and ends a retry that outlasts it, so KFP's
# default of one hour would leave long training without any.
_RETRY_WITHIN = "30d"


def place(task: PipelineTask, step: Step, recipe: Recipe) -> None:
    cluster, pod = recipe.cluster, step.pod(recipe)
    _require_expressible(pod, f"cluster.{step.entry.placed_as(recipe)}")
    metadata = pod.metadata(recipe.name, step.stage)
    for key, value in metadata["labels"].items():
        kubernetes.add_pod_label(task, key, value)
    for key, value in metadata["annotations"].items():
        kubernetes.add_pod_annotation(task, key, value)
    for number, volume in enumerate(pod.volumes):
        if volume.claim:
            kubernetes.mount_pvc(task, volume.claim, volume.path)
        elif volume.config_map:
            kubernetes.use_config_map_as_volume(task, volume.config_map, volume.path)
        else:
            kubernetes.empty_dir_mount(
                task, f"memory-{number}", volume.path, "Memory", volume.memory
            )
    # KFP's setters for these two inspect the whole call stack, which doubles the time to compile.
    empty = {EMPTY: ""} if any("{{" in value for value in pod.env.values()) else {}
    task.container_spec.image = pod.image
    task.container_spec.env = empty | {name: literal(pod.env[name]) for name in sorted(pod.env)}
    if pod.cpu:
        task.set_cpu_request(pod.cpu)
    if pod.memory:
        task.set_memory_request(pod.memory).set_memory_limit(pod.memory)
    if pod.accelerator:
        task.set_accelerator_type(pod.accelerator.resource)
        task.set_accelerator_limit(pod.accelerator.count)
    if cluster.non_root:
        kubernetes.set_security_context(task, run_as_non_root=True)
    # Also for 0: a task that names no limit gets the cluster's.
    task.set_retry(
        pod.retries,
        backoff_duration=_FIRST_RETRY_AFTER,
        backoff_factor=1 if step.parts else None,
        backoff_max_duration=_RETRY_WITHIN,
        policy=cluster.retry_policy,
    )
    if pod.timeout_seconds:
        kubernetes.set_timeout(task, pod.timeout_seconds)
    for key, value in pod.node_selector.items():
        kubernetes.add_node_selector(task, key, value)
    kubernetes.add_toleration_json(task, pod.tolerations)
    if cluster.pull_secrets:
        kubernetes.set_image_pull_secrets(task, cluster.pull_secrets)
    for name, secret in sorted(cluster.secrets.items()):
        kubernetes.use_secret_as_env(task, secret.name, {secret.key: name}, secret.optional)


def _require_expressible(pod: Pod, key: str) -> None:
    names = [name for volume in pod.volumes if (name := volume.claim or volume.config_map)]
    lacking = {
        "priority_class": pod.priority_class,
        "ephemeral_storage": pod.ephemeral_storage,
        "volumes with read_only": any(volume.read_only for volume in pod.volumes),
        "volumes with one name twice": len(set(names)) < len(names),
    }
    if name := next((name for name, wanted in lacking.items() if wanted), None):
        raise InputError(
            f"Kubeflow Pipelines cannot express {key}.{name}. Remove it there or from "
            "cluster.defaults, or use --backend argo."
        )
