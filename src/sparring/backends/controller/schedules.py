"""Makes Kubeflow's recurring runs agree with the ConfigMaps that `compile --cron` writes.

Kubeflow keeps schedules in its database, and disowns a ScheduledWorkflow that it did not make.
"""

import hashlib
import json
import logging

import yaml

from sparring.backends.controller import errands
from sparring.backends.controller.runs import carrying_on
from sparring.backends.cron import portable_cron
from sparring.backends.kubeflow import schedule
from sparring.backends.kubeflow.client import Kubeflow
from sparring.backends.outline import Outline
from sparring.common.errors import InputError, SparringError
from sparring.common.kube import Kubernetes, Object
from sparring.recipe.cluster import Cluster

STATUS = "sparring/status"
"""An annotation of the ConfigMap: `applied`, or why it is not."""

log = logging.getLogger(__name__)


def apply_schedules(kubernetes: Kubernetes, host: str) -> None:
    core = kubernetes.core
    wanted = kubernetes.call(core.list_namespaced_config_map, label_selector=schedule.LABEL)[
        "items"
    ]
    kubeflow = Kubeflow(host, Cluster(namespace=kubernetes.namespace))
    present = [each for each, _ in schedule.recurring_runs(kubeflow) if each.source]
    names = {item["metadata"]["name"] for item in wanted}
    for each in present:
        if each.source.partition("@")[0] not in names:
            log.info("Deleting the schedule of %s, whose ConfigMap has gone.", each.line)
            schedule.delete(kubeflow, each)
    for item in wanted:
        name, content = item["metadata"]["name"], json.dumps(item.get("data"), sort_keys=True)
        source = f"{name}@{hashlib.sha256(content.encode()).hexdigest()[:12]}"
        # An interrupted replacement leaves two.
        if [each.source for each in present if each.source.startswith(f"{name}@")] != [source]:
            with carrying_on(f"The ConfigMap {name}"):
                status = _apply(kubernetes, kubeflow, item, source)
                body = {"metadata": {"annotations": {STATUS: status}}}
                kubernetes.call(core.patch_namespaced_config_map, name=name, body=body)


def _apply(kubernetes: Kubernetes, kubeflow: Kubeflow, item: Object, source: str) -> str:
    data, recipe = item.get("data", {}), None
    try:
        recipe = _recipe(data)
        if recipe.cluster.run_timeout_seconds and kubeflow.is_before(2, 17):
            raise InputError(
                f"Kubeflow Pipelines {kubeflow.release} cannot apply cluster.run_timeout_seconds. "
                "Compile with that key set to null."
            )
        cron = portable_cron(data["cron"])
        schedule.create(kubeflow, recipe, data["store"], data["pipeline.yaml"], cron, source)
    except SparringError as error:
        problem = (
            f"The schedule in the ConfigMap {item['metadata']['name']} is not applied. {error}"
        )
        if item["metadata"].get("annotations", {}).get(STATUS) != problem:
            log.warning("%s", problem)
            if recipe:
                news = {"state": "failed", "cause": problem, "text": problem}
                errands.alert(kubernetes, recipe, news)
        return problem
    log.info("Applied the schedule of %s.", recipe.name)
    return "applied"


def _recipe(data: dict[str, str]) -> Outline:
    again = "Write it with `sparring compile --cron`."
    try:
        recipe = Outline.within(list(yaml.safe_load_all(data.get("pipeline.yaml", ""))))
    except yaml.YAMLError as error:
        raise InputError(f"Its pipeline.yaml is not YAML. {again}") from error
    if not (recipe and data.keys() >= {"cron", "store"}):
        raise InputError(f"It needs cron, store and a pipeline.yaml of Sparring's. {again}")
    return recipe
