"""The actor-critic network: encoder, memory, and separate actor and critic heads."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from sparring.envs.base import MASK
from sparring.envs.spaces import ActionSpace
from sparring.networks.cpu.dense import dense
from sparring.networks.distributions import ActionHead, Distribution, restricted
from sparring.networks.encoders import Encoder
from sparring.networks.moments import Moments, no_moments, standardised
from sparring.networks.sequence import Memory, build_sequence_model, orthogonal
from sparring.networks.settings import Model
from sparring.networks.units import Units

STATISTICS = "statistics"


class ActorCritic(nn.Module):
    settings: Model
    actions: ActionSpace
    dtype: Any = jnp.float32
    masked: bool = False
    units: Units = Units()

    @nn.nowrap
    def initial_memory(self, batch: int) -> Memory:
        return build_sequence_model(self.settings, parent=None).initial_memory(batch)

    @nn.nowrap
    def initial_params(self, key: jax.Array, observation: Any) -> Any:
        """`observation` is one, as `jax.ShapeDtypeStruct`s."""
        zeros = jax.tree.map(lambda leaf: jnp.zeros((1, 1, *leaf.shape), leaf.dtype), observation)
        return self.init(key, self.initial_memory(1), zeros, jnp.ones((1, 1), bool))["params"]

    @nn.nowrap
    def normalises(self, name: str, part: jax.Array) -> bool:  # [T, B, ...]
        return self.units.is_awkward(name)

    @nn.nowrap
    def measurements(self, observation: Any) -> dict[str, jax.Array]:
        """The parts of observations [T, B, ...] to normalise, by their statistics' names."""
        return {
            f"part{index}": self.units.widened(name, leaf)
            for index, (path, leaf) in enumerate(jax.tree.leaves_with_path(observation))
            if self.normalises(name := jax.tree_util.keystr(path, simple=True, separator="/"), leaf)
        }

    @nn.compact
    def __call__(
        self,
        memory: Memory,
        observation: Any,  # [T, B, ...]
        first: jax.Array,  # [T, B]
    ) -> tuple[Memory, Distribution, jax.Array]:
        """The memory after the last step, the policy at each step, and the values [T, B]."""
        steps, batch = first.shape
        if self.settings.reset != "episode":
            first = jnp.full_like(first, self.settings.reset == "step")
        rows = self._rows(observation)
        features = Encoder(self.settings.encoder, self.dtype, name="encoder")(rows)
        model = build_sequence_model(self.settings, self.dtype, name="memory")
        memory, outputs = model(memory, features.reshape(steps, batch, features.shape[-1]), first)

        def hidden(name: str) -> jax.Array:
            if not (width := self.settings.readout_width):
                return outputs
            layer = dense(width, dtype=self.dtype, kernel_init=orthogonal, name=name)
            return nn.tanh(layer(outputs))

        actor = ActionHead(self.actions, self.dtype, self.settings.policy_gain, name="actor")
        policy = self.units.across_bounds(actor(hidden("actor_hidden")), self.actions, always=False)
        critic = dense(1, dtype=self.dtype, kernel_init=orthogonal, name="critic")
        value = critic(hidden("critic_hidden"))[..., 0].astype(jnp.float32)
        return memory, self.legal(policy, observation), value

    def _rows(self, observation: Any) -> list[jax.Array]:
        """The parts of observations [T, B, ...], normalised, as [T × B, ...]."""
        parts = jax.tree.leaves(observation)
        if measured := self.measurements(observation):
            statistics: dict[str, Moments] = self.param(
                STATISTICS,
                lambda _: {name: no_moments(x.shape[2:]) for name, x in measured.items()},
            )
            for name, values in measured.items():
                parts[int(name.removeprefix("part"))] = standardised(statistics[name], values)
        return [part.reshape(part.shape[0] * part.shape[1], *part.shape[2:]) for part in parts]

    @nn.nowrap
    def legal(self, policy: Distribution, observation: Any) -> Distribution:
        return restricted(policy, observation[MASK] != 0) if self.masked else policy

    def step(
        self, memory: Memory, observation: Any, first: jax.Array
    ) -> tuple[Memory, Distribution, jax.Array]:
        """The same for one observation [B, ...]."""
        observation = jax.tree.map(lambda leaf: leaf[None], observation)
        memory, policy, value = self(memory, observation, first[None])
        return memory, jax.tree.map(lambda leaf: leaf[0], policy), value[0]

    @nn.nowrap
    def act(
        self, params: Any, memory: Memory, observation: Any, first: jax.Array | None = None
    ) -> tuple[Memory, Distribution, jax.Array]:
        """`step` with these parameters. Without `first`, every episode goes on."""
        if first is None:
            first = jnp.zeros(jax.tree.leaves(observation)[0].shape[0], bool)
        return self.apply({"params": params}, memory, observation, first, method="step")  # type: ignore[return-value]
