"""A Gymnasium environment: put your own here."""

import gymnasium as gym
import numpy as np

DEMAND = (2, 2, 2, 3, 5, 8, 1)  # The mean, from Monday to Sunday.
SHELF, DAYS = 15, 28


class Shop(gym.Env):
    """Each morning, order bread for tomorrow. A fifth of what is left at night goes stale."""

    def __init__(self, price=3.0, delivery=2.0):
        self.price, self.delivery = price, delivery
        self.observation_space = gym.spaces.Dict(
            stock=gym.spaces.Box(0, SHELF, (1,)), weekday=gym.spaces.Discrete(7)
        )
        self.action_space = gym.spaces.Discrete(11)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.stock = 0, 3
        return self.observe(), {}

    def step(self, order):
        wanted = self.np_random.poisson(DEMAND[self.day % 7])
        sold = min(wanted, self.stock)
        self.stock = self.np_random.binomial(self.stock - sold, 0.8) + order
        self.day += 1
        profit = self.price * sold - order - self.delivery * (order > 0)
        # Gates and floors can read any number in `info`.
        return self.observe(), profit, False, self.day == DAYS, {"unserved": wanted - sold}

    def action_masks(self):
        """Optional: the legal actions. An order must fit the shelf."""
        return self.stock + np.arange(11) <= SHELF

    def observe(self):
        return {"stock": np.float32([self.stock]), "weekday": self.day % 7}
