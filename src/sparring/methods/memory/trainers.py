"""Gathering rollouts: inside the compiled update, or on the host before it."""

from functools import partial

import jax
import numpy as np

from sparring.acting import rollouts
from sparring.acting.rollouts import Actors, Rollout, StepKeys, swap_leading
from sparring.envs.base import Environment, Observation, VectorEnv
from sparring.envs.compiled import CompiledEnvironment
from sparring.learner.state import State, Tree
from sparring.learner.trainer import Metrics, Step, Trainer
from sparring.learner.transforms import transform_state
from sparring.methods.memory.learning import Acted, Gathered, Learner
from sparring.methods.memory.settings import ActorCriticRecipe
from sparring.networks.agent import ActorCritic
from sparring.seeds import Seed


def _value(
    network: ActorCritic,
    params: Tree,
    memory: Tree,
    observation: Observation,
) -> jax.Array:
    """Looks one observation ahead, and discards the memory of it."""
    return network.act(params, memory, observation)[2]


def _by_environment(chunks: Rollout, memories: Tree, last_value: Tree) -> Gathered:
    """From rollouts [chunks, L, B, ...] and memories [chunks, B, ...]."""
    whole = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), chunks)
    return Gathered(swap_leading(whole), swap_leading(memories), last_value)


def _between_rollouts(recipe: ActorCriticRecipe, network: ActorCritic, actors: Actors) -> Actors:
    if not (rules := recipe.train.transforms.state):
        return actors
    fresh = network.initial_memory(actors.first.shape[0])
    named = transform_state(rules, {"memory": actors.memory}, {"memory": fresh}, fallback="keep")
    return actors._replace(memory=named["memory"])


class CompiledTrainer(Trainer):
    def __init__(
        self,
        recipe: ActorCriticRecipe,
        env: CompiledEnvironment,
        network: ActorCritic,
        learner: Learner,
    ) -> None:
        self.steps_per_row = recipe.learning.rollout
        self._recipe, self._env, self._network = recipe, env, network
        self._learner, self.untrained = learner, learner.untrained

    def begin(self, state: State, key: jax.Array) -> Actors:
        count = self._recipe.train.batch_size
        actors = rollouts.start_actors(self._env, self._network.initial_memory(count), key, count)
        return actors._replace(kept=self._learner.begin())

    def gather(self, params: Tree, actors: Actors, key: jax.Array) -> tuple[Actors, Gathered]:
        algorithm = self._recipe.learning
        forward, value = partial(self._network.act, params), partial(_value, self._network, params)

        # A step of a few environments costs little more than its number of operations. So random
        # numbers are drawn before the loop, and log-probabilities are taken after it.
        def act(memory: Tree, observation: Observation, first: jax.Array, noise: Tree) -> Tree:
            memory, policy, value = forward(memory, observation, first)
            return policy.perturbed(noise), memory, (policy, value)

        def draw(key: jax.Array) -> StepKeys:
            act_keys, env_keys = rollouts.step_keys(key, algorithm.chunk_steps, len(actors.first))
            policy = jax.eval_shape(forward, actors.memory, actors.observation, actors.first)[1]
            return jax.vmap(policy.noise)(act_keys), env_keys

        def chunk(before: Actors, keys: StepKeys) -> tuple[Actors, tuple[Rollout, Tree]]:
            after, rollout = rollouts.roll_out_with_keys(self._env, act, before, keys, value)
            return after, (rollout, before.memory)

        keys = jax.vmap(draw)(jax.random.split(key, algorithm.chunks))
        actors, stacked = jax.lax.scan(chunk, actors, keys)
        chunks, memories = stacked
        policies, values = chunks.extras
        chunks = chunks._replace(extras=Acted(policies.log_prob(chunks.action), values))
        last_value = value(actors.memory, actors.observation)
        return actors, _by_environment(chunks, memories, last_value)

    def update(
        self, state: State, carry: Actors, batch: None, step: Step
    ) -> tuple[State, Actors, Metrics]:
        gather_key, learn_key = jax.random.split(step.key)
        carry, gathered = self.gather(state.params, carry, gather_key)
        step = step._replace(key=learn_key)
        state, kept, metrics = self._learner.learn(state, carry.kept, gathered, step)
        carry = carry._replace(kept=kept)
        return state, _between_rollouts(self._recipe, self._network, carry), metrics


class HostTrainer(Trainer):
    on_host = True

    def __init__(
        self,
        recipe: ActorCriticRecipe,
        env: Environment,
        network: ActorCritic,
        learner: Learner,
        seed: Seed,
    ) -> None:
        self.steps_per_row = recipe.learning.rollout
        self._recipe, self._env, self._network, self._seed = recipe, env, network, seed
        self._learner, self.untrained = learner, learner.untrained
        self._batch: VectorEnv | None = None
        self._value = jax.jit(partial(_value, network))

        def act(params: Tree, memory: Tree, observation: Tree, first: Tree, words: Tree) -> Tree:
            memory, policy, value = network.act(params, memory, observation, first)
            action = policy.sample(jax.random.wrap_key_data(words, impl="threefry2x32"))
            return action, memory, Acted(policy.log_prob(action), value)

        self._act = jax.jit(act)

    def begin(self, state: State, key: jax.Array) -> Tree:
        return self._learner.begin()

    def batch(self, step: int, rows: range, state: State | None) -> Gathered:
        assert state is not None
        algorithm = self._recipe.learning
        # One device acts: a step is too short to be worth spreading.
        device = jax.local_devices()[0]
        params = jax.device_put(state.params, device)
        if self._batch is None:
            self._batch = self._env.open_for_training(len(rows))
            memory = jax.device_put(self._network.initial_memory(len(rows)), device)
            seeds = [self._seed.child("environment", row).integer() for row in rows]
            self._actors = rollouts.start_host_actors(self._batch, memory, seeds)
        act, value = partial(self._act, params), partial(self._value, params)
        generator = self._seed.child("actions", step, rows.start).numpy()
        keys = generator.integers(2**32, size=(algorithm.chunks, algorithm.chunk_steps, 2))
        pieces, actors = [], self._actors
        for chunk_keys in keys.astype(np.uint32):
            memory = actors.memory
            actors, rollout = rollouts.roll_out_on_host(self._batch, act, actors, chunk_keys, value)
            pieces.append((rollout, memory))
        self._actors = _between_rollouts(self._recipe, self._network, actors)
        chunks, memories = jax.tree.map(lambda *leaves: np.stack(leaves), *pieces)
        last_value = np.asarray(value(actors.memory, actors.observation))
        return _by_environment(chunks, memories, last_value)

    def update(
        self, state: State, carry: Tree, batch: Gathered, step: Step
    ) -> tuple[State, Tree, Metrics]:
        return self._learner.learn(state, carry, batch, step)

    def close(self) -> None:
        if self._batch is not None:
            self._batch.close()
            self._batch = None
