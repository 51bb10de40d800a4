"""Transitions in rings on the devices, and the batches that are drawn from them."""

from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from sparring.envs.base import Observation
from sparring.experience.log import Transitions


class Replayed(NamedTuple):
    """N transitions, each of up to H = `replay.horizon` consecutive steps of one episode."""

    observation: Observation
    """What the agent saw before the first step, [N, ...]."""
    action: Any
    """The action of the first step, [N, ...]."""
    log_prob: Any
    """The log-probability of that action, [N]. It is NaN for data without probabilities."""
    reward: Any
    """The reward of the first step, [N]."""
    terminated: Any
    """Whether the episode truly ended with the last step, [N]."""
    truncated: Any
    """Whether the episode was cut off after the last step, [N]."""
    next_observation: Observation
    """What the agent saw after the last step, [N, ...]."""
    later_rewards: Any
    """The rewards of the further steps, [N, H − 1], with 0 beyond the last step."""
    steps: Any
    """How many steps each transition joins, [N], from 1 to H."""
    cloned: Any = None
    """Flags [N] for the rows of data that the policy should keep close to, or None without data."""
    single: Any = None
    """True for all [N] if the line's logs are all single decisions, and otherwise None."""

    def returns(self, later: jax.Array, discount: Any) -> jax.Array:
        """[N], the discounted rewards, and then `later`, the value of `next_observation`.

        A time limit is no true end, so only `terminated` leaves that value out.
        """
        powers = discount ** jnp.arange(1.0, 1 + self.later_rewards.shape[1])
        following = jnp.where(self.terminated, 0, discount ** (1.0 * self.steps) * later)
        total: jax.Array = self.reward + (powers * self.later_rewards).sum(1) + following
        return total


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


def draw(rings: list[Ring], words: jax.Array, horizon: int) -> tuple[Transitions, jax.Array]:
    """N evenly drawn steps, each with those that were added next: [N, horizon, ...].

    `words` [2, N] are random. Each ring's steps are newer than the next one's, and the last ring's
    length bounds them all. The second result [N] says how many steps are newer than the drawn one.
    """
    rows = (words[0] % len(rings[0].count)).astype(jnp.int32)
    held = sum(ring.held for ring in rings)[rows].clip(1, rings[-1].length)  # type: ignore[index]
    newer = (words[1] % held.astype(jnp.uint32)).astype(jnp.int32)
    rows, ages = rows[:, None], newer[:, None] - jnp.arange(horizon)
    found = rings[0].at(rows, ages)
    for later, ring in pairwise(rings):
        ages -= later.held[rows]
        found = jax.vmap(jax.vmap(optax.tree.where))(ages < 0, found, ring.at(rows, ages))
    return found, newer


def joined(runs: Transitions, newer: jax.Array) -> Replayed:
    """Joins each run of `draw` for as long as one step begins where the one before it ended.

    The observations are compared since a new generation, or a gap in the data, breaks an episode
    off without a flag.
    """
    count, horizon = runs.reward.shape
    goes_on = ~(runs.terminated | runs.truncated)[:, :-1] & (
        jnp.arange(1, horizon) <= newer[:, None]
    )
    for before, after in zip(
        *map(jax.tree.leaves, (runs.next_observation, runs.observation)), strict=True
    ):
        goes_on &= (before[:, :-1] == after[:, 1:]).all(tuple(range(2, before.ndim)))
    goes_on = (~goes_on).cumsum(1) == 0
    last = goes_on.sum(1)
    start = jax.tree.map(lambda leaf: leaf[:, 0], runs[:4])
    end = jax.tree.map(lambda leaf: leaf[jnp.arange(count), last], runs[4:])
    return Replayed(*start, *end, jnp.where(goes_on, runs.reward[:, 1:], 0), last + 1)  # type: ignore[call-arg]
