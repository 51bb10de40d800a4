"""A recipe's graph as an Argo Workflow, and the CronWorkflow that repeats it."""

import hashlib
import json
import re
from collections.abc import Collection
from itertools import pairwise, starmap

from sparring.backends.limits import require_placeable, require_within_limits, require_workflow_fits
from sparring.backends.literals import EMPTY, literal
from sparring.backends.workflow import LINE, WORTH_RETRYING
from sparring.common.kube import Object
from sparring.loop.graph import Graph, Step
from sparring.loop.parameters import pack
from sparring.recipe.cluster import Cluster
from sparring.recipe.cluster.placement import mounted
from sparring.recipe.schema import Recipe
from sparring.runtime.supervisor import GRACE_SECONDS

STORE = "sparring/store"
"""An annotation of every CronWorkflow."""
SOURCE = "sparring/source"
"""An annotation of a CronWorkflow that was written as a manifest."""

_API = "argoproj.io/v1alpha1"
_LABELS = {"app.kubernetes.io/name": "sparring"}
_DAY = 24 * 3600
_LONGEST_NAME = 52  # A CronWorkflow's. Its Workflows add the time, and must fit a label.
_POD_BYTES = 400  # Of status, which Argo compresses when a Workflow grows large.
_MOST_TASKS = 200  # In one DAG, by the schema of Argo 4.
_WORTH_RETRYING = f'lastRetry.exitCode != "2" && {WORTH_RETRYING}'
_RESTRICTED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
_EXECUTOR_USER = 8737  # That of Argo's non-root image. Its default image runs as root.
# A quota refuses a pod in which any container names none, and by default Argo names none.
_EXECUTOR_RESOURCES = {"requests": {"cpu": "50m", "memory": "64Mi"}, "limits": {"memory": "512Mi"}}
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
_WEEKDAYS = "sun mon tue wed thu fri sat"


def object_name(line: str) -> str:
    """Different for each line, although Kubernetes allows fewer names than Sparring does."""
    name = f"sparring-{line}"
    plain = re.sub("[^a-z0-9]+", "-", name.lower())[:_LONGEST_NAME].rstrip("-")
    digest = hashlib.sha256(line.encode()).hexdigest()[:8]
    return name if plain == name else f"{plain[: _LONGEST_NAME - 9]}-{digest}"


def build_workflow(recipe: Recipe, store: str) -> Object:
    require_within_limits(recipe)
    require_placeable(recipe)
    graph, cluster = Graph.of(recipe), recipe.cluster
    templates, used = _templates([*graph.steps, graph.exit], recipe)
    parameters = {"store": literal(store), "seed": str(recipe.seed), "overrides": ""}
    spec = _given(
        entrypoint="run",
        onExit="exit",
        arguments={"parameters": _pairs(parameters)},
        serviceAccountName=cluster.service_account,
        imagePullSecrets=[{"name": name} for name in cluster.pull_secrets],
        activeDeadlineSeconds=cluster.run_timeout_seconds,
        # Two runs of a line would both train the same generation, and one would fail.
        synchronization={"mutexes": [{"name": object_name(f"{recipe.name}@{store.rstrip('/')}")}]},
        # The next night's run reads a failed one's cause. Completion stands for the phase Error.
        ttlStrategy={
            "secondsAfterSuccess": _DAY,
            "secondsAfterFailure": 2 * _DAY,
            "secondsAfterCompletion": 2 * _DAY,
        },
        podSpecPatch=json.dumps(_pod_patch(cluster)),
        templates=[
            *_dags(graph.steps, used),
            _dag("exit", [_task(graph.exit, used, ())]),
            *templates,
        ],
    )
    pods = sum(step.shards for step in graph.steps) + 1
    require_workflow_fits(recipe, len(json.dumps(spec)) + pods * _POD_BYTES)
    metadata = _given(
        generateName=f"{object_name(recipe.name)}-",
        namespace=cluster.namespace,
        labels=cluster.workflow_labels | _LABELS,
    )
    return {"apiVersion": _API, "kind": "Workflow", "metadata": metadata, "spec": spec}


def build_cron_workflow(line: str, store: str, workflow: Object, cron: str) -> Object:
    annotations = {LINE: line, STORE: store}
    labels = workflow["metadata"]["labels"]
    metadata = {"name": object_name(line), "labels": labels, "annotations": annotations}
    # The history's limits prune these runs, and `schedule list` reads the last one.
    kept = dict.fromkeys(workflow["spec"]["ttlStrategy"], 35 * _DAY)
    spec = {
        "schedules": [re.sub("[a-z]{3}", _number, cron.lower())],
        "timezone": "UTC",
        "concurrencyPolicy": "Forbid",
        # Without it, a night is lost in silence if Argo's controller is restarting at that minute.
        "startingDeadlineSeconds": _DAY // 2,
        "successfulJobsHistoryLimit": 1,
        "failedJobsHistoryLimit": 10,
        "workflowMetadata": {"labels": labels},
        "workflowSpec": workflow["spec"] | {"ttlStrategy": kept},
    }
    return {"apiVersion": _API, "kind": "CronWorkflow", "metadata": metadata, "spec": spec}


def _number(name: re.Match[str]) -> str:
    """The schema of Argo 4 refuses the names of months and days."""
    months, weekdays = _MONTHS.split(), _WEEKDAYS.split()
    return str(months.index(name[0]) + 1 if name[0] in months else weekdays.index(name[0]))


def _dags(steps: list[Step], used: dict[str, str]) -> list[Object]:
    """The run, in parts that come in turn if its steps are too many for one DAG."""
    parts = dict[str, list[Object]]()
    for start in range(0, len(steps), _MOST_TASKS):
        own = steps[start : start + _MOST_TASKS]
        names = {step.name for step in own}
        parts[f"part-{len(parts) + 1}"] = [_task(step, used, names) for step in own]
    if len(parts) == 1:
        return [_dag("run", parts["part-1"])]
    tasks = [
        _given(name=name, template=name, dependencies=before and [before])
        for before, name in pairwise([None, *parts])
    ]
    return [_dag("run", tasks), *starmap(_dag, parts.items())]


def _dag(name: str, tasks: list[Object]) -> Object:
    # A controller's workflowDefaults, such as KFP's, would otherwise run a whole DAG again.
    return {"name": name, "retryStrategy": {"limit": 0}, "dag": {"tasks": tasks}}


def _task(step: Step, used: dict[str, str], siblings: Collection[str]) -> Object:
    inputs = _inputs(step)
    return _given(
        name=step.name,
        template=used[step.name],
        dependencies=[name for name in step.needs if name in siblings],
        arguments=inputs and {"parameters": _pairs(inputs)},
        withSequence="shard" in inputs and {"count": step.shards},
    )


def _inputs(step: Step) -> dict[str, str]:
    """What tells a step from the others that share its template."""
    values = {"offset": str(step.offset), "shard": "{{item}}"}
    return {name: value for name, value in values.items() if name in step.parameters}


def _templates(steps: list[Step], recipe: Recipe) -> tuple[list[Object], dict[str, str]]:
    """Each is named after the first step that uses it. Also gives the name of each step's."""
    templates, used = dict[str, Object](), {}
    for step in steps:
        template = _template(step, recipe)
        first = templates.setdefault(json.dumps(template), {"name": step.name} | template)
        used[step.name] = first["name"]
    return list(templates.values()), used


def _template(step: Step, recipe: Recipe) -> Object:
    pod, cluster, inputs = step.pod(recipe), recipe.cluster, _inputs(step)
    options = {"store": "{{workflow.parameters.store}}", "run-id": "{{workflow.name}}"}
    options |= {name: "{{inputs.parameters." + name + "}}" for name in inputs}
    if "recipe" in step.parameters:
        options |= {name: "{{workflow.parameters." + name + "}}" for name in ("seed", "overrides")}
        options["recipe"] = pack(recipe)
    values = {name: literal(value) for name, value in sorted(pod.env.items())}
    secrets = [
        {"name": name, "valueFrom": {"secretKeyRef": secret.model_dump()}}
        for name, secret in sorted(cluster.secrets.items())
    ]
    volumes, mounts = mounted(pod.volumes)
    container = _given(
        image=pod.image,
        command=["sparring", "step", step.stage, *["--packed"] * bool(step.parts)],
        args=[word for name, value in options.items() for word in (f"--{name}", value)],
        env=[*_pairs({EMPTY: ""} | values), *secrets],
        resources=_given(**pod.resources()),
        volumeMounts=mounts,
    )
    return _given(
        inputs=inputs and {"parameters": [{"name": name} for name in inputs]},
        container=container,
        metadata=pod.metadata(recipe.name, step.stage),
        volumes=volumes,
        priorityClassName=pod.priority_class,
        nodeSelector=pod.node_selector,
        tolerations=pod.tolerations,
        activeDeadlineSeconds=pod.timeout_seconds,
        retryStrategy={
            "limit": pod.retries,
            "retryPolicy": cluster.retry_policy or "Always",
            "expression": _WORTH_RETRYING,
            "backoff": {"duration": "10s", "factor": 1 if step.parts else 2},
        },
    )


def _pod_patch(cluster: Cluster) -> Object:
    """What a template has no field for. All containers but `main` are Argo's own."""
    patch: Object = {"terminationGracePeriodSeconds": GRACE_SECONDS + 30}
    executor: Object = {"resources": _EXECUTOR_RESOURCES}
    main = []
    if cluster.non_root:
        pod = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
        patch["securityContext"] = pod
        executor["securityContext"] = _RESTRICTED | {"runAsUser": _EXECUTOR_USER}
        main.append({"name": "main", "securityContext": _RESTRICTED})
    return patch | {
        **({} if cluster.initless_pods else {"initContainers": [{"name": "init", **executor}]}),
        "containers": [
            {"name": "supervisor" if cluster.initless_pods else "wait", **executor},
            *main,
        ],
    }


def _pairs(values: dict[str, str]) -> list[Object]:
    return [{"name": name, "value": value} for name, value in values.items()]


def _given(**fields: object) -> Object:
    return {name: value for name, value in fields.items() if value}
