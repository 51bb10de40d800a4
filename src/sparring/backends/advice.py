"""What a run's layout costs on a cluster."""

from typing import Any

from sparring.loop.graph import Graph
from sparring.recipe.schema import Recipe
from sparring.reporting.units import duration

_SECONDS_PER_POD = 12  # Argo looks at a Workflow every 10 s.


def count_pods(recipe: Recipe) -> tuple[int, int]:
    """All of a run's pods, and how many of them come one after the other."""
    steps = [*(graph := Graph.of(recipe)).steps, graph.exit]
    pods, in_turn = sum(step.shards for step in steps), len(steps)
    workers = recipe.generations * recipe.train.hosts if recipe.train.hosts > 1 else 0
    if recipe.cluster.backend == "argo":
        return pods + workers, in_turn
    # Kubeflow starts a driver for each step, each DAG, each loop and each turn of a loop.
    loops = [step.shards for step in steps if step.shards > 1]
    dags = 2 + sum(step.stage == "promote" for step in steps) + len(loops)
    return 2 * pods + dags + sum(loops) + workers, 2 * in_turn + dags + len(loops)


def describe_layout(recipe: Recipe, last_run: dict[str, Any] | None) -> str:
    """`last_run`, the line's, tells how much work there is to set against the waiting."""
    pods, in_turn = count_pods(recipe)
    waiting = in_turn * _SECONDS_PER_POD
    text = f"On a cluster, a run has {pods} pods and waits at least {duration(waiting)} for them."
    if recipe.cluster.pack == "run" or recipe.train.hosts > 1:
        return text
    if not (last_run and last_run.get("generations") and "seconds" in last_run):
        return f"{text} If its work takes less, set cluster.pack=run."
    work = last_run["seconds"]["working"] / len(last_run["generations"]) * recipe.generations
    if work < waiting:
        return f"{text} Its work takes about {duration(work)}, so set cluster.pack=run."
    return text
