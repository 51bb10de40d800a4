"""Training from a bounded replay that outlives the generation.

The replay has two parts, each with a row for each environment. The steps of earlier generations
are read once from the episode log, and never change. This generation's steps fill a ring in the
carry, so that snapshots and the log's next segment hold only what is new.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from sparring.acting.actor import Gathered
from sparring.acting.rollouts import Actors, swap_leading
from sparring.common.seeds import Seed
from sparring.experience.log import EpisodeLog, Segment, Transitions
from sparring.learner.state import State, Tree
from sparring.learner.trainer import Metrics, Step
from sparring.methods.actor_learner.learner import Learner
from sparring.methods.actor_learner.settings import Replay, Rollouts
from sparring.methods.actor_learner.trainer import LearnerTrainer, going_on


class Ring(NamedTuple):
    """Each row's n-th transition lies at n modulo L, until a later one takes its place."""

    transitions: Transitions  # [B, L, ...]
    count: Any  # [B], how many were ever added

    @property
    def length(self) -> int:
        """L, the most transitions that a row holds."""
        return int(self.transitions.reward.shape[1])

    @property
    def held(self) -> Any:
        """[B], how many transitions each row still has."""
        return self.count.clip(max=self.length)

    def at(self, rows: Any, ages: Any) -> Transitions:
        """The transitions of these rows that are so many steps older than their newest."""
        places = (self.count[rows] - 1 - ages) % self.length
        found: Transitions = jax.tree.map(lambda leaf: leaf[rows, places], self.transitions)
        return found

    def add(self, new: Transitions, real: jax.Array) -> "Ring":
        """Adds those of `new` [B, T, ...] for which `real` [B, T] is set."""
        numbers, count = self.count[:, None] + real.cumsum(1) - 1, self.count + real.sum(1)
        stays = real & (numbers >= count[:, None] - self.length)
        where = (
            jnp.arange(len(count))[:, None],
            jnp.where(stays, numbers % self.length, self.length),
        )

        def put(ring: jax.Array, values: jax.Array) -> jax.Array:
            return ring.at[where].set(values.astype(ring.dtype), mode="drop")

        return Ring(jax.tree.map(put, self.transitions, new), count)


def sample(new: Ring, old: Ring, key: jax.Array, size: int) -> Transitions:
    """Draws from each row's newest `old.length` transitions, of which `new` has the later ones."""
    row_key, age_key = jax.random.split(key)
    rows = jax.random.randint(row_key, (size,), 0, len(new.count))
    fresh = new.held[rows]
    ages = jax.random.randint(age_key, (size,), 0, (fresh + old.held[rows]).clip(max=old.length))
    drawn: Transitions = jax.vmap(optax.tree.where)(
        ages < fresh, new.at(rows, ages), old.at(rows, ages - fresh)
    )
    return drawn


class ReplayTrainer(LearnerTrainer):
    """The carry is the `Actors`, whose `replay` is the ring of this generation's steps."""

    logs_episodes = True

    def __init__(
        self, learner: Learner, replay: Replay, log: EpisodeLog, seed: Seed, replaces_illegal: bool
    ) -> None:
        super().__init__(learner, Rollouts(replay.steps), seed, replaces_illegal)
        self._replay, self._log = replay, log
        self._length = -(-replay.capacity // self._train.batch_size)

    def stored(self, state: State, rows: range) -> Ring:
        count = self._train.batch_size
        empty = self._empty(state, len(rows), self._length, np)
        read = self._log.newest(count * self._length, jax.tree.map(lambda x: x[0, :0], empty))
        each = len(read.reward) // count
        self.replay_size = each * count

        def fill(ring: np.ndarray, values: np.ndarray) -> np.ndarray:
            newest = values[len(values) - each * count :].reshape(each, count, *values.shape[1:])
            ring[:, :each] = swap_leading(newest)[rows.start : rows.stop]
            return ring

        return Ring(jax.tree.map(fill, empty, read), np.full(len(rows), each, np.int32))

    def begin(self, state: State, key: jax.Array) -> Actors:
        count = self._train.batch_size
        length = min(self._length, self._train.steps * self._replay.steps)
        ring = Ring(self._empty(state, count, length, jnp), jnp.zeros(count, jnp.int32))
        return super().begin(state, key)._replace(replay=ring)

    def segment(self, carry: Actors) -> Segment:
        ring: Ring = carry.replay
        # The oldest come first, so that a reader takes the newest from the end.
        places, rows = np.nonzero(np.arange(ring.length)[::-1, None] < ring.held)
        capacity = self._length * len(ring.count)
        self.replay_size = min(self.replay_size + len(rows), capacity)
        return Segment(ring.at(rows, ring.length - 1 - places), rows)

    def _learn(
        self, state: State, carry: Actors, batch: Gathered, step: Step
    ) -> tuple[State, Actors, Metrics]:
        replay, rows = self._replay, batch.rollout
        new = Transitions(
            observation=rows.observation,
            action=rows.action,
            log_prob=rows.extras.log_prob,
            reward=rows.reward,
            terminated=rows.terminated,
            truncated=rows.truncated,
            next_observation=rows.final_observation,
        )
        ring = carry.replay.add(new, jnp.ones_like(rows.first) if rows.idle is None else ~rows.idle)

        def learn(state: State, key: jax.Array) -> tuple[State, Metrics]:
            draw_key, learn_key = jax.random.split(key)
            drawn = sample(ring, step.stored, draw_key, replay.batch_size)
            return self._learner.update(state, drawn, step._replace(key=learn_key))

        after, metrics = jax.lax.scan(learn, state, jax.random.split(step.key, replay.updates))
        size = (ring.held + step.stored.held).clip(max=self._length).sum()
        state = optax.tree.where(size >= replay.warmup, after, state)
        means = {name: values.mean() for name, values in metrics.items()}
        return state, carry._replace(replay=ring), means | {"replay_size": size}

    def _empty(self, state: State, count: int, length: int, xp: Any) -> Transitions:
        """Zeros [count, length, ...], made by NumPy or by JAX."""

        def one(params: Tree) -> Transitions:
            shapes = self._learner.env.observation
            seen = jax.tree.map(lambda leaf: jnp.zeros((1, *leaf.shape), leaf.dtype), shapes)
            flag, number = going_on(seen), jnp.zeros(1)
            action = self._learner.policy(params, (), seen, flag)[1].mode()
            return Transitions(seen, action, number, number, flag, flag, seen)

        zeros: Transitions = jax.tree.map(
            lambda leaf: xp.zeros((count, length, *leaf.shape[1:]), leaf.dtype),
            jax.eval_shape(one, state.params),
        )
        return zeros
