"""The train stage: from the parent's checkpoint to the challenger's."""

import json
import sys
import threading
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from sparring.common.errors import AbandonedError, SparringError
from sparring.common.redaction import redact_all
from sparring.common.signals import handling_stop_signals
from sparring.experience.base import SEGMENT
from sparring.learner.metrics import DivergedError, Row, final_losses
from sparring.learner.snapshots import Snapshots
from sparring.loop.generation import Generation
from sparring.loop.machine import MACHINE_BLOB, describe_machine
from sparring.loop.run import Run
from sparring.loop.stages.abandon import abandon, require_not_abandoned
from sparring.loop.stages.collect import catch_up
from sparring.methods.socket import Job, Written, open_method
from sparring.reporting.trackers.feed import Feed, tracking
from sparring.store.records.manifests import Manifest
from sparring.store.store import Attempt


def train(work: Generation, run: Run | None = None) -> Manifest:
    """Trains here or, if the plan has several hosts, starts the workers and waits for them."""
    if not work.find("train"):
        catch_up(work, run)
        if work.plan.imported:
            abandon(work, "its import was interrupted")
        elif work.recipe.train.hosts == 1:
            train_here(work)
        else:
            _train_on_workers(work, run)
    snapshots_of(work).clear()
    return require_not_abandoned(work.manifest("train"))


def train_here(
    work: Generation, abandoned: Callable[[], bool] = lambda: False, leads: bool = True
) -> None:
    """This process's part of the training. Of several, the first writes metrics and manifests."""
    assert work.plan.parent is not None
    out = work.attempt("train")
    trackers = tracking(work.recipe, work.line.identity(), work.store.uri)
    sink = trackers if leads else nullcontext(Feed())
    signalled = threading.Event()
    with handling_stop_signals(lambda *_: signalled.set()), sink as log:
        method = open_method(work.recipe, work.store)
        progress, losses = work.progress("train"), {}

        def note(row: Row) -> None:
            losses.update(final_losses([row]))
            log(row | {"generation": work.number})

        job = Job(
            parent=work.store.manifest(work.plan.parent),
            experience=work.experience,
            seed=work.seed("train"),
            out=out,
            snapshots=snapshots_of(work),
            should_stop=lambda: signalled.is_set() or abandoned(),
            log=note,
            progress=lambda done, total: progress(done, total, losses) if leads else None,
        )
        try:
            written = method.train_checkpoint(job)
        except DivergedError as error:
            raise _give_up(work, error, leads) from error
        if written:
            data_read = [*work.plan.datasets, *(shard.id for shard in work.experience.episodes)]
            commit_checkpoint(work, out, written, [job.parent.id, *data_read])


def commit_checkpoint(
    work: Generation, out: Attempt, written: Written, inputs: list[str]
) -> Manifest:
    if written.write_segment:  # It comes first, so that no checkpoint is without its steps.
        segment = work.attempt(SEGMENT)
        logged = work.commit(segment, "collect", inputs[:1], written.write_segment(segment))
        inputs = [*inputs, logged.id]
    rows = redact_all(written.rows)
    lines = (json.dumps(row | {"generation": work.number}) + "\n" for row in rows)
    out.write("metrics.jsonl", "".join(lines).encode())
    out.write(MACHINE_BLOB, json.dumps(describe_machine(work.recipe)).encode())
    summary = {
        "params_sha256": written.params_sha256,
        "finite": True,
        "losses": final_losses(written.rows),
        "timers": {},
        "updates": written.updates,
        "replay_size": 0,
    }
    return work.commit(out, "train", inputs, summary | written.details)


def _train_on_workers(work: Generation, run: Run | None) -> None:
    from sparring.runtime.hosts.launch import run_workers

    on_cluster = run is not None and run.on_cluster
    # Where the workers run is this run's choice, so a mended profile helps an unfinished plan.
    tonight = {key: getattr((run or work).recipe, key) for key in ("cluster", "watchdog")}
    recipe = work.recipe.model_copy(update=tonight)
    command = [sys.executable, "-m", "sparring.loop.worker"]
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
        f"its last good checkpoint, {work.plan.parent}. {work.recipe.if_diverged}, and run again."
    )
