"""The three ways in which a method lets its checkpoints be compared."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparring.seeds import Seed

Records = dict[str, np.ndarray]
"""What `evaluate.metrics` reads: by the name of a field, one value for each record."""


@dataclass(frozen=True)
class Contestant:
    name: str
    """`LINE@7` for a checkpoint; else a built-in opponent such as `random`, or `gtp:COMMAND`."""
    params: Any = None
    recipe: Any = None
    """The recipe that a checkpoint was trained by, which says what network it is."""


@dataclass(frozen=True)
class Game:
    points: float
    """The first contestant's: 1, 0.5 or 0."""
    fingerprint: str
    """Equal for two games with the same moves."""
    record: str
    """The game as text, such as one SGF game tree."""


class MatchReferee(ABC):
    """Two players meet."""

    record_suffix = ".sgf"

    @abstractmethod
    def play(self, first: Contestant, second: Contestant, pairs: int, seed: Seed) -> list[Game]:
        """`2 * pairs` games. Games `2i` and `2i + 1` share an opening, with colours swapped."""

    def illustrate(self, player: Contestant, record: str) -> dict[str, Any] | None:
        """One of the player's games for the report (see `reporting/exhibits.py`)."""
        return None

    def close(self) -> None:  # noqa: B027 - only outside engines need it
        """Stops whatever was started for the games."""


class EpisodeReferee(ABC):
    """One agent acts alone."""

    score = "return"
    """What the gate compares unless the recipe says otherwise."""

    @abstractmethod
    def run(self, agent: Contestant, episodes: int, seed: Seed) -> dict[str, np.ndarray]:
        """Scores such as `return`, `success` and `length`, one per episode.

        Equal seeds give every agent the same starts, in an environment apart from training's.
        """

    def records(self, agent: Contestant, episodes: int, seed: Seed) -> Iterator[Records]:
        """Batches for `evaluate.metrics`; unless overridden, a record is an episode's scores."""
        yield self.run(agent, episodes, seed)

    def illustrate(self, agent: Contestant, seed: Seed) -> dict[str, Any] | None:
        """An episode for the report (see `reporting/exhibits.py`)."""
        return None

    def close(self) -> None:  # noqa: B027 - only host environments need it
        """Releases the environments."""


class MetricReferee(ABC):
    """There is no environment, only held-out data."""

    score = "validation_error"
    """The lower-is-better measure that the gate compares unless the recipe says otherwise."""

    @abstractmethod
    def measure(self, agent: Contestant) -> dict[str, float]: ...

    def records(self, agent: Contestant) -> Iterator[Records]:
        """Batches for `evaluate.metrics`; unless overridden, the one record is the measures."""
        yield {name: np.array([value]) for name, value in self.measure(agent).items()}

    def close(self) -> None:  # noqa: B027 - most hold nothing
        """Releases the data."""


Referee = MatchReferee | EpisodeReferee | MetricReferee
