"""What a cluster's run must fit. Past these limits it would fail late and obscurely."""

from sparring.common.errors import InputError
from sparring.loop.graph import Graph
from sparring.loop.packing import MOST_PODS
from sparring.loop.parameters import pack
from sparring.recipe.batch_checks import require_batch_fits_cluster
from sparring.recipe.schema import Recipe
from sparring.reporting import events

MOST_ROUNDS = 200
MOST_STEPS = 600
MOST_RECIPE_BYTES = 48_000  # It travels as one argument, and Linux takes 128 kB in one.
MOST_WORKFLOW_BYTES = 900_000  # Argo gives up at 1 MiB, and each retry adds to the estimate.
CROWDED = (
    "This run would have more pods than one Workflow holds, so its steps share pods as far as "
    "their placements allow. The results are the same."
)


def require_within_limits(recipe: Recipe) -> None:
    if recipe.rounds > MOST_ROUNDS:
        raise InputError(_too_large(recipe, MOST_ROUNDS))
    graph = Graph.of(recipe)
    if len(graph.steps) > MOST_STEPS:
        pods = sum(step.shards for step in graph.steps)
        most = min(MOST_PODS[recipe.cluster.backend] / pods, MOST_STEPS / len(graph.steps))
        raise InputError(_too_many(recipe, f"Use at most {int(recipe.generations * most) or 1}"))
    if graph.crowded:
        events.warn(CROWDED)
    if (size := len(pack(recipe))) > MOST_RECIPE_BYTES:
        raise InputError(
            f"The recipe has {size:,} bytes as JSON, and a pipeline carries {MOST_RECIPE_BYTES:,}. "
            "Shorten the description, or name a folder in data.sources instead of its files."
        )


def require_placeable(recipe: Recipe) -> None:
    if recipe.cluster.pack in ("generation", "run") and recipe.train.hosts > 1:
        raise InputError(
            f"cluster.pack={recipe.cluster.pack} trains in one pod, and train.hosts is "
            f"{recipe.train.hosts}. Set cluster.pack=auto."
        )
    # A TPU slice starts only when every one of its hosts has a worker.
    accelerator = recipe.cluster.train.accelerator
    if accelerator and accelerator.topology:
        hosts = accelerator.chips // accelerator.count
        if hosts != recipe.train.hosts:
            raise InputError(
                f"train.hosts={recipe.train.hosts} does not fit cluster.train.accelerator: a "
                f"{accelerator.topology} slice with {accelerator.count} chips a host has {hosts}. "
                f"Set train.hosts={hosts}, or choose another topology."
            )
    require_batch_fits_cluster(recipe)


def require_workflow_fits(recipe: Recipe, size: int) -> None:
    """`size` is that of the finished Workflow, as its back end estimates it."""
    if size > MOST_WORKFLOW_BYTES and recipe.sweep:
        raise InputError(_too_large(recipe, int(recipe.rounds * MOST_WORKFLOW_BYTES / size * 0.9)))
    if size > MOST_WORKFLOW_BYTES:
        most = recipe.generations * MOST_WORKFLOW_BYTES // size - 1
        fix = f"Use at most {most}" if most > 0 else "Use 1, and fewer collect.shards"
        raise InputError(_too_many(recipe, fix))


def _too_large(recipe: Recipe, rounds: int) -> str:
    sweep = recipe.sweep
    assert sweep
    waves = (rounds - 1) // len(sweep.rungs(recipe.generations))
    fix = "Lower"
    if sweep.strategy == "population" and rounds:
        fix = f"Use at most generations={rounds}, and run it again for more; or lower"
    elif sweep.strategy == "tpe" and waves > 0:
        fix = f"Use at most sweep.trials={waves * sweep.wave}; or raise sweep.wave, or lower"
    return (
        f"This sweep has {recipe.rounds} rounds, and about {rounds} fit into one Argo Workflow "
        f"of 1 MiB. {fix} sweep.parallel."
    )


def _too_many(recipe: Recipe, fix: str) -> str:
    return (
        f"generations={recipe.generations} is too many for one run, whose steps must all fit into "
        f"one Argo Workflow of 1 MiB. {fix}, and run it again or schedule it "
        "(`sparring schedule create`): every run continues the line. Stages that are placed "
        "alike and have one shard share a pod, and with cluster.pack=run the limit is 10,000."
    )
