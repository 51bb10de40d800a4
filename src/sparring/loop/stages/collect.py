"""The collect stage: a shard of a generation's episodes."""

from sparring.loop.generation import Generation
from sparring.loop.run import Run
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
    untrained = not work.store.manifest(work.plan.parent).result(Trained).updates
    seed = work.seed("collect", index)
    shard = Shard(index, seed, out, work.progress(name), untrained, generation=work.number)
    summary = method.collect(collector.params, shard)
    return work.commit(out, "collect", [work.plan.collector], summary)
