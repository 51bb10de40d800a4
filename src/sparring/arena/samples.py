"""Drawing games and episodes from a referee, always in batches of one size.

A compiled referee compiles again for every new size, which costs more than a few spare games.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from sparring.arena.referees import Contestant, EpisodeReferee, Game, MatchReferee
from sparring.arena.results import Tally
from sparring.seeds import Seed

Episodes = dict[str, np.ndarray]  # by score, [N]


class UnsoundError(Exception):
    """Results that no gate may pass. The message is the verdict's reason."""


def game_batches(
    referee: MatchReferee, first: Contestant, second: Contestant, pairs: int, batch: int, seed: Seed
) -> Iterator[list[Game]]:
    for start in range(0, pairs, batch):
        games = referee.play(first, second, batch, seed.child(start))
        if len(games) != 2 * batch:
            raise UnsoundError(
                f"{len(games) or 'no'} games came back from {batch} pairs against {second.name}"
            )
        if any(game.points not in (0, 0.5, 1) for game in games):
            raise UnsoundError(f"a game against {second.name} has no valid result")
        yield games[: 2 * (pairs - start)]


def episode_batches(
    referee: EpisodeReferee, agent: Contestant, episodes: int, batch: int, seed: Seed
) -> Iterator[Episodes]:
    for start in range(0, episodes, batch):
        found = referee.run(agent, batch, seed.child(start))
        scores = {name: np.asarray(values, np.float64) for name, values in found.items()}
        if not scores or any(values.shape != (batch,) for values in scores.values()):
            raise UnsoundError(f"{agent.name} has no score for each of {batch} episodes")
        require_finite(scores, agent)
        yield {name: values[: episodes - start] for name, values in scores.items()}


def require_finite(scores: Episodes | dict[str, float], agent: Contestant) -> None:
    for name, values in scores.items():
        if not np.isfinite(values).all():
            raise UnsoundError(f"the {name} of {agent.name} is not finite")


def joined(batches: Sequence[Episodes]) -> Episodes:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def distinct_pairs(games: Sequence[Game]) -> np.ndarray:
    """The first player's share of the points in each pair. A pair that is repeated counts once."""
    shares = {
        (one.fingerprint, other.fingerprint): (one.points + other.points) / 2
        for one, other in zip(games[::2], games[1::2], strict=True)
    }
    return np.array(list(shares.values()))


def tally(opponent: int | str, games: Sequence[Game]) -> Tally:
    points = [game.points for game in games]
    return Tally(
        opponent=opponent,
        wins=points.count(1),
        draws=points.count(0.5),
        losses=points.count(0),
        distinct_games=len({game.fingerprint for game in games}),
    )
