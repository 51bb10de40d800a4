"""The settings of the compiled CartPole."""

from typing import TYPE_CHECKING

from pydantic import PositiveInt

from sparring.envs.settings import EnvSettings
from sparring.seeds import Seed

if TYPE_CHECKING:
    from sparring.envs.base import Environment


class CartPoleSettings(EnvSettings):
    time_limit: PositiveInt = 500

    def build(self, seed: Seed, testing: bool) -> "Environment":
        from sparring.envs.cartpole.environment import CartPole

        return CartPole(self.time_limit)
