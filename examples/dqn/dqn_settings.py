"""The keys of the DQN's recipe. `sparring check` loads this file, so it imports no JAX."""

from typing import Any

from pydantic import Field, PositiveInt

from sparring.api import ReplayRecipe, Settings


class Model(Settings):
    hidden: list[PositiveInt] = [128, 128]
    """The widths of the Q-network's layers."""


class Algorithm(Settings):
    discount: float = Field(0.99, ge=0, le=1)
    target_period: PositiveInt = 128
    """Batches between two copies of the network into the target network."""
    final_epsilon: float = Field(0.04, gt=0, lt=1)
    """The share of random actions, once it has fallen."""
    exploration_rounds: PositiveInt = 32
    """The line's first rounds, over which that share falls."""


class DqnRecipe(ReplayRecipe):
    implementation = "dqn:DqnMethod"

    model: Model = Model()
    algorithm: Algorithm = Algorithm()

    def checkpoint_shape(self) -> dict[str, Any]:
        return super().checkpoint_shape() | {"model.hidden": self.model.hidden}
