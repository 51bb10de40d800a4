"""The network in an environment, and the state that it starts an episode with."""

from typing import Any

import jax
import jax.numpy as jnp

from sparring.envs.base import MASK, Environment, Observation
from sparring.envs.cognitive.task import RECALL, STORE
from sparring.learner.state import Tree
from sparring.learner.transforms import rule_for, transform_state
from sparring.learner.weights import leaf_name
from sparring.methods.plasticity.network import Graph, memory_model
from sparring.methods.plasticity.settings import AVERAGED, HEADS, INPUT, PlasticityRecipe
from sparring.networks.distributions import Categorical, restricted
from sparring.networks.encoders import Encoder
from sparring.networks.normalizer import empty_statistics
from sparring.networks.per_device import per_device
from sparring.networks.plastic import Plastic
from sparring.networks.sequence import Memory


class PlasticAgent:
    """Outside the memory tasks, every step is both stored and answered, and none is padding."""

    def __init__(
        self, recipe: PlasticityRecipe, env: Environment, actions: int, dtype: Any
    ) -> None:
        self._env, self._typed = env, env.stores_and_recalls
        self._masked = env.masked and recipe.spaces_version > 1
        self._model, self._rules = recipe.model, recipe.train.transforms.state
        self._graph = Graph(recipe.model, actions, dtype)
        self._memories = {
            layer.label: memory_model(recipe.model, layer, dtype, parent=None)
            for layer in recipe.model.graph
            if layer.kind == "memory"
        }
        self._plastic = {n: each for n, each in self._memories.items() if isinstance(each, Plastic)}
        self._input_sizes = self._measure()

    def initial_weights(self, key: jax.Array) -> Tree:
        return self._graph.init(key, self.empty_memory(1), *self._read(self._blank()))["params"]

    def step(
        self, params: Tree, memory: Memory, observation: Observation, live: Any = True
    ) -> tuple[Memory, Categorical, jax.Array]:
        """The memory after observations [B, ...], the policy, and the values [B]."""
        seen, store, real = self._read(observation)
        memory, policy, value = per_device(
            lambda weights, rows: self._graph.apply({"params": weights}, *rows),
            trainable(params),
            (memory, seen, store, real & live),
        )
        if self._masked:
            policy = restricted(policy, observation[MASK] != 0)
        return memory, policy, value

    def asks(self, observation: Observation) -> Any:
        """Where the action counts."""
        return observation["type"] == RECALL if self._typed else True

    def empty_memory(self, batch: int) -> Memory:
        return {
            layer.label: empty_statistics(batch, self._input_sizes[layer.label])
            for layer in self._model.graph
            if layer.kind == "normalizer"
        } | {name: model.initial_memory(batch) for name, model in self._memories.items()}

    def starting_memory(self, params: Tree, batch: int) -> Memory:
        """Empty, but for what the checkpoint has averaged."""
        averaged = params.get(AVERAGED, {})
        return jax.tree.map_with_path(
            lambda path, leaf: jnp.broadcast_to(averaged.get(_stored_name(path), leaf), leaf.shape),
            self.empty_memory(batch),
        )

    def between_episodes(self, memory: Memory, batch: int) -> Memory:
        return transform_state(self._rules, memory, self.empty_memory(batch), fallback="reset")

    def published(self, weights: Tree, memory: Memory) -> Tree:
        """`State.params`. It holds the averaged state, without which the policy cannot act."""
        averaged = {
            _stored_name(path): leaf[0]
            for path, leaf in jax.tree.leaves_with_path(memory)
            if (rule := rule_for(self._rules, path)) and rule.name == "average"
        }
        return weights | {AVERAGED: averaged}

    def with_traces(self, memory: Memory) -> Memory:
        return memory | {
            name: model.with_traces(memory[name], self._input_sizes[name])
            for name, model in self._plastic.items()
        }

    def without_traces(self, memory: Memory) -> Memory:
        return memory | {n: model.without_traces(memory[n]) for n, model in self._plastic.items()}

    def _read(self, observation: Observation) -> tuple[Observation, jax.Array, jax.Array]:
        """What the network sees, whether that is to be stored, and whether it is no padding."""
        if self._typed:
            x = observation["input"]
            return x, observation["type"] == STORE, (x != 0).any(axis=-1)
        every = jnp.ones(jax.tree.leaves(observation)[0].shape[0], bool)
        return observation, every, every

    def _blank(self) -> Observation:
        return jax.tree.map(
            lambda one: jnp.zeros((1, *one.shape), one.dtype), self._env.observation
        )

    def _measure(self) -> dict[str, int]:
        """How many features each layer reads."""
        encoder, model = Encoder(self._model.encoder), self._model
        features, _ = jax.eval_shape(
            lambda: encoder.init_with_output(jax.random.key(0), self._read(self._blank())[0])
        )
        gives, reads = {INPUT: features.shape[-1]}, {}
        for layer, inputs in model.wiring():
            size = reads[layer.label] = sum(gives[name] for name in inputs)
            if layer.kind not in HEADS:
                gives[layer.label] = (
                    size if layer.kind == "normalizer" else layer.width or model.width
                )
        return reads


def trainable(params: Tree) -> Tree:
    return {name: each for name, each in params.items() if name != AVERAGED}


def _stored_name(path: jax.tree_util.KeyPath) -> str:
    return leaf_name(path).replace("/", ".")
