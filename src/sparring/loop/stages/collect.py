"""The collect stage: a shard of a generation's episodes."""

from sparring.common.errors import ConflictError
from sparring.loop.generation import Generation, lagged_plan
from sparring.loop.run import Run
from sparring.loop.table import stage_named
from sparring.store.records.manifests import Manifest
from sparring.store.records.results import Trained


def collect(work: Generation, run: Run | None = None, shard: int = 0) -> list[Manifest]:
    """The plan's shards that fall to one of the run's, or without a run all of them.

    Each step has one, unless the plan is that of an older run.
    """
    if work.plan.collector is None:
        return []
    steps = run.recipe.collect.shards if run else 1
    return [_shard(work, index) for index in range(shard, work.recipe.collect.shards, steps)]


def catch_up(work: Generation, run: Run | None) -> None:
    """The shards that no step has collected: the run has no such step, or its work was in vain."""
    if run and run.on_cluster and run.recipe.collect.lag and work.plan.collector:
        shards = range(work.recipe.collect.shards)
        lacking = not all(work.store.has(work.line.shard_id(work.number, each)) for each in shards)
        there = stage_named("collect").pod(run.recipe).accelerator and run.recipe.collects
        here = stage_named("train").pod(run.recipe, work.recipe.train.hosts).accelerator
        if lacking and there and not here:
            raise ConflictError(
                f"The line changed, as by a rollback, after generation {work.number} had been "
                "collected ahead, and this pod has no accelerator to collect it anew. Run again."
            )
    collect(work)


def _shard(work: Generation, index: int) -> Manifest:
    shard_id = work.line.shard_id(work.number, index)
    if done := work.store.find(shard_id):
        return done

    from sparring.experience.base import Shard
    from sparring.loop.agents import load_agent
    from sparring.methods.socket import open_method

    method = open_method(work.recipe, work.store)
    assert work.plan.collector is not None
    assert work.plan.parent is not None
    out = work.store.attempt(shard_id)
    collector = load_agent(work.store, work.plan.collector)
    name = "collect" if work.recipe.collect.shards == 1 else f"collect {index}"
    before = lagged_plan(work.line, work.recipe, work.number, work.plan.rollbacks)
    head = (before and before.parent) or work.plan.parent
    untrained = not work.store.manifest(head).result(Trained).updates
    seed = work.seed("collect", index)
    shard = Shard(index, seed, out, work.progress(name), untrained, generation=work.number)
    summary = method.collect(collector.params, shard)
    return work.commit(out, "collect", [work.plan.collector], summary)
