"""An actor and a critic with layers of their own, which share only an encoder and a memory."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from sparring.envs.spaces import Continuous
from sparring.learner.weights import leaf_name
from sparring.methods.ppo.moments import Moments, no_moments, standardised
from sparring.methods.ppo.settings import PpoModel
from sparring.networks.agent import ActorCritic
from sparring.networks.cpu.dense import dense
from sparring.networks.distributions import ActionHead, Distribution, Gaussian
from sparring.networks.encoders import Encoder, is_image
from sparring.networks.sequence import Memory, build_sequence_model, orthogonal

STATISTICS = "statistics"
_UNBOUNDED = 1e6


class PpoNetwork(ActorCritic):
    """`settings` are the encoder's and the memory's."""

    layers: PpoModel = PpoModel()
    one_hot: frozenset[str] = frozenset()

    @nn.nowrap
    def initial_memory(self, batch: int) -> Memory:
        return () if self.settings.kind == "none" else super().initial_memory(batch)

    @nn.nowrap
    def measurements(self, observation: Any) -> dict[str, jax.Array]:
        """The parts of observations [T, B, ...] to normalise, by their statistics' names."""
        return {
            f"part{index}": leaf
            for index, (path, leaf) in enumerate(jax.tree.leaves_with_path(observation))
            if self.layers.normalize_observations
            and leaf_name(path) not in self.one_hot
            and not (is_image(leaf.shape[2:], leaf.dtype) or leaf.dtype == bool)
        }

    @nn.compact
    def __call__(
        self,
        memory: Memory,
        observation: Any,  # [T, B, ...]
        first: jax.Array,  # [T, B]
    ) -> tuple[Memory, Distribution, jax.Array]:
        steps, batch = first.shape
        parts = self._normalised(observation)
        rows = [part.reshape(steps * batch, *part.shape[2:]) for part in parts]
        features = Encoder(self.settings.encoder, self.dtype, name="encoder")(rows)
        if self.settings.encoder == "atari":
            layer = dense(512, dtype=self.dtype, kernel_init=orthogonal, name="encoder_output")
            features = nn.relu(layer(features))
        if self.settings.kind != "none":
            model = build_sequence_model(self.settings, self.dtype, name="memory")
            memory, recalled = model(
                memory, features.reshape(steps, batch, features.shape[1]), first
            )
            recalled = recalled.reshape(steps * batch, recalled.shape[2])
            features = jnp.concatenate([features, recalled.astype(features.dtype)], axis=1)

        def hidden(name: str) -> jax.Array:
            x = features
            for index, width in enumerate(self.layers.hidden):
                layer = dense(
                    width, dtype=self.dtype, kernel_init=orthogonal, name=f"{name}_{index}"
                )
                x = getattr(nn, self.layers.activation)(layer(x))
            return x.reshape(steps, batch, x.shape[1])

        policy = ActionHead(self.actions, self.dtype, name="actor")(hidden("actor"))
        if isinstance(policy, Gaussian) and isinstance(self.actions, Continuous):
            policy = _across_bounds(policy, self.actions)
        critic = dense(1, dtype=self.dtype, kernel_init=nn.initializers.orthogonal(), name="critic")
        value = critic(hidden("critic"))[..., 0].astype(jnp.float32)
        return memory, self.legal(policy, observation), value

    def _normalised(self, observation: Any) -> list[jax.Array]:
        parts = jax.tree.leaves(observation)
        if not (measured := self.measurements(observation)):
            return parts
        statistics: dict[str, Moments] = self.param(
            STATISTICS, lambda _: {name: no_moments(x.shape[2:]) for name, x in measured.items()}
        )
        return [
            standardised(statistics[name], part) if (name := f"part{index}") in measured else part
            for index, part in enumerate(parts)
        ]


def _across_bounds(policy: Gaussian, actions: Continuous) -> Gaussian:
    """Stretches −1 to 1 over each bounded entry, so that its units do not matter."""
    low, high = np.array(actions.low), np.array(actions.high)
    bounded = (np.maximum(-low, high) < _UNBOUNDED) & (low < high)
    low, high = np.where(bounded, low, -1), np.where(bounded, high, 1)
    middle, half = np.float32((low + high) / 2), np.float32((high - low) / 2)
    return Gaussian(middle + half * policy.mean, policy.log_std + np.log(half))
