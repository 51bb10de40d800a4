"""Puts each task of the DAG where the recipe's `cluster` section wants it."""

from kfp import kubernetes
from kfp.dsl import PipelineTask

from sparring.backends.workflow import LINE
from sparring.recipe.cluster.placement import Pod
from sparring.recipe.schema import Recipe

_FIRST_RETRY_AFTER = "10s"
# Argo counts this from the first attempt's start and ends a retry that outlasts it, so KFP's
# default of one hour would leave long training without any.
_RETRY_WITHIN = "30d"


def place(task: PipelineTask, pod: Pod, recipe: Recipe) -> None:
    cluster = recipe.cluster
    kubernetes.add_pod_annotation(task, LINE, recipe.name)
    task.set_container_image(pod.image)
    if pod.cpu:
        task.set_cpu_request(pod.cpu)
    if pod.memory:
        task.set_memory_request(pod.memory).set_memory_limit(pod.memory)
    if pod.accelerator:
        task.set_accelerator_type(pod.accelerator.resource)
        task.set_accelerator_limit(pod.accelerator.count)
        if pod.accelerator.count > 1:  # NCCL needs more than a container's 64 MiB.
            kubernetes.empty_dir_mount(task, "shared-memory", "/dev/shm", medium="Memory")
    if cluster.non_root:
        kubernetes.set_security_context(task, run_as_non_root=True)
    # Also for 0: a task that names no limit gets the cluster's.
    task.set_retry(
        pod.retries,
        backoff_duration=_FIRST_RETRY_AFTER,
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
    for name, value in sorted(pod.env.items()):
        task.set_env_variable(name, value)
    for name, secret in sorted(cluster.secrets.items()):
        kubernetes.use_secret_as_env(task, secret.name, {secret.key: name}, secret.optional)
