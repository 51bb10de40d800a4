"""What a generation will cost here, from a sample of each stage's real work in a scratch store."""

import math
import tempfile
import time
from contextlib import closing, suppress
from typing import Any

import jax

from sparring.arena.evidence import Challenge
from sparring.common.errors import InputError, TerminatedError
from sparring.learner.busy import BusyTrace
from sparring.learner.hooks import Hooks
from sparring.learner.loop import Loop
from sparring.learner.stopwatch import Stopwatch
from sparring.loop.agents import load_agent
from sparring.loop.generation import Generation, open_generation
from sparring.loop.stages.ingest import begin
from sparring.loop.stages.train import snapshots_of
from sparring.methods.base import Estimate, Method, Shard, build_method
from sparring.recipe.loading import recipe_from_json
from sparring.recipe.schema import Recipe

_ON_THIS_HOST = ("train.hosts=1", "train.profile=false", "start_from=null")


def bench(recipe: Recipe, seconds: float, trace: BusyTrace | None = None) -> dict[str, Any]:
    """Samples for about `seconds`, compiling aside. Shards and hosts are added up, not divided.

    A `trace` watches a few updates, before those that are timed.
    """
    if not 0 < seconds < math.inf:
        raise InputError(f"--seconds is {seconds:g}. Give a positive number, such as 20.")
    if not recipe.runs_in_process:
        raise InputError("bench cannot sample your own commands. `run --smoke` times them.")
    here = recipe_from_json(recipe.to_json(), _ON_THIS_HOST)
    with tempfile.TemporaryDirectory(prefix="sparring-") as scratch, Stopwatch() as whole:
        work = open_generation(begin(here, scratch, "bench"), 0)
        method = build_method(work.recipe)
        found = _sample_collection(method, work, 0.75 * seconds)
        per_update, steps_per_update = _time_update(method, work, 0.25 * seconds, trace)
        stages = found.seconds | {"train": per_update * recipe.train.steps}
        if "evaluate" not in stages:
            stages |= _time_evaluation(method, work)
    stages = {name: stages[name] for name in ("collect", "train", "evaluate") if name in stages}
    return {
        "name": recipe.name,
        "method": recipe.method,
        "device": jax.devices()[0].device_kind,
        "devices": jax.local_device_count(),
        **found.figures,
        "updates_per_s": 1 / per_update,
        "steps_per_s": steps_per_update / per_update,
        "seconds": stages,
        "generation_seconds": sum(stages.values()),
        "compile_seconds": whole.compiling,
    }


def _sample_collection(method: Method[Any], work: Generation, seconds: float) -> Estimate:
    if work.plan.collector is None:
        return Estimate()
    out = work.store.attempt(work.line.shard_id(work.number, 0))
    shard = Shard(0, work.seed("collect", 0), out, lambda done, total: None)
    found = method.estimate(load_agent(work.store, work.plan.collector).params, shard, seconds)
    work.commit(out, "collect", [work.plan.collector], found.summary)
    return found


def _time_update(
    method: Method[Any], work: Generation, seconds: float, trace: BusyTrace | None
) -> tuple[float, int]:
    """Seconds for an update, less the first, which compiles and waits for the first batch."""
    assert work.plan.parent is not None
    state = method.restore_state(work.store, work.store.manifest(work.plan.parent))
    untimed = trace.last_update if trace else 0
    trainer = method.trainer(work.experience, work.seed("train", "data"))
    if trace:  # It begins and ends between two updates.
        trainer.updates_per_call = 1
    steps = max(work.recipe.train.steps, untimed + 4 * trainer.updates_per_call)
    train = work.recipe.train.model_copy(update={"steps": steps})
    done_at: list[float] = []
    timed: list[float] = []

    def should_stop() -> bool:
        timed[:] = done_at  # Those that end while the loop saves and stops are not among them.
        return len(timed) >= 2 and timed[-1] - timed[0] >= seconds

    def progress(done: int, total: int) -> None:
        if trace and done <= untimed:
            trace.after(done)
        else:
            done_at.append(time.monotonic())

    hooks = Hooks(snapshots_of(work), should_stop, lambda _: None, progress)
    with closing(trainer), suppress(TerminatedError):
        Loop(trainer, train, state, 0, work.seed("train"), hooks).run()
    return (timed[-1] - timed[0]) / (len(timed) - 1), train.batch_size * trainer.steps_per_row


def _time_evaluation(method: Method[Any], work: Generation) -> dict[str, float]:
    """For a gate that runs to its end. Games between two are the method's to estimate."""
    assert work.plan.parent is not None
    agent = load_agent(work.store, work.plan.parent).contestant()
    with closing(method.referee(work.experience)) as referee, Stopwatch() as watch:
        parts = referee.rehearse(Challenge(agent, work.recipe.evaluate, work.seed("evaluate")))
        return {"evaluate": parts * watch.working} if parts else {}
