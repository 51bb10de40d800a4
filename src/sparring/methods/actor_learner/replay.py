"""Training from a bounded replay that outlives the generation, and from the line's data.

The replay has three parts, each with a row for each environment. The data, and the steps of earlier
generations, are read once and never change. This generation's steps fill a ring in the carry, so
that snapshots and the log's next segment hold only what is new.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from sparring.acting.actor import Gathered
from sparring.acting.masks import WithoutMask
from sparring.acting.rollouts import Actors, episode_metrics, swap_leading
from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.envs.spaces import Discrete, choices, limits
from sparring.experience.base import Experience
from sparring.experience.log import EpisodeLog, Segment, Transitions
from sparring.experience.logged import LoggedSteps
from sparring.learner.metrics import is_loss
from sparring.learner.optimiser import with_schedules_at
from sparring.learner.programs import SMALL_KERNELS, shared_jit
from sparring.learner.state import State, Tree
from sparring.learner.trainer import Metrics, Numbers, Step
from sparring.methods.actor_learner.changes import last_change
from sparring.methods.actor_learner.learner import Learner
from sparring.methods.actor_learner.logs import (
    FEWEST_READ,
    Read,
    data_updates,
    most_read,
    weighted_places,
)
from sparring.methods.actor_learner.ring import Replayed, Ring, draw, joined
from sparring.methods.actor_learner.settings import MOST_SEGMENTS, Replay, Rollouts
from sparring.methods.actor_learner.trainer import LearnerTrainer
from sparring.reporting import events

_APPRAISED = 2048
"""The steps that a critic is asked about at once."""


class Stored(NamedTuple):
    """What does not change in a generation."""

    earlier: Ring
    """The line's own steps."""
    data: Ring | None
    """If all of it is single decisions, it may lack `next_observation`."""
    data_updates: Any  # [], batches in a round that learns from the data alone
    places: Any = None  # [B, L], of the data's steps, each as often as it should be drawn
    data_pace: Any = np.float32(1)  # [], as `Learner.data_pace` gives it


class ReplayTrainer(LearnerTrainer):
    """The carry is the `Actors`, whose `replay` is the ring of this generation's steps."""

    compiler_options = SMALL_KERNELS
    ways_to_shrink = ("lower replay.batch_size or replay.megabytes",)

    def __init__(
        self, learner: Learner, experience: Experience, seed: Seed, replaces_illegal: bool
    ) -> None:
        self._replay: Replay = learner.recipe.replay
        super().__init__(learner, Rollouts(self._replay.steps), seed, replaces_illegal)
        self._experience, self.logs_episodes = experience, learner.recipe.acts
        if not self.logs_episodes:
            self.on_host, self.steps_per_row = False, 0
        one = jax.tree.leaves(self._empty(1, 1, np))
        fitting = self._replay.megabytes * 2**20 // sum(leaf.nbytes for leaf in one)
        self._length = -(-min(self._replay.capacity, max(fitting, 1)) // self._train.batch_size)
        self._capacity = self._length * self._train.batch_size
        self._round = self._train.batch_size * self.steps_per_row
        self._data_size, self._simulates = 0, learner.recipe.env.simulates
        self.turns = self._replay.updates
        if not self.logs_episodes and self._replay.data_updates:
            self.turns = math.ceil(self._replay.data_updates / self._train.steps)
        self._in_production = bool(learner.recipe.production)

    def stored(self, state: State, rows: range) -> Stored:
        earlier, (data, new) = self._earlier(rows), self._data(state)
        if data is None:
            if not (self.logs_episodes or self.replay_size >= self._warmup(None)):
                raise InputError("There are no steps to learn from. Check data.sources.")
            return Stored(earlier, None, np.int32(0))
        self._data_size = size = len(data.reward)
        self.replay_size += size
        pace = self._learner.data_pace(state)
        batch_size = self._batch_size(new is not None)
        wanted = data_updates(data, size if new is None else new, batch_size, pace)
        count, rounds = self._train.batch_size, self._train.steps
        if self.logs_episodes:
            rounds = min(max((self._warmup(data) - 1) // self._round, 1), rounds)
        updates = np.int32(math.ceil((self._replay.data_updates or wanted) / rounds))
        # A row is one stretch of the data. Its length is rounded up, to spare compilations.
        each, least = -(-size // count), 1 if new is None else -(-FEWEST_READ // count)
        length, weighted = min(1 << (max(each, least) - 1).bit_length(), self._length), None
        if new is not None:
            weighted = weighted_places(data, new, count * length, self._seed.child("logs").numpy())
            weighted = weighted.astype(np.int32).reshape(count, length)[rows.start : rows.stop]
            if data.terminated.all() and not self._simulates:
                data = data._replace(next_observation=None)
        places = (np.array(rows)[:, None] * each + np.arange(length)) % size
        ring = Ring(jax.tree.map(lambda x: x[places], data), np.full(len(rows), each, np.int32))
        return Stored(earlier, ring, updates, weighted, np.float32(pace))

    def most_stored(self, state: State, rows: range) -> Stored:
        def ring(length: int) -> Ring:
            steps = jax.eval_shape(lambda: self._empty(len(rows), length, jnp))
            return Ring(steps, np.zeros(len(rows), np.int32))

        data = ring(self._length) if self._learner.recipe.ingests else None
        return Stored(ring(self._length if self._simulates else 1), data, np.int32(0))

    def begin(self, state: State, key: jax.Array) -> Actors:
        count = self._train.batch_size
        length = min(self._length, max(self._train.steps * self.steps_per_row, 1))
        ring = Ring(self._empty(count, length, jnp), jnp.zeros(count, jnp.int32))
        if not self.logs_episodes:
            return Actors(None, None, None, None, None, None, replay=ring)
        return super().begin(state, key)._replace(replay=ring)

    def update(
        self, state: State, carry: Actors, batch: Gathered | None, step: Step
    ) -> tuple[State, Actors, Metrics]:
        if not self.logs_episodes:
            state, metrics = self._replayed(state, carry.replay, step)
            return state, carry, metrics
        state, carry, batch, step = self._observed(state, carry, batch, step)
        rows = batch.rollout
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
        state, metrics = self._replayed(state, ring, step)
        return state, carry._replace(replay=ring), metrics | episode_metrics(rows)

    def segment(self, carry: Actors) -> Segment | None:
        if not self.logs_episodes:
            return None
        ring: Ring = carry.replay
        # The oldest come first, so that a reader takes the newest from the end.
        places, rows = np.nonzero(np.arange(ring.length)[::-1, None] < ring.held)
        self.replay_size = min(self.replay_size + len(rows), self._capacity + self._data_size)
        new = Segment(ring.at(rows, ring.length - 1 - places), rows)
        return EpisodeLog(self._experience).continued(new, self._capacity, MOST_SEGMENTS)

    def _replayed(self, state: State, ring: Ring, step: Step) -> tuple[State, Metrics]:
        """Learns from one round's batches."""
        stored: Stored = step.stored
        own = (ring.held + stored.earlier.held).clip(max=self._length).sum()
        online = (own >= self._warmup(stored.data)) & self.logs_episodes
        count = jnp.where(online, self._replay.updates, stored.data_updates)
        if stored.data is not None:
            step = step._replace(numbers={**step.numbers, "data_pace": stored.data_pace})

        @jax.jit  # It is traced once, for its shapes and for the loop.
        def learn(state: State, index: jax.Array) -> tuple[State, Metrics]:
            keys = jax.vmap(jax.random.fold_in, (None, 0))(step.key, 2 * index + jnp.arange(2))
            if stored.data is not None:  # Schedules count rounds, whatever their length.
                each = self._replay.updates
                now = step.count * each + index * each // count
                state = state._replace(opt_state=with_schedules_at(state.opt_state, now))
            batch = self._drawn(ring, stored, own, keys[0])
            return self._learner.update(state, batch, step._replace(key=keys[1]))

        def add(index: jax.Array, before: tuple[State, Metrics]) -> tuple[State, Metrics]:
            state, metrics = learn(before[0], index)
            return state, {name: before[1][name] + value for name, value in metrics.items()}

        zeros = dict.fromkeys(jax.eval_shape(learn, state, count)[1], jnp.zeros(()))
        state, sums = jax.lax.fori_loop(jnp.zeros_like(count), count, add, (state, zeros))
        # A round without batches has nothing to report, but a loss must be finite.
        means = {k: v / (count.clip(1) if is_loss(k) else count) for k, v in sums.items()}
        size = own if stored.data is None else own + stored.data.held.sum()
        return state, means | {"replay_size": size}

    def _drawn(self, ring: Ring, stored: Stored, own: jax.Array, key: jax.Array) -> Replayed:
        """After the warm-up, data fills up to half of a batch, and ever less of it is `cloned`."""
        horizon, warmup = self._replay.horizon, self._warmup(stored.data)
        words = jax.random.bits(key, (3, self._batch_size(stored.places is not None)), jnp.uint32)
        drawn = draw([ring, stored.earlier], words, horizon)
        if stored.data is None:
            return joined(*drawn)
        size, lot = stored.data.held.sum(), (words[2] >> 8) / 2**24
        share = jnp.where(own < warmup, 1, jnp.minimum(size / (size + own), 0.5))
        if (places := stored.places) is not None:
            place = places[words[0] % len(places), words[1] % places.shape[1]]
            row, column = jnp.divmod(place, each := stored.data.count[0])
            words = jnp.stack([row, each - 1 - column]).astype(jnp.uint32)
        logged, newer = draw([stored.data], words, horizon)
        logged = _whole(logged)
        if choices(self._learner.env.actions) or (places is not None and self._in_production):
            # Joined steps would value an action by what the controller did next, for good. After
            # a change, that is what a champion of the old world did.
            newer = jnp.zeros_like(newer)
        if places is not None and not self._simulates:
            every = jnp.ones(len(newer), bool)
            single = every if stored.data.transitions.next_observation is None else None
            return joined(logged, newer)._replace(cloned=every, single=single)
        drawn = jax.vmap(optax.tree.where)(lot < share, (logged, newer), drawn)
        return joined(*drawn)._replace(cloned=lot < share * warmup / own.clip(warmup))

    def _batch_size(self, follows: bool) -> int:
        """A night's rows are few, and small batches learn less of their noise."""
        size, parts = self._replay.batch_size, self._train.accumulate
        return -(-size // (4 * parts)) * parts if follows and not self._simulates else size

    def _warmup(self, data: Tree) -> int:
        """In steps of the line's own. With data, it lasts for at least one round."""
        least = 1 if data is None else self._round + 1
        return min(max(self._replay.warmup, least), self._capacity)

    def _earlier(self, rows: range) -> Ring:
        count = self._train.batch_size
        read = EpisodeLog(self._experience).newest(
            self._capacity, jax.tree.map(lambda x: x[0], self._empty(1, 0, np)), count
        )
        each = len(read.reward) // count
        self.replay_size = each * count

        def fill(ring: np.ndarray, values: np.ndarray) -> np.ndarray:
            newest = values.reshape(each, count, *values.shape[1:])
            ring[:, :each] = swap_leading(newest)[rows.start : rows.stop]
            return ring

        empty = self._empty(len(rows), self._length if self._simulates else max(each, 1), np)
        return Ring(jax.tree.map(fill, empty, read), np.full(len(rows), each, np.int32))

    def _data(self, state: State) -> tuple[Transitions | None, int | None]:
        """The newest steps of the logs, and how many are new if the line follows a changing world.

        It does once it is in production, or learns only from logs to which rows have been added.
        """
        recipe, logs = self._learner.recipe, LoggedSteps(self._experience)
        before = Read(**self._experience.parent_summary.get("logs", {}))
        new, most = logs.rows_after(before.arrival), self._capacity
        if before.rows:
            follows = bool(recipe.production) or (new > 0 and not recipe.acts)
        else:
            follows = bool(recipe.production) and not recipe.data.sources
        if follows and recipe.production:
            most = min(most, most_read(new))
        if (steps := logs.newest(most, present := before.rows + new)) is None:
            return None, None
        found = Transitions(*steps)._replace(log_prob=np.log(steps.probability))
        if isinstance(env := self._learner.env, WithoutMask):
            found = found._replace(
                observation=env.hide(found.observation),
                next_observation=env.hide(found.next_observation),
            )
        if follows and before.rows and (change := self._last_change(state, found, new)):
            found = jax.tree.map(lambda x: x[change:], found)
            new = present = len(found.reward)  # What the network knew is of little use.
            text = f"The world has changed, so training keeps only the newest {new:,} steps."
            events.emit("note", message=text)
        self.details = {"logs": Read(logs.arrival, present)._asdict()}
        return found, new if follows else None

    def _last_change(self, state: State, steps: Transitions, new: int) -> int:
        """The place of the first step that is of the present world, as the parent sees it."""
        learner, size = self._learner, len(steps.reward)

        def appraise(params: Tree, numbers: Numbers, part: Transitions) -> Tree:
            runs = _whole(jax.tree.map(lambda x: x[:, None], part))
            return learner.appraise(params, joined(runs, jnp.zeros(_APPRAISED, int)), numbers)

        compiled, found = shared_jit(appraise, self.program), []
        given = jax.device_put((state.params, self.numbers()))
        read = steps._replace(next_observation=None) if steps.terminated.all() else steps
        for start in range(0, size, _APPRAISED):
            take = partial(np.take, indices=start + np.arange(_APPRAISED), axis=0, mode="clip")
            if (part := compiled(*given, jax.tree.map(take, read))) is None:
                return 0
            found.append(np.asarray(part))
        outcome, expected = np.concatenate(found, axis=1)[:, :size]
        return last_change(steps, outcome, expected, new)

    def _empty(self, count: int, length: int, xp: Any) -> Transitions:
        """Zeros [count, length, ...], made by NumPy or by JAX."""
        env = self._learner.env

        def zeros(dtype: Any, *shape: int) -> Any:
            return xp.zeros((count, length, *shape), jax.dtypes.canonicalize_dtype(dtype))

        def seen() -> Tree:
            return jax.tree.map(lambda leaf: zeros(leaf.dtype, *leaf.shape), env.observation)

        if (bounds := limits(env.actions)) is not None:
            action = zeros(float, bounds.shape[1])
        elif isinstance(env.actions, Discrete):
            action = zeros("int32")
        else:
            action = zeros("int32", len(choices(env.actions)))
        log_prob, reward, terminated, truncated = map(zeros, (float, float, bool, bool))
        return Transitions(seen(), action, log_prob, reward, terminated, truncated, seen())


def _whole(runs: Transitions) -> Transitions:
    """Single decisions end by a constant, so the compiler leaves out the value of what follows."""
    if runs.next_observation is not None:
        return runs
    return runs._replace(
        next_observation=runs.observation, terminated=jnp.ones_like(runs.terminated)
    )
