"""The radial maze: in each pair of arms, find the baited one and remember it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from sparring.envs.base import Observation, Question
from sparring.envs.cognitive.stimuli import Stimuli
from sparring.envs.cognitive.task import TYPES, MemoryTask, observed, payment
from sparring.envs.compiled import Outcome
from sparring.envs.spaces import Discrete


class RadialState(NamedTuple):
    baits: jax.Array  # [pairs], the baited side
    pair: jax.Array
    drawing: jax.Array
    time: jax.Array  # even: choose a side; odd: see the outcome
    correct: jax.Array


class RadialMaze(MemoryTask):
    actions = Discrete(2, ("left", "right"))
    description = (
        "`input` is the stimulus of a pair of arms and four zeros. After the choice they become "
        f"the outcome (rewarded, unrewarded) and the side taken, each one-hot. {TYPES}"
    )

    def __init__(self, stimuli: Stimuli, pairs: int, trials: int, order: str, bait: str) -> None:
        super().__init__(stimuli.draw(pairs))
        self.pairs, self.trials, self.order, self.bait = pairs, trials, order, bait

    def reset(self, key: jax.Array) -> tuple[RadialState, Observation]:
        bait_key, trial_key = jax.random.split(key)
        baits = jax.random.bernoulli(bait_key, shape=(self.pairs,)).astype(jnp.int32)
        zero = jnp.int32(0)
        state = RadialState(baits, *self._trial(zero, trial_key), time=zero, correct=zero)
        return state, observed([self.show(state.pair, state.drawing), jnp.zeros(4)], True, False)

    def step(
        self, state: RadialState, action: jax.Array, key: jax.Array
    ) -> tuple[RadialState, Outcome]:
        time = state.time + 1
        asked, target, _ = self.question(state)
        correct = asked & (action == target)
        moves = {"stay": False, "switch-on-visit": asked, "switch-on-reward": correct}
        baits = state.baits ^ (moves[self.bait] & (jnp.arange(self.pairs) == state.pair))
        following = jnp.stack(self._trial(time // 2, key))
        pair, drawing = jnp.where(asked, jnp.stack([state.pair, state.drawing]), following)
        state = RadialState(baits, pair, drawing, time, state.correct + correct)
        outcome = asked & jnp.stack([correct, ~correct, action == 0, action == 1])
        ended = time == 2 * self.trials
        return state, Outcome(
            observation=observed([self.show(pair, drawing), outcome], ~asked, ended),
            reward=payment(asked, correct, self.trials),
            terminated=ended,
            success=state.correct / self.trials,
        )

    def question(self, state: RadialState) -> Question:
        return Question(state.time % 2 == 0, state.baits[state.pair], state.pair)

    def text(self, state: RadialState) -> str:
        if state.time % 2:
            return f"store: the outcome in pair {state.pair}"
        side = self.actions.names[state.baits[state.pair]]
        return f"recall: pair {state.pair}, baited on the {side}"

    def _trial(self, number: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        pair_key, drawing_key = jax.random.split(key)
        pairs, cyclic = self.pairs, self.order == "cyclic"
        pair = number % pairs if cyclic else jax.random.randint(pair_key, (), 0, pairs)
        return pair, self.any_drawing(drawing_key)
