"""The method `memory`: the actor-critic's preset with an interchangeable memory."""

from typing import Any

from sparring.methods.actor_critic.settings import ActorCriticRecipe
from sparring.networks.settings import Model


class MemoryRecipe(ActorCriticRecipe):
    model: Model = Model()

    def env_defaults(self) -> dict[str, Any]:
        if self.spaces_version == 1:
            return {"stacked_frames": self.model.encoder == "atari"}
        return {} if self.model.encoder == "vector" else {"grids": "images"}

    def smoke_overrides(self) -> dict[str, Any]:
        model = self.model
        return super().smoke_overrides() | {
            "model.layers": 1,
            "model.width": min(model.width, 16),
            "model.heads": min(model.heads, 2),
            "model.head_size": min(model.head_size, 8),
            "model.window": min(model.window, 8),
            "model.readout_width": min(model.readout_width, 16),
        }
