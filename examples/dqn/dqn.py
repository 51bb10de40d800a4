"""Double DQN (Mnih et al. 2015; van Hasselt et al. 2016). Sparring acts and keeps the replay."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from sparring import api

FIRST_EPSILON = 0.99
"""Just under 1, so that the likeliest action is always the greedy one."""


class QNetwork(nn.Module):
    hidden: tuple[int, ...]
    actions: int

    @nn.compact
    def __call__(self, observation: jax.Array) -> jax.Array:  # [B, ...] to [B, actions]
        x = observation.reshape(observation.shape[0], -1)
        for width in self.hidden:
            x = nn.relu(nn.Dense(width)(x))
        return nn.Dense(self.actions)(x)


class Dqn(api.Learner):
    untrained = ("epsilon",)

    def __init__(self, recipe: Any, env: api.Environment) -> None:
        super().__init__(recipe, env)
        if not isinstance(env.actions, api.Discrete) or isinstance(env.observation, dict):
            raise api.InputError("This DQN needs one array as observation, and a Discrete action.")
        self.network = QNetwork(tuple(recipe.model.hidden), env.actions.count)

    def asks_for(self) -> api.Replay:
        return self.recipe.replay

    def numbers(self) -> dict[str, float]:
        return {
            "learning_rate": self.recipe.train.learning_rate,
            **self.recipe.algorithm.model_dump(),
        }

    def init(self, key: jax.Array) -> api.State:
        q = self.network.init(key, jnp.zeros((1, *self.env.observation.shape)))["params"]
        return api.State(
            params={"q": q, "epsilon": jnp.float32(FIRST_EPSILON)},
            opt_state=api.build_optimiser(self.recipe.train).init(q),
            extra={"target": q, "batches": jnp.int32(0)},
        )

    def values(self, q: Any, observation: jax.Array) -> jax.Array:
        return self.network.apply({"params": q}, observation)

    def policy(
        self, params: Any, memory: Any, observation: jax.Array, first: jax.Array
    ) -> tuple[Any, api.Categorical, jax.Array]:
        """ε-greedy, as a distribution whose mode is the greedy action."""
        values, epsilon = self.values(params["q"], observation), params["epsilon"]
        greedy = jax.nn.one_hot(values.argmax(-1), self.network.actions)
        chances = (1 - epsilon) * greedy + epsilon / self.network.actions
        return memory, api.Categorical(jnp.log(chances)), values.max(-1)

    def update(
        self, state: api.State, batch: api.Replayed, step: api.Step
    ) -> tuple[api.State, dict[str, jax.Array]]:
        numbers, train, target = step.numbers, self.recipe.train, state.extra["target"]

        def loss(q: Any, rows: api.Replayed) -> tuple[jax.Array, dict[str, jax.Array]]:
            each = jnp.arange(len(rows.reward))
            best = self.values(q, rows.next_observation).argmax(-1)
            later = self.values(target, rows.next_observation)[each, best]
            wanted = rows.returns(later, numbers["discount"])
            value = self.values(q, rows.observation)[each, rows.action]
            return optax.huber_loss(value, wanted).mean(), {"q": value.mean()}

        grads, metrics = api.gradients(loss, state.params["q"], batch, train.accumulate)
        optimiser = api.build_optimiser(
            train,
            steps_per_update=self.recipe.replay.updates,
            learning_rate=numbers["learning_rate"],
        )
        q, opt_state, _ = api.apply_gradients(
            optimiser, state._replace(params=state.params["q"]), grads
        )
        batches = state.extra["batches"] + 1
        period = numbers["target_period"].astype(jnp.int32)
        extra = {"target": optax.periodic_update(q, target, batches, period), "batches": batches}
        explored = jnp.minimum(step.count / numbers["exploration_rounds"], 1)
        epsilon = FIRST_EPSILON + explored * (numbers["final_epsilon"] - FIRST_EPSILON)
        metrics["epsilon"] = epsilon
        return api.State({"q": q, "epsilon": epsilon}, opt_state, extra), metrics


class DqnMethod(api.LearnerMethod):
    learner_class = Dqn
