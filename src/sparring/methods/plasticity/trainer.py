"""One update: an episode in each environment, and one step of the optimiser."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.lax import stop_gradient

from sparring.acting.rollouts import Actors, swap_leading
from sparring.envs.base import Environment, Observation
from sparring.learner.gradients import apply_gradients, gradients
from sparring.learner.optimiser import build_optimiser
from sparring.learner.schedules import learning_rate, value_at
from sparring.learner.state import State, Tree
from sparring.learner.trainer import Metrics, Step, Trainer
from sparring.learner.transforms import require_selected
from sparring.methods.onpolicy.advantages import advantages
from sparring.methods.plasticity.agent import PlasticAgent, trainable
from sparring.methods.plasticity.episodes import EpisodeActor, Steps, episode_means
from sparring.methods.plasticity.settings import AVERAGED, PlasticityRecipe
from sparring.networks.distributions import Categorical
from sparring.networks.sequence import Memory


def loss_terms(
    policy: Categorical, value: jax.Array, target: jax.Array, error: jax.Array, steps: Steps
) -> Metrics:
    """Sums over the steps that count. The critic's `target` and the TD `error` are constants."""
    target, error = stop_gradient((target, error))
    return {
        "value_loss": jnp.where(steps.live, (target - value) ** 2 / 2, 0).sum(),
        "policy_loss": jnp.where(steps.asked, -error * policy.log_prob(steps.action), 0).sum(),
        "entropy": jnp.where(steps.asked, policy.entropy(), 0).sum(),
    }


def _total(terms: Metrics, entropy_weight: Any) -> jax.Array:
    return terms["value_loss"] + terms["policy_loss"] - entropy_weight * terms["entropy"]


def _means(terms: Metrics, steps: Steps) -> Metrics:
    live, asked = steps.live.sum(), jnp.maximum(steps.asked.sum(), 1)
    return {name: sum_ / (live if name == "value_loss" else asked) for name, sum_ in terms.items()}


class PlasticityTrainer(Trainer):
    """The carry is the agents' memory, as `train.transforms.state` leaves it between episodes."""

    untrained = (AVERAGED,)

    def __init__(self, recipe: PlasticityRecipe, env: Environment, agent: PlasticAgent) -> None:
        self.steps_per_row = recipe.horizon
        self._train, self._algorithm = recipe.train, recipe.algorithm
        self._actor, self._agent = EpisodeActor(env, agent), agent
        self._optimiser = build_optimiser(recipe.train)

    def initial_state(self, key: jax.Array) -> State:
        weights, memory = self._agent.initial_weights(key), self._agent.empty_memory(1)
        require_selected(self._train.transforms.state, memory, "train.transforms.state")
        return State(self._agent.published(weights, memory), self._optimiser.init(weights))

    def begin(self, state: State, key: jax.Array) -> Memory:
        return self._agent.starting_memory(state.params, self._train.batch_size)

    def update(
        self, state: State, carry: Memory, batch: None, step: Step
    ) -> tuple[State, Memory, Metrics]:
        state = state._replace(params=trainable(state.params))
        entropy_weight = value_at(self._algorithm.entropy_weight, step.count)
        grads, memory, metrics = self.gradient(state.params, carry, step.key, entropy_weight)
        state = apply_gradients(self._optimiser, state, grads)
        memory = self._agent.between_episodes(memory, self._train.batch_size)
        metrics |= {
            "gradient_norm": optax.tree.norm(grads),
            "learning_rate": learning_rate(self._train, step.count),
            "entropy_weight": entropy_weight,
        }
        return state._replace(params=self._agent.published(state.params, memory)), memory, metrics

    def gradient(
        self, weights: Tree, memory: Memory, key: jax.Array, entropy_weight: Any
    ) -> tuple[Tree, Memory, Metrics]:
        """Plays the episodes. Returns the gradient, and the memory at their ends."""
        keys = jax.random.split(key, self.steps_per_row + 2)
        actors = self._actor.start(memory, keys[0], self._train.batch_size)
        if self._algorithm.mode == "online":
            return self._online(weights, actors, keys[2:], entropy_weight)
        return self._episodic(weights, actors, keys[2:], keys[1], entropy_weight)

    def _online(
        self, weights: Tree, actors: Actors, keys: jax.Array, entropy_weight: Any
    ) -> tuple[Tree, Memory, Metrics]:
        """Each step is differentiated as it is taken, so nothing of it has to be kept."""
        agent, count = self._agent, self._train.batch_size

        def loss(weights: Tree, actors: Actors, key: jax.Array) -> tuple[jax.Array, Any]:
            actors, steps, policy, value = self._actor.step(weights, actors, key)
            ahead = stop_gradient((weights, agent.without_traces(actors.memory)))
            next_value = agent.step(*ahead, steps.following)[2]
            later = jnp.where(steps.terminated, 0, self._algorithm.discount * next_value)
            target = steps.reward + later
            terms = loss_terms(policy, value, target, target - value, steps)
            return _total(terms, entropy_weight) / count, (actors, steps, terms)

        def step(carry: tuple[Actors, Tree], key: jax.Array) -> tuple[tuple[Actors, Tree], Any]:
            actors, total = carry
            grads, (actors, steps, terms) = jax.grad(loss, has_aux=True)(weights, actors, key)
            return (actors, optax.tree.add(total, grads)), (steps._replace(following=None), terms)

        actors = actors._replace(memory=agent.with_traces(actors.memory))
        zeros = optax.tree.zeros_like(weights)
        (actors, grads), (steps, terms) = jax.lax.scan(step, (actors, zeros), keys)
        sums = {name: each.sum() for name, each in terms.items()}
        metrics = {"loss": _total(sums, entropy_weight) / count} | _means(sums, steps)
        return grads, agent.without_traces(actors.memory), metrics | episode_means(steps)

    def _episodic(
        self,
        weights: Tree,
        first: Actors,
        keys: jax.Array,
        draw_key: jax.Array,
        entropy_weight: Any,
    ) -> tuple[Tree, Memory, Metrics]:
        train = self._train
        last, played = jax.lax.scan(
            lambda actors, key: self._actor.step(weights, actors, key)[:2], first, keys
        )
        rows = (first.memory, first.observation, swap_leading(played))
        if self._algorithm.replay:
            drawn = jax.random.permutation(draw_key, train.batch_size)[: self._algorithm.replay]
            rows = jax.tree.map(lambda leaf: leaf[drawn], rows)

        def loss(weights: Tree, part: Tree) -> tuple[jax.Array, Metrics]:
            sums = self._replay(weights, part[0], part[1], swap_leading(part[2]))
            # Dividing by the whole batch's counts keeps parts with short episodes in proportion.
            means = _means(optax.tree.scale(train.accumulate, sums), rows[2])
            return _total(means, entropy_weight), means

        grads, metrics = gradients(loss, weights, rows, train.accumulate)
        return grads, last.memory, metrics | episode_means(played)

    def _replay(self, weights: Tree, memory: Memory, first: Observation, steps: Steps) -> Metrics:
        agent, algorithm = self._agent, self._algorithm

        def step(memory: Memory, now: tuple[Observation, jax.Array]) -> tuple[Memory, Any]:
            memory, policy, value = agent.step(weights, memory, *now)
            return memory, (policy.logits, value)

        # One step more than was played: the last observation's value is bootstrapped from.
        seen = jax.tree.map(
            lambda one, rest: jnp.concatenate([one[None], rest]),
            (first, steps.live[0]),
            (steps.following, steps.live),
        )
        memory = agent.with_traces(memory) if algorithm.uses_traces else memory
        _, (logits, values) = jax.lax.scan(step, memory, seen)

        def gae(trace_decay: float) -> jax.Array:
            ends = steps.terminated, steps.truncated
            return advantages(
                steps.reward, values[:-1], values[1:], *ends, algorithm.discount, trace_decay
            )

        target = values[:-1] + gae(algorithm.td_lambda)
        return loss_terms(Categorical(logits[:-1]), values[:-1], target, gae(0), steps)
