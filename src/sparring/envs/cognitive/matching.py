"""Delayed match-to-sample: is the probe the stimulus that came before the noise?"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from sparring.envs.base import Observation, Question
from sparring.envs.cognitive.stimuli import Stimuli
from sparring.envs.cognitive.task import TYPES, MemoryTask, observed, payment
from sparring.envs.compiled import Outcome
from sparring.envs.spaces import Discrete


class MatchState(NamedTuple):
    sample: jax.Array
    probe: jax.Array
    probe_drawing: jax.Array
    rule: jax.Array  # 0 if a match asks for action 1
    left: jax.Array  # steps until the probe
    fresh: jax.Array  # whether the sample is being shown


class MatchToSample(MemoryTask):
    actions = Discrete(2)
    description = (
        "`input` is a stimulus and two rule inputs: first the sample, then noise, then the probe. "
        f"After the rule (1, 0) a match asks for action 1, and after (0, 1) for action 0. {TYPES}"
    )

    def __init__(
        self, stimuli: Stimuli, samples: int, delays: tuple[int, int], first_rule: float
    ) -> None:
        super().__init__(stimuli.draw(samples, held_out=2))
        self._first_rule, (self._shortest, self._longest) = first_rule, delays

    def reset(self, key: jax.Array) -> tuple[MatchState, Observation]:
        samples, drawings, _ = self.stimuli.shape
        number_key, rule_key = jax.random.split(key)
        sample, shift, matches, drawing, other_drawing, delay = jax.random.randint(
            number_key,
            (6,),
            jnp.array([0, 1, 0, 0, 1, self._shortest]),
            jnp.array([samples, samples, 2, drawings, drawings, self._longest + 1]),
        )
        state = MatchState(
            sample=sample,
            probe=jnp.where(matches, sample, (sample + shift) % samples),
            # Another drawing, where there is one, or comparing two vectors would be enough.
            probe_drawing=drawing + other_drawing,
            rule=(jax.random.uniform(rule_key) >= self._first_rule).astype(jnp.int32),
            left=delay + 1,
            fresh=jnp.bool(True),
        )
        shown = [self.show(sample, drawing), jax.nn.one_hot(state.rule, 2)]
        return state, observed(shown, recall=False, ended=False)

    def step(
        self, state: MatchState, action: jax.Array, key: jax.Array
    ) -> tuple[MatchState, Outcome]:
        asked, target, _ = self.question(state)
        state = state._replace(left=state.left - 1, fresh=jnp.bool(False))
        probe = self.show(state.probe, state.probe_drawing)
        shown = jnp.where(state.left == 0, probe, jax.random.normal(key, probe.shape))
        return state, Outcome(
            observation=observed([shown, jnp.zeros(2)], state.left == 0, asked),
            reward=payment(asked, action == target, 1),
            terminated=asked,
            success=action == target,
        )

    def question(self, state: MatchState) -> Question:
        return Question(state.left == 0, (state.probe == state.sample) ^ state.rule, state.rule)

    def text(self, state: MatchState) -> str:
        if state.fresh:
            return f"store: sample {state.sample}; a match asks for action {1 - state.rule}"
        return "store: noise" if state.left else f"recall: probe {state.probe}"
