"""Pair association: see N pairs once, then name the partner of one member."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from sparring.envs.base import Observation, Question
from sparring.envs.cognitive.stimuli import Stimuli
from sparring.envs.cognitive.task import TYPES, MemoryTask, observed, payment
from sparring.envs.compiled import Outcome
from sparring.envs.spaces import Discrete


class PairsState(NamedTuple):
    firsts: jax.Array  # [N], in the order of showing
    partners: jax.Array  # [N]
    asked: jax.Array  # the place in that order of the pair that is asked for
    time: jax.Array
    correct: jax.Array


class PairAssociation(MemoryTask):
    description = (
        "`input` is two stimuli, one from each of two sets. After all pairs, a first member comes "
        f"with zeros for its partner, which the action names. {TYPES}"
    )

    def __init__(self, stimuli: Stimuli, pairs: int, hops: int) -> None:
        super().__init__(stimuli.draw(2 * pairs))
        self.pairs, self.hops, self.actions = pairs, hops, Discrete(pairs)

    def reset(self, key: jax.Array) -> tuple[PairsState, Observation]:
        order_key, ask_key, show_key = jax.random.split(key, 3)
        firsts, partners = jnp.argsort(jax.random.uniform(order_key, (2, self.pairs)))
        asked = jax.random.randint(ask_key, (), 0, self.pairs)
        state = PairsState(firsts, partners, asked, jnp.int32(0), jnp.int32(0))
        return state, self._observe(state, show_key)

    def step(
        self, state: PairsState, action: jax.Array, key: jax.Array
    ) -> tuple[PairsState, Outcome]:
        asked, target, _ = self.question(state)
        correct = asked & (action == target)
        state = state._replace(time=state.time + 1, correct=state.correct + correct)
        return state, Outcome(
            observation=self._observe(state, key),
            reward=payment(asked, correct, self.hops),
            terminated=state.time == self.pairs + self.hops,
            success=state.correct / self.hops,
        )

    def question(self, state: PairsState) -> Question:
        asked = state.asked
        return Question(state.time >= self.pairs, state.partners[asked], state.firsts[asked])

    def text(self, state: PairsState) -> str:
        if state.time >= self.pairs:
            return f"recall: {state.firsts[state.asked]} goes with ?"
        return f"store: {state.firsts[state.time]} goes with {state.partners[state.time]}"

    def _observe(self, state: PairsState, key: jax.Array) -> Observation:
        recall = state.time >= self.pairs
        place = jnp.where(recall, state.asked, state.time)
        drawings = self.any_drawing(key, (2,))
        first = self.show(state.firsts[place], drawings[0])
        partner = jnp.where(recall, 0, self.show(self.pairs + state.partners[place], drawings[1]))
        return observed([first, partner], recall, state.time == self.pairs + self.hops)
