"""A trainer's functions, compiled over a mesh with named shardings."""

from dataclasses import dataclass, field
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from sparring.common.seeds import Seed
from sparring.learner import devices
from sparring.learner.programs import shared_jit
from sparring.learner.state import State, Tree
from sparring.learner.trainer import Step, Trainer
from sparring.learner.transforms import transform_parameters
from sparring.learner.weights import is_key
from sparring.networks.per_device import summing_over
from sparring.recipe.sections.rules import ParameterRule
from sparring.recipe.sections.training import Train


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Stacked:
    """The metrics of one update or of several, so that reading them takes one transfer."""

    values: jax.Array  # [metrics] or [updates, metrics]
    names: tuple[str, ...] = field(metadata={"static": True})

    def read(self) -> list[dict[str, float]]:
        rows = np.atleast_2d(self.values.addressable_data(0)).tolist()
        return [dict(zip(self.names, row, strict=True)) for row in rows]


class ShardedTrainer:
    def __init__(
        self, trainer: Trainer, train: Train, mesh: Mesh, state: State, seed: Seed
    ) -> None:
        self.mesh = mesh
        self.rows = devices.local_rows(mesh, train.batch_size)
        self._trainer, self._precision = trainer, train.precision
        spared = [ParameterRule(path=name, name="keep") for name in trainer.untrained]
        self._rules = [*spared, *train.transforms.parameters]
        # Keys are arguments, not constants, so one cached program serves every generation.
        self._begin_key = seed.child("begin").words()
        update_key = seed.child("update").words()
        dtype = jax.dtypes.canonicalize_dtype(float)
        numbers = {name: np.asarray(value, dtype) for name, value in trainer.numbers().items()}
        fixed = self.place_batch((numbers, self._stored(state)))
        everywhere = devices.replicated(mesh)
        program = self._program = trainer.program and (trainer.program, mesh)
        self.carry_shapes = jax.eval_shape(self._begin, state, self._begin_key)
        self._shardings = (
            devices.by_largest_axis(mesh, state)
            if train.shard_parameters
            else jax.tree.map(lambda _: everywhere, state),
            devices.by_rows(mesh, self.carry_shapes),
        )
        self._gather = jax.jit(lambda tree: tree, out_shardings=everywhere)
        compiled = partial(
            shared_jit,
            program=program,
            out_shardings=(*self._shardings, everywhere),
            donate_argnames=("state", "carry"),
            compiler_options=dict(trainer.compiler_options),
        )
        self.update = partial(compiled(self._update), update_key, fixed)
        """Takes `state, carry, batch, step, count`, and consumes the first two."""
        self._in_one_call = partial(compiled(self._updates), update_key, fixed)

    def advance(
        self, state: State, carry: Tree, batch: Tree, steps: range, count: int
    ) -> tuple[State, Tree, Stacked]:
        """Makes up to `updates_per_call` updates, and consumes `state` and `carry`."""
        done: tuple[State, Tree, Stacked] = (
            self._in_one_call(state, carry, steps.start, count, len(steps))
            if self._trainer.updates_per_call > 1
            else self.update(state, carry, batch, steps.start, count)
        )
        return done

    def _stored(self, state: State) -> Tree:
        return self._trainer.stored(state, self.rows)

    def _begin(self, state: State, words: jax.Array) -> Tree:
        carry = self._trainer.begin(state, jax.random.wrap_key_data(words))
        # A resumed stage must run the same program, and stored arrays are never weakly typed.
        return jax.tree.map(_strongly_typed, carry)

    def _update(
        self,
        words: jax.Array,
        fixed: Tree,
        state: State,
        carry: Tree,
        batch: Tree,
        step: jax.Array,
        count: jax.Array,
    ) -> tuple[State, Tree, Stacked]:
        key = jax.random.fold_in(jax.random.wrap_key_data(words), step)
        count = jnp.asarray(count, jnp.int32)  # A Python integer arrives weakly typed.
        # Before the update too, or the first under a new rule would not follow it.
        state = self._transformed(state, count)
        with summing_over(self.mesh, self._precision):
            given = Step(key, count, *fixed)
            state, carry, metrics = self._trainer.update(state, carry, batch, given)
        state = self._transformed(state, count + 1)
        values = jnp.stack([jnp.float32(value) for value in metrics.values()])
        return state, carry, Stacked(values, tuple(metrics))

    def _updates(
        self,
        words: jax.Array,
        fixed: Tree,
        state: State,
        carry: Tree,
        step: jax.Array,
        count: jax.Array,
        many: jax.Array,
    ) -> tuple[State, Tree, Stacked]:
        """One program serves any number, so the bits do not depend on where a call ends."""

        @jax.jit  # It is then traced once, for its shapes and for the loop.
        def one(index: jax.Array, state: State, carry: Tree) -> tuple[State, Tree, Stacked]:
            return self._update(words, fixed, state, carry, None, step + index, count + index)

        def recorded(index: jax.Array, so_far: Tree) -> Tree:
            state, carry, metrics = one(index, *so_far[:2])
            return state, carry, so_far[2].at[index].set(metrics.values)

        first = jnp.int32(0)
        names = one.eval_shape(first, state, carry)[2].names
        rows = jnp.zeros((self._trainer.updates_per_call, len(names)), jnp.float32)
        state, carry, rows = jax.lax.fori_loop(first, many, recorded, (state, carry, rows))
        return state, carry, Stacked(rows, names)

    def _transformed(self, state: State, count: jax.Array) -> State:
        return state._replace(params=transform_parameters(self._rules, state.params, count))

    def place(self, state: State, carry: Tree | None) -> tuple[State, Tree]:
        """Spreads host arrays over the devices. Without a carry, the trainer begins one."""
        state = jax.tree.map(_spread, state, self._shardings[0])
        if carry is not None:
            return state, jax.tree.map(_spread, carry, self._shardings[1])
        begin = shared_jit(self._begin, self._program, out_shardings=self._shardings[1])
        return state, begin(state, self._begin_key)

    def place_batch(self, batch: Tree) -> Tree:
        """This host's rows, as its part of the whole batch."""
        batch = jax.tree.map(np.asarray, batch)
        shardings = devices.by_rows(self.mesh, batch)
        if jax.process_count() == 1:  # One call for all leaves is quicker.
            return jax.device_put(batch, shardings)
        return jax.tree.map(jax.make_array_from_process_local_data, shardings, batch)

    def on_one_device(self, state: State) -> State:
        """With `params` and `extra` on this host's first device, until the next update consumes it.

        Nothing is copied unless they are in shards. With many hosts, all must then ask together.
        """
        if self.mesh.size == 1:
            return state
        wanted = state.params, state.extra
        if not all(leaf.is_fully_replicated for leaf in jax.tree.leaves(wanted)):
            wanted = self._gather(wanted)
        params, extra = jax.tree.map(lambda leaf: leaf.addressable_data(0), wanted)
        return state._replace(params=params, extra=extra)

    def to_host(self, tree: Tree) -> Tree:
        """A whole copy. With many hosts, all must ask together."""
        if jax.process_count() > 1:
            tree = jax.tree.map(lambda leaf: leaf.addressable_data(0), self._gather(tree))
        return jax.tree.map(_copy_out, tree)


def _strongly_typed(leaf: jax.Array) -> jax.Array:
    return leaf if is_key(leaf) else jnp.asarray(leaf, jnp.result_type(leaf))


def _spread(leaf: jax.Array, sharding: jax.sharding.Sharding) -> jax.Array:
    if is_key(leaf):
        return jax.random.wrap_key_data(_spread(jax.random.key_data(leaf), sharding))
    array = np.asarray(leaf)
    return jax.make_array_from_callback(array.shape, sharding, lambda index: np.array(array[index]))


def _copy_out(leaf: jax.Array) -> object:
    # A copy, because the next update reuses the device's memory.
    if is_key(leaf):
        return jax.random.wrap_key_data(jnp.asarray(np.array(jax.random.key_data(leaf))))
    return np.array(leaf)
