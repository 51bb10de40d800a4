"""A method that trains in JAX. Users add their own through the `sparring.methods` entry point."""

import json
from abc import abstractmethod
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import jax
from jax.sharding import Mesh
from safetensors import SafetensorError

from sparring.acting.episodes import Policy
from sparring.acting.probes import record_probes
from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.envs.settings import EnvSettings
from sparring.envs.stored import record
from sparring.experience.base import Experience, Shard
from sparring.learner import devices, weights
from sparring.learner.loop import Loop
from sparring.learner.metrics import total_seconds
from sparring.learner.programs import SMALL_KERNELS, Program, compiling_in_turn, shared_jit
from sparring.learner.schedules import learning_rate, value_at
from sparring.learner.state import State, Tree
from sparring.learner.stopwatch import Stopwatch
from sparring.learner.trainer import Trainer
from sparring.methods.socket import (
    PROBES_BLOB,
    SPACES_BLOB,
    BaseMethod,
    Job,
    R,
    Written,
    method_class,
)
from sparring.methods.workloads import Workload
from sparring.recipe.schema import Recipe
from sparring.recipe.sections.schedules import schedules_in
from sparring.store.records.manifests import Manifest
from sparring.store.store import Attempt, Store

_SAMPLED_EPISODES = 64


@dataclass(frozen=True)
class Estimate:
    """What `sparring bench` learns from a sample of collection."""

    summary: dict[str, Any] = field(default_factory=dict)
    """Of the episodes that were written, as from `collect`."""
    seconds: dict[str, float] = field(default_factory=dict)
    """For a whole generation's `collect` and, if the method can tell, its `evaluate`."""
    figures: dict[str, Any] = field(default_factory=dict)
    """Printed as they are."""


class Method(BaseMethod[R]):
    """A way to train an agent in JAX. The loop stores, resumes, judges and serves what it makes.

    A subclass defines `initial_state`, `trainer`, `policy` and `referee`. For an agent that acts in
    an environment, `LearnerMethod` and `OnPolicyMethod` define most of these.
    """

    @abstractmethod
    def initial_state(self, key: jax.Array) -> State:
        """Generation 0. Pure: it is also traced to learn a checkpoint's shapes."""

    def adopt_data(self, state: State, experience: Experience) -> State:
        """Puts what is computed once from the data, such as statistics, into generation 0."""
        return state

    def inherit(self, arrays: weights.Arrays, seed: Seed) -> weights.Arrays:
        """The parent's state, by path, made to fit a recipe whose `may_grow` keys have risen."""
        return arrays

    def estimate(self, params: Tree, shard: Shard, seconds: float) -> Estimate:
        """Collects a sample, if it can in about `seconds`, and scales its cost to all shards."""
        scale = float(self.recipe.collect.shards)

        def sampled(total: int, part: int) -> int:
            nonlocal scale
            scale = total / min(part, _SAMPLED_EPISODES)
            return min(part, _SAMPLED_EPISODES)

        with Stopwatch() as watch:
            summary = self.collect(params, replace(shard, sampled=sampled))
        return Estimate(summary, {"collect": scale * watch.working})

    def workloads(self, stage: str, state: State, mesh: Mesh) -> list[Workload]:
        """For `sparring estimate`: the programs that one step of a stage runs, without any data.

        `stage` is `collect`, `train` or `evaluate`. `state` holds shapes, and `mesh` the devices
        of one host, on which nothing can run.
        """
        raise InputError(
            f"The method '{self.recipe.method}' does not say which programs its stages run, so "
            "none can be compiled. Give it `workloads`, as docs/accelerators.md shows, or time it "
            "on the accelerator with `sparring bench`."
        )

    @abstractmethod
    def trainer(self, experience: Experience, seed: Seed) -> Trainer:
        """The batches and the update of one generation, which may read `experience`."""

    @abstractmethod
    def policy(self) -> Policy:
        """How a checkpoint acts when it is served, exported or loaded by `load_policy`."""

    def network_policy(self) -> Policy:
        """What an ONNX export holds: the policy without any search or random choice."""
        return self.policy()

    def contest_policy(self, greedy: bool) -> Policy | None:
        """What a `PolicyReferee` of any recipe plays for this recipe's checkpoints.

        Without it, the referee's own code plays them, which must then act as theirs did.
        """
        return None

    def shared_program(self) -> Program:
        """Methods with equal programs share what they have compiled within a process."""
        return None

    def probe_policy(self) -> Policy | None:
        """If code from outside Sparring has a say in the actions: a policy that shows it."""
        return None if self.recipe.implementation.startswith("sparring.") else self.network_policy()

    def play(self, params: Tree, seed: Seed, options: dict[str, str]) -> dict[str, Any]:
        """`sparring play`: a game or an episode, shown on standard error. Returns its outcome."""
        raise InputError(f"The method '{self.recipe.method}' has nothing to play in a terminal.")

    def serve_gtp(self, params: Tree, name: str) -> None:
        """`sparring gtp`: answers the Go Text Protocol on standard input and output."""
        raise InputError(f"{name} was trained by '{self.recipe.method}' and does not play Go.")

    # The loop's side. Orbax is slow to import, and most steps do without it.

    @classmethod
    def set_up(cls, recipe: R, store: Store, processes: int = 1) -> None:
        devices.configure(recipe, processes)

    @classmethod
    def require_accelerator(cls, stage: str) -> None:
        devices.require_promised(stage)

    @classmethod
    def require_machine_used(cls, recipe: R) -> None:
        devices.require_machine_used(recipe)

    @classmethod
    def require_devices(cls, recipe: R) -> None:
        devices.require_batch_fits(recipe.train)

    def require_buildable(self, parent: Manifest | None, changed: list[str]) -> None:
        state = self._state_shapes()
        if parent and parent.summary["shapes_sha256"] not in (None, weights.shapes_sha256(state)):
            raise InputError(
                f"The checkpoint {parent.line}@{parent.generation} does not fit this recipe, which "
                f"changes {', '.join(changed)}. Change back what sets the size of the network, its "
                "input or its output, or train another line under a new name."
            )

    def spaces(self) -> dict[str, Any] | None:
        if not isinstance(env := getattr(self.recipe, "env", None), EnvSettings):
            return None
        return record(env.build_for_line(self.recipe.seed, False))

    def agent_blobs(self, params: Tree) -> dict[str, bytes]:
        blobs = {}
        if spaces := self.spaces():
            blobs[SPACES_BLOB] = json.dumps(spaces, allow_nan=False).encode()
        if policy := self.probe_policy():
            blobs[PROBES_BLOB] = record_probes(policy, params, self.recipe.train.precision)
        return blobs

    def scheduled_values(self, updates: int) -> dict[str, float]:
        values = {key: float(value_at(each, updates)) for key, each in schedules_in(self.recipe)}
        return values | {"train.learning_rate": float(learning_rate(self.recipe.train, updates))}

    def create_checkpoint(self, experience: Experience, seed: Seed, out: Attempt) -> Written:
        with compiling_in_turn("initial_state", self.shared_program()):
            state = self._initialiser()(seed.key())
        written = self._write_state(adopted := self.adopt_data(state, experience), out)
        written.details["from_data"] = adopted is not state
        return written

    def train_checkpoint(self, job: Job) -> Written | None:
        train, count = self.recipe.train, job.parent.summary["updates"]
        state = self.restore_state(job.experience.store, job.parent)
        own = job.parent.line == self.recipe.name
        experience = replace(job.experience, parent_summary=job.parent.summary if own else {})
        with closing(self.trainer(experience, job.seed.child("data"))) as trainer:
            trained = Loop(trainer, train, state, count, job.seed, job).run()
        if jax.process_index() != 0:
            return None
        for name, data in trained.profile.items():
            job.out.write(f"profile/{name}", data)
        written, segment = self._write_state(trained.state, job.out), trainer.segment(trained.carry)
        steps = train.steps * train.batch_size * trainer.steps_per_row
        details = written.details | {
            **trainer.details,
            "timers": total_seconds(trained.rows),
            "replay_size": trainer.replay_size,
            "env_steps": steps if trainer.logs_episodes or not trainer.replay_size else 0,
            "devices": trained.devices,
            "resumed_at": trained.resumed_at,
        }
        write_segment = segment.write if segment else None
        return Written(
            written.params_sha256, count + train.steps, trained.rows, details, write_segment
        )

    def import_checkpoint(self, path: Path, out: Attempt) -> Written:
        """Takes an export's parameters, with an optimiser that starts afresh."""
        file = path / weights.PARAMS_BLOB if path.is_dir() else path
        try:
            arrays = weights.flatten(weights.load_params(file.read_bytes()))
        except (OSError, SafetensorError) as error:
            raise InputError(
                f"{file} cannot be read: {error}. The method '{self.recipe.method}' imports the "
                f"{weights.PARAMS_BLOB} of `sparring export`; other formats need "
                "`method: external`."
            ) from error
        state = self._initialiser()(Seed(self.recipe.seed, "import").key())
        params = weights.unflatten(arrays, state.params, str(file))
        params = jax.tree.map(lambda new, old: new.astype(old.dtype), params, state.params)
        return self._write_state(state._replace(params=params), out)

    def restore_state(self, store: Store, checkpoint: Manifest) -> State:
        """Reads a checkpoint's whole state, with the optimiser's."""
        from sparring.learner.checkpoint import read_arrays

        arrays = self.inherit(read_arrays(store, checkpoint), Seed(self.recipe.seed, "growth"))
        state: State = weights.unflatten(arrays, self._state_shapes(), checkpoint.id)
        return state

    def _state_shapes(self) -> Tree:
        return self._initialiser().eval_shape(jax.random.key(0))

    def _initialiser(self) -> Any:
        return shared_jit(self.initial_state, self.shared_program(), compiler_options=SMALL_KERNELS)

    def _write_state(self, state: State, out: Attempt) -> Written:
        from sparring.learner.checkpoint import write_arrays

        write_arrays(out, weights.flatten(state))
        out.write(weights.PARAMS_BLOB, params := weights.dump_params(state.params))
        for name, data in self.agent_blobs(weights.load_params(params)).items():
            out.write(name, data)
        details = {
            "shapes_sha256": weights.shapes_sha256(state),
            "finite": weights.first_non_finite(state.params) is None,
            "timers": total_seconds([]),
        }
        return Written(weights.params_sha256(state.params), details=details)

    @classmethod
    def load_checkpoint(cls, store: Store, manifest: Manifest) -> Tree:
        return weights.load_params(store.read(manifest, weights.PARAMS_BLOB))


def build_method(recipe: Recipe) -> Method[Any]:
    """For the tools that run a policy themselves."""
    method = method_class(recipe)(recipe)
    if not isinstance(method, Method):
        raise InputError(
            f"Sparring cannot run an agent of the method '{recipe.method}' itself. "
            f"`sparring export {recipe.name} -o DIR` gives its files, for your own program."
        )
    return method
