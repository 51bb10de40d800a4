"""The settings of the compiled CartPole."""

from typing import TYPE_CHECKING

from pydantic import PositiveInt

from sparring.common.seeds import Seed
from sparring.envs.settings import EnvSettings

if TYPE_CHECKING:
    from sparring.envs.base import Environment


class CartPoleSettings(EnvSettings):
    time_limit: PositiveInt = 500
    """An episode is cut off after this many steps."""

    def build(self, seed: Seed, testing: bool) -> "Environment":
        from sparring.envs.cartpole.environment import CartPole

        return CartPole.shared(self.time_limit)
