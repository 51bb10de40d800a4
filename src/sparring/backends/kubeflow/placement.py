"""Puts each task of the DAG where the recipe's `cluster` section wants it."""

from kfp import kubernetes
from kfp.dsl import PipelineTask

from sparring.errors import InputError
from sparring.recipe.batch_checks import require_batch_fits_cluster
from sparring.recipe.cluster import Stage
from sparring.recipe.schema import Recipe

_FIRST_RETRY_AFTER = "30s"
# Argo counts this from the first attempt's start and ends a retry that outlasts it, so KFP's
# default of one hour would leave long training without any.
_RETRY_WITHIN = "30d"


def place(task: PipelineTask, recipe: Recipe, stage: Stage) -> None:
    if stage == "train":
        _check_slice(recipe)
        require_batch_fits_cluster(recipe)
    cluster = recipe.cluster
    pod = cluster.step(stage, recipe.train.hosts)
    task.set_container_image(pod.image)
    if pod.cpu:
        task.set_cpu_request(pod.cpu)
    if pod.memory:
        task.set_memory_request(pod.memory).set_memory_limit(pod.memory)
    if pod.accelerator:
        task.set_accelerator_type(pod.accelerator.resource)
        task.set_accelerator_limit(pod.accelerator.count)
    if pod.retries:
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


def _check_slice(recipe: Recipe) -> None:
    """A TPU slice starts only when every one of its hosts has a worker."""
    accelerator = recipe.cluster.train.accelerator
    if accelerator is None or accelerator.topology is None:
        return
    hosts = accelerator.chips // accelerator.count
    if hosts != recipe.train.hosts:
        raise InputError(
            f"train.hosts={recipe.train.hosts} does not fit cluster.train.accelerator: a "
            f"{accelerator.topology} slice with {accelerator.count} chips a host has {hosts}. "
            f"Set train.hosts={hosts}, or choose another topology."
        )
