"""One update of A2C or PPO from a rollout, which is replayed from the memories stored with it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from sparring.acting.rollouts import Rollout, episode_metrics, swap_leading
from sparring.envs.base import Observation
from sparring.learner import devices
from sparring.learner.gradients import gradients
from sparring.learner.optimiser import build_optimiser
from sparring.learner.state import State, Tree
from sparring.learner.trainer import Metrics, Step
from sparring.methods.memory.losses import Targets, actor_critic_loss
from sparring.methods.memory.settings import ActorCriticRecipe
from sparring.methods.onpolicy.advantages import advantages, next_values
from sparring.networks.agent import STATISTICS, ActorCritic
from sparring.networks.cpu.shuffle import shuffles
from sparring.networks.moments import merged
from sparring.networks.normalizer import standardise


class Acted(NamedTuple):
    """A rollout's extras."""

    log_prob: Any  # [T, B]
    value: Any  # [T, B]


class Gathered(NamedTuple):
    """One update's data, with a row for each environment."""

    rollout: Rollout  # [B, T, ...]
    memory: Tree  # [B, chunks, ...], before each chunk's first step
    last_value: Any  # [B], of the next observation; not read if that begins an episode


class Sequences(NamedTuple):
    """N = B × chunks pieces of L steps."""

    memory: Tree  # [N, ...]
    observation: Observation  # [N, L, ...]
    first: jax.Array  # [N, L]
    targets: Targets  # [N, L, ...]


class Learner:
    untrained: tuple[str, ...] = (STATISTICS,)

    def __init__(self, recipe: ActorCriticRecipe, network: ActorCritic) -> None:
        self._train, self._algorithm, self._network = recipe.train, recipe.learning, network
        algorithm = recipe.learning
        # The optimiser counts its own steps, of which a PPO update makes many.
        each = algorithm.epochs * algorithm.minibatches if algorithm.kind == "ppo" else 1
        self.optimiser = build_optimiser(recipe.train, steps_per_update=each)

    def begin(self) -> Tree:
        """What it keeps from one rollout to the next, with a row for each environment."""
        return None

    def learn(
        self, state: State, kept: Tree, gathered: Gathered, step: Step
    ) -> tuple[State, Tree, Metrics]:
        statistics = state.params.get(STATISTICS)
        state, metrics = self.update(state, gathered, step)
        if statistics:
            # Only now, since the update must see the rollout as the policy saw it when it acted.
            seen = self._network.measurements(gathered.rollout.observation)
            statistics = {name: merged(statistics[name], values) for name, values in seen.items()}
            state = state._replace(params=state.params | {STATISTICS: statistics})
        return state, kept, metrics

    def update(self, state: State, gathered: Gathered, step: Step) -> tuple[State, Metrics]:
        sequences = self.sequences(gathered)
        weights = self.schedules(step.count)
        if self._algorithm.kind == "a2c":
            state, metrics = self._descend(state, sequences, weights)
        else:
            state, metrics = self._ppo(state, sequences, weights, step.key)
        targets = sequences.targets
        metrics["explained_variance"] = 1 - targets.advantage.var() / targets.value.var()
        return state, metrics | weights | episode_metrics(gathered.rollout)

    def schedules(self, count: jax.Array) -> Metrics:
        anneal = self._algorithm.anneal

        def at(start: float, end: float | None) -> jax.Array:
            if anneal is None or end is None:
                return jnp.asarray(start)
            schedule = optax.polynomial_schedule(start, end, anneal.power, anneal.updates)
            return jnp.asarray(schedule(count))

        return {
            "learning_rate": at(
                self._train.learning_rate, anneal.learning_rate if anneal else None
            ),
            "entropy_weight": at(
                self._algorithm.entropy_weight, anneal.entropy_weight if anneal else None
            ),
        }

    def sequences(self, gathered: Gathered) -> Sequences:
        algorithm, rows = self._algorithm, gathered.rollout
        rollout: Rollout = swap_leading(rows)
        values = rollout.extras.value
        advantage = advantages(
            rollout.reward * algorithm.reward_scale,
            values,
            next_values(values, gathered.last_value, rollout.final_value, rollout.truncated),
            rollout.terminated,
            rollout.truncated,
            algorithm.discount,
            algorithm.gae_lambda,
        )
        if rollout.idle is not None:
            advantage = jnp.where(rollout.idle, 0, advantage)
        targets = Targets(rows.action, rows.extras.log_prob, advantage.T, (advantage + values).T)
        count = rows.first.shape[0] * algorithm.chunks
        return Sequences(
            jax.tree.map(lambda leaf: leaf.reshape(count, *leaf.shape[2:]), gathered.memory),
            *jax.tree.map(
                lambda leaf: leaf.reshape(count, algorithm.chunk_steps, *leaf.shape[2:]),
                (rows.observation, rows.first, targets),
            ),
        )

    def _descend(
        self, state: State, sequences: Sequences, weights: Metrics
    ) -> tuple[State, Metrics]:
        def loss(params: Tree, part: Sequences) -> tuple[jax.Array, Metrics]:
            observation, first, targets = swap_leading(part[1:])
            outputs: Any = self._network.apply({"params": params}, part.memory, observation, first)
            _, policy, value = outputs
            return actor_critic_loss(
                policy, value, targets, self._algorithm, weights["entropy_weight"]
            )

        grads, metrics = gradients(loss, state.params, sequences, self._train.accumulate)
        updates, opt_state = self.optimiser.update(grads, state.opt_state, state.params)
        updates = optax.tree.scale(weights["learning_rate"] / self._train.learning_rate, updates)
        state = state._replace(
            params=optax.apply_updates(state.params, updates), opt_state=opt_state
        )
        return state, metrics | {"gradient_norm": optax.tree.norm(grads)}

    def _ppo(
        self, state: State, sequences: Sequences, weights: Metrics, key: jax.Array
    ) -> tuple[State, Metrics]:
        algorithm, count = self._algorithm, sequences.first.shape[0]
        size = count // algorithm.minibatches
        mesh = devices.training_mesh(self._train)
        orders = shuffles(key, algorithm.epochs, count)

        def step(
            carry: tuple[State, jax.Array], chosen: jax.Array
        ) -> tuple[tuple[State, jax.Array], Metrics]:
            before, stopped = carry
            part = jax.tree.map(lambda leaf: leaf[chosen], sequences)
            if mesh.size > 1 and size % mesh.size == 0:
                # Left alone, the compiler has every device compute the whole minibatch.
                part = jax.lax.with_sharding_constraint(part, devices.by_rows(mesh, part))
            targets = part.targets._replace(advantage=standardise(part.targets.advantage))
            after, metrics = self._descend(before, part._replace(targets=targets), weights)
            if algorithm.target_kl is not None:
                stopped |= metrics["kl"] > algorithm.target_kl
                after = optax.tree.where(stopped, before, after)
                metrics["skipped"] = stopped
            return (after, stopped), metrics

        (state, _), metrics = jax.lax.scan(step, (state, jnp.bool(False)), orders.reshape(-1, size))
        return state, {name: values.mean() for name, values in metrics.items()}
