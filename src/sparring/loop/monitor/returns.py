"""The mean return over time and by generation, in a size that does not grow with the line."""

import numpy as np

from sparring.store.records.arrays import Array, State

_MOST_STRETCHES = 160


class Returns(State):
    seconds: float = 1.0
    """The length of a stretch, which doubles as the line ages."""
    sums: Array = np.zeros((0, 4))
    """A stretch's start, a generation, its episodes and the sum of their returns."""

    def add(self, episodes: np.ndarray) -> None:
        if not len(episodes):
            return
        new = [episodes["last"], episodes["generation"], np.ones(len(episodes)), episodes["return"]]
        every = np.concatenate([self.sums, np.column_stack(new)])
        while np.ptp(every[:, 0]) > _MOST_STRETCHES * self.seconds:
            self.seconds *= 2
        keys, groups = np.unique(
            every[:, 0] // self.seconds * self.seconds + 1j * every[:, 1], return_inverse=True
        )
        sums = [np.bincount(groups, every[:, column]) for column in (2, 3)]
        self.sums = np.column_stack([keys.real, keys.imag, *sums])

    def means(self) -> list[tuple[float, int, int, float]]:
        return [(at, int(by), int(n), total / n) for at, by, n, total in self.sums.tolist()]
