"""The train stage: from the parent's checkpoint to the challenger's."""

import json
import sys
import threading
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import jax

from sparring.errors import SparringError
from sparring.learner import devices, weights
from sparring.learner.checkpoint import read_arrays, write_arrays
from sparring.learner.loop import Hooks, Loop
from sparring.learner.metrics import DivergedError, Row, final_losses, total_seconds
from sparring.learner.snapshots import Snapshots
from sparring.learner.state import State
from sparring.loop.generation import Generation
from sparring.loop.run import Run
from sparring.loop.stages.abandon import (
    AbandonedError,
    abandon,
    copy_checkpoint,
    require_not_abandoned,
)
from sparring.loop.stages.collect import collect
from sparring.methods.base import Method, build_method
from sparring.reporting.trackers.wandb import wandb_log
from sparring.signals import handling_stop_signals
from sparring.store.records.manifests import Manifest
from sparring.store.store import Attempt


def train(work: Generation, run: Run | None = None) -> Manifest:
    """Trains here or, if the plan has several hosts, starts the workers and waits for them."""
    if not work.find("train"):
        collect(work)  # Nothing to do, unless the plan collects and this run's DAG does not.
        if work.recipe.train.hosts == 1:
            devices.configure(work.recipe)
            train_here(work)
        else:
            _train_on_workers(work, run)
    snapshots_of(work).clear()
    return require_not_abandoned(work.manifest("train"))


def train_here(work: Generation, abandoned: Callable[[], bool] = lambda: False) -> None:
    """This process's part of the training. Of several, the first writes metrics and manifests."""
    leads = jax.process_index() == 0
    assert work.plan.parent is not None
    out = work.attempt("train")
    settings = work.recipe.train
    sink = wandb_log(work.recipe, work.line.identity()) if leads else nullcontext(lambda _: None)
    signalled = threading.Event()
    with handling_stop_signals(lambda *_: signalled.set()), sink as log:
        method = build_method(work.recipe)
        parent = work.store.manifest(work.plan.parent)
        state = restore_state(method, work, parent)
        count = parent.summary["updates"]
        trainer = method.trainer(work.experience, work.seed("train", "data"))
        progress, losses = work.progress("train"), {}

        def note(row: Row) -> None:
            losses.update(final_losses([row]))
            log(row | {"generation": work.number})

        hooks = Hooks(
            snapshots=snapshots_of(work),
            should_stop=lambda: signalled.is_set() or abandoned(),
            log=note,
            progress=lambda done, total: progress(done, total, losses) if leads else None,
        )
        try:
            trained = Loop(trainer, settings, state, count, work.seed("train"), hooks).run()
        except DivergedError as error:
            raise _give_up(work, error, leads) from error
        finally:
            trainer.close()
        if not leads:
            return
        for name, data in trained.profile.items():
            out.write(f"profile/{name}", data)
        summary = _write_checkpoint(out, work, trained.state, trained.rows) | {
            "updates": count + settings.steps,
            "replay_size": trainer.replay_size,
            "devices": trained.devices,
            "resumed_at": trained.resumed_at,
        }
        data_read = [*work.plan.datasets, *(shard.id for shard in work.experience.episodes)]
        work.commit(out, "train", [parent.id, *data_read], summary)


def create_first_checkpoint(work: Generation) -> Manifest:
    """Generation 0: the untrained agent, or a copy of the checkpoint that the line forks from."""
    if done := work.find("train"):
        return done
    if work.plan.parent:
        return copy_checkpoint(work, {})
    out = work.attempt("train")
    method = build_method(work.recipe)
    state = jax.jit(method.initial_state)(work.seed("initial").key())
    state = method.adopt_data(state, work.experience)
    summary = _write_checkpoint(out, work, state, []) | {"updates": 0, "replay_size": 0}
    return work.commit(out, "train", work.plan.datasets, summary)


def restore_state(method: Method[Any], work: Generation, checkpoint: Manifest) -> State:
    like = jax.eval_shape(method.initial_state, jax.random.key(0))
    state: State = weights.unflatten(read_arrays(work.store, checkpoint), like, checkpoint.id)
    return state


def _write_checkpoint(
    out: Attempt, work: Generation, state: State, rows: list[Row]
) -> dict[str, Any]:
    write_arrays(out, weights.flatten(state))
    out.write(weights.PARAMS_BLOB, weights.dump_params(state.params))
    lines = (json.dumps(row | {"generation": work.number}) + "\n" for row in rows)
    out.write("metrics.jsonl", "".join(lines).encode())
    return {
        "params_sha256": weights.params_sha256(state.params),
        "shapes_sha256": weights.shapes_sha256(state),
        "finite": weights.first_non_finite(state.params) is None,
        "losses": final_losses(rows),
        "timers": total_seconds(rows),
    }


def _train_on_workers(work: Generation, run: Run | None) -> None:
    from sparring.hosts.launch import run_workers

    on_cluster = run is not None and run.on_cluster
    # Where the workers run is this run's choice, so a mended profile helps an unfinished plan.
    recipe = work.recipe.model_copy(update={"cluster": run.recipe.cluster}) if run else work.recipe
    command = ["python" if on_cluster else sys.executable, "-m", "sparring.loop.worker"]
    command += [work.store.uri, work.line.name, str(work.number), work.run_id]
    run_workers(recipe, work.line, work.number, work.run_id, command, on_cluster=on_cluster)


def snapshots_of(work: Generation) -> Snapshots:
    def commit(out: Attempt, summary: dict[str, Any]) -> Manifest:
        return work.commit(out, "snapshot", [], summary)

    return Snapshots(work.store, work.id("snapshot-"), commit)


def _give_up(work: Generation, error: DivergedError, leads: bool) -> SparringError:
    """The same plan would diverge again, so the generation is closed without a challenger."""
    if leads:
        abandon(work, f"training diverged: {error}")
    return AbandonedError(
        f"Training diverged: {error}. Generation {work.number} is abandoned, and the line keeps "
        f"its last good checkpoint, {work.plan.parent}. Lower train.learning_rate or set "
        "train.clip_norm, and run again."
    )
