"""The checkpoints of a JAX method: made, trained by the shared loop, and written."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import jax
from safetensors import SafetensorError

from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.experience.base import Experience
from sparring.learner import weights
from sparring.learner.checkpoint import read_arrays, write_arrays
from sparring.learner.loop import Hooks, Loop
from sparring.learner.metrics import total_seconds
from sparring.learner.state import State
from sparring.learner.trainer import Trainer
from sparring.methods.socket import Job, Written
from sparring.store.records.manifests import Manifest
from sparring.store.store import Attempt, Store


class Learning(Protocol):
    """The part of a `Method` that is used here."""

    recipe: Any

    def initial_state(self, key: jax.Array) -> State: ...

    def inherit(self, arrays: weights.Arrays, seed: Seed) -> weights.Arrays: ...

    def trainer(self, experience: Experience, seed: Seed) -> Trainer: ...

    def agent_blobs(self, params: Any) -> dict[str, bytes]: ...


def restore_state(method: Learning, store: Store, checkpoint: Manifest) -> State:
    like = jax.eval_shape(method.initial_state, jax.random.key(0))
    arrays = method.inherit(read_arrays(store, checkpoint), Seed(method.recipe.seed, "growth"))
    state: State = weights.unflatten(arrays, like, checkpoint.id)
    return state


def write_state(method: Learning, out: Attempt, state: State) -> Written:
    write_arrays(out, weights.flatten(state))
    out.write(weights.PARAMS_BLOB, params := weights.dump_params(state.params))
    for name, data in method.agent_blobs(weights.load_params(params)).items():
        out.write(name, data)
    details = {
        "shapes_sha256": weights.shapes_sha256(state),
        "finite": weights.first_non_finite(state.params) is None,
        "timers": total_seconds([]),
    }
    return Written(weights.params_sha256(state.params), details=details)


def train(method: Learning, job: Job) -> Written | None:
    settings, count = method.recipe.train, job.parent.summary["updates"]
    state = restore_state(method, job.experience.store, job.parent)
    trainer = method.trainer(job.experience, job.seed.child("data"))
    hooks = Hooks(job.snapshots, job.should_stop, job.log, job.progress)
    try:
        trained = Loop(trainer, settings, state, count, job.seed, hooks).run()
    finally:
        trainer.close()
    if jax.process_index() != 0:
        return None
    for name, data in trained.profile.items():
        job.out.write(f"profile/{name}", data)
    written = write_state(method, job.out, trained.state)
    steps = settings.steps * settings.batch_size * trainer.steps_per_row
    segment = trainer.segment(trained.carry)
    details = written.details | {
        "timers": total_seconds(trained.rows),
        "replay_size": trainer.replay_size,
        "env_steps": steps if trainer.logs_episodes or not trainer.replay_size else 0,
        "devices": trained.devices,
        "resumed_at": trained.resumed_at,
    }
    written = replace(written, write_segment=segment.write if segment else None)
    return replace(written, updates=count + settings.steps, rows=trained.rows, details=details)


def exported_state(method: Learning, path: Path) -> State:
    """An export's parameters, with an optimiser that starts afresh."""
    file = path / weights.PARAMS_BLOB if path.is_dir() else path
    try:
        arrays = weights.flatten(weights.load_params(file.read_bytes()))
    except (OSError, SafetensorError) as error:
        raise InputError(
            f"{file} cannot be read: {error}. The method '{method.recipe.method}' imports the "
            f"{weights.PARAMS_BLOB} of `sparring export`; other formats need `method: external`."
        ) from error
    state: State = jax.jit(method.initial_state)(Seed(method.recipe.seed, "import").key())
    params = weights.unflatten(arrays, state.params, str(file))
    return state._replace(
        params=jax.tree.map(lambda new, old: new.astype(old.dtype), params, state.params)
    )
