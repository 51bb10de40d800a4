"""What a run's layout costs on a cluster."""

from typing import Any

from sparring.backends.limits import CROWDED
from sparring.loop.graph import Graph
from sparring.recipe.schema import Recipe
from sparring.reporting.units import duration

_SECONDS_PER_POD = 12  # Argo looks at a Workflow every 10 s.


def count_pods(recipe: Recipe) -> tuple[int, int]:
    """All of a run's pods, and how many of them come one after the other."""
    graph, kubeflow = Graph.of(recipe), recipe.cluster.backend == "kubeflow"
    # Kubeflow starts a driver for the run, its exit handler, each step, each loop and each turn.
    pods = around = 2 * kubeflow
    depths = dict[str, int]()
    for step in (*graph.steps, graph.exit):
        loop = kubeflow and step.shards > 1
        each = 1 + kubeflow + loop
        pods += each * step.shards + loop
        before = list(depths) if step is graph.exit else step.needs
        depths[step.name] = max((depths[name] for name in before), default=0) + each + loop
    workers = recipe.generations * recipe.train.hosts if recipe.train.hosts > 1 else 0
    return pods + workers, around + depths[graph.exit.name]


def describe_layout(recipe: Recipe, last_run: dict[str, Any] | None) -> str:
    """`last_run`, the line's, tells how much work there is to set against the waiting."""
    pods, in_turn = count_pods(recipe)
    waiting = in_turn * _SECONDS_PER_POD
    text = f"On a cluster, a run has {pods} pods and waits at least {duration(waiting)} for them."
    if Graph.of(recipe).crowded:
        return f"{text} {CROWDED}"
    cluster = recipe.cluster.model_copy(update={"pack": "auto"})
    if count_pods(recipe.model_copy(update={"cluster": cluster}))[1] >= in_turn:
        return text
    if not (last_run and last_run.get("generations") and "seconds" in last_run):
        return f"{text} If its work takes less, set cluster.pack=auto."
    work = last_run["seconds"]["working"] / len(last_run["generations"]) * recipe.generations
    if work < waiting:
        return f"{text} Its work takes about {duration(work)}, so set cluster.pack=auto."
    return text
