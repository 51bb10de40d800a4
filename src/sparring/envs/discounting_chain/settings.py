"""The settings of the Discounting Chain."""

from typing import TYPE_CHECKING

from sparring.common.seeds import Seed
from sparring.envs.settings import EnvSettings

if TYPE_CHECKING:
    from sparring.envs.base import Environment


class DiscountingChainSettings(EnvSettings):
    def build(self, seed: Seed, testing: bool) -> "Environment":
        from sparring.envs.discounting_chain.environment import DiscountingChain

        return DiscountingChain.shared()
