"""Whole episodes of any policy in any environment, for scoring, showing and recording."""

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sparring.arena.referees import Records
from sparring.envs.base import Batch, Environment, Observation, Question, Transition
from sparring.learner import devices
from sparring.learner.state import Tree
from sparring.methods.base import Policy
from sparring.methods.onpolicy.settings import OnPolicyRecipe
from sparring.seeds import Seed


class Moment(NamedTuple):
    """One step of B episodes that began together."""

    observation: Observation  # [B, ...]
    action: np.ndarray  # [B, ...]
    transition: Transition
    live: np.ndarray  # [B], False once the episode is over
    carry: Tree  # [B, ...], before the action


class Player:
    """A policy, compiled once, in an environment whose copies stay open until `close`."""

    def __init__(self, policy: Policy, env: Environment, recipe: OnPolicyRecipe) -> None:
        def act(params: Tree, carry: Tree, observation: Tree, key: jax.Array, step: int) -> Any:
            return policy.act(params, carry, observation, jax.random.fold_in(key, step))

        def appraise(params: Tree, carry: Tree, observation: Tree, action: Tree) -> Any:
            if policy.appraise is None:
                return {}
            distribution, value = policy.appraise(params, carry, observation)
            fields = {"probability": jnp.exp(distribution.log_prob(action))}
            return fields if value is None else fields | {"value": value}

        self._act, self._appraise = jax.jit(act), jax.jit(appraise)
        self._initial_carry = policy.initial_carry
        self._env = env
        self._max_steps, self._most_copies = recipe.evaluate.max_steps, recipe.env.most_copies
        self._batches: dict[int, Batch] = {}

    def waves(self, params: Tree, episodes: int, seed: Seed) -> Iterator[Iterator[Moment]]:
        """Plays the episodes in groups. Episode `i` starts from `seed` and `i` alone."""
        for batch, numbers in self._groups(episodes):
            yield self._play(batch, params, numbers, numbers < episodes, seed)

    def decisions(self, params: Tree, episodes: int, seed: Seed) -> Iterator[Records]:
        """A record of each step on which the action counts."""
        questions: list[Question | None] = []

        def look(batch: Batch, moment: None = None) -> None:
            questions.append(batch.question())

        params = jax.device_put(params)
        for batch, numbers in self._groups(episodes):
            moments = self._play(batch, params, numbers, numbers < episodes, seed, look)
            for step, (observation, action, transition, live, carry) in enumerate(moments):
                fields = {"step": np.full(len(live), step), "action": action}
                fields |= {"reward": transition.reward}
                fields |= self._appraise(params, carry, observation, action)
                if question := questions.pop():
                    live = live & question.asked
                    fields |= {"target": question.target, "context": question.context}
                yield {name: np.asarray(values)[live] for name, values in fields.items()}
                look(batch)

    def _groups(self, episodes: int) -> Iterator[tuple[Batch, np.ndarray]]:
        """Open copies, and the numbers of the episodes that they play next."""
        waves = -(-episodes // self._most_copies)
        for wave in range(waves):
            # All waves are one size, so that the policy is compiled once.
            copies = -(-episodes // waves)
            if copies not in self._batches:
                self.close()
                self._batches[copies] = self._env.open(copies)
            yield self._batches[copies], np.arange(copies) + wave * copies

    def score(self, params: Tree, episodes: int, seed: Seed) -> dict[str, np.ndarray]:
        """`return` and `length` of each episode, and `success` if the environment reports it."""
        each = [tally(wave) for wave in self.waves(params, episodes, seed)]
        scores = {name: np.concatenate([one[name] for one in each])[:episodes] for name in each[0]}
        return settle(scores)

    def watch(
        self, params: Tree, seed: Seed, look: Callable[[Batch, Moment | None], None], render: bool
    ) -> dict[str, float]:
        """Plays and scores one episode. `look` is called after the reset and after each step."""

        def moments(batch: Batch) -> Iterator[Moment]:
            for moment in self._play(batch, params, np.arange(1), np.ones(1, bool), seed, look):
                look(batch, moment)
                yield moment

        with closing(self._env.open(1, render=render)) as batch:
            scores = settle(tally(moments(batch)))
        return {name: float(values[0]) for name, values in scores.items()}

    def close(self) -> None:
        while self._batches:
            self._batches.popitem()[1].close()

    def _play(
        self,
        batch: Batch,
        params: Tree,
        numbers: np.ndarray,
        live: np.ndarray,
        seed: Seed,
        look: Callable[[Batch, None], None] | None = None,
    ) -> Iterator[Moment]:
        observation = batch.reset([seed.child("episode", n).integer() for n in numbers.tolist()])
        if look:
            look(batch, None)
        mesh = devices.local_mesh(len(numbers))

        def spread(tree: Tree) -> Tree:
            return jax.device_put(tree, devices.by_rows(mesh, tree)) if mesh.size > 1 else tree

        params = jax.device_put(params, devices.replicated(mesh) if mesh.size > 1 else None)
        carry = spread(self._initial_carry(len(numbers)))
        key = seed.child("actions", int(numbers[0])).key()
        for step in range(self._max_steps):
            action, next_carry = self._act(params, carry, spread(observation), key, step)
            action = np.asarray(action)
            transition = batch.step(action)
            if step + 1 == self._max_steps:
                transition = transition._replace(truncated=~transition.terminated)
            yield Moment(observation, action, transition, live, carry)
            live = live & ~(transition.terminated | transition.truncated)
            if not live.any():
                return
            observation, carry = transition.observation, next_carry


def tally(moments: Iterator[Moment]) -> dict[str, np.ndarray]:
    total, length, success = np.array(0.0), np.array(0.0), np.array(np.nan)
    for _, _, transition, live, _ in moments:
        total = total + np.where(live, transition.reward, 0)
        length = length + live
        success = np.where(live, transition.success, success)
    return {
        "return": np.asarray(total),
        "length": np.asarray(length),
        "success": np.asarray(success),
    }


def settle(scores: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Drops `success` if no episode had it; otherwise one that did not report it has failed."""
    if np.isnan(scores["success"]).all():
        return {name: values for name, values in scores.items() if name != "success"}
    return scores | {"success": np.nan_to_num(scores["success"])}
