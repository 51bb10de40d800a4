"""How often the default gates promote simulated challengers: python -m benchmarks.gates"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.tables import header, row
from sparring.arena.evidence import Challenge
from sparring.arena.referees import Contestant, EpisodeReferee, Game, MatchReferee
from sparring.arena.tournament import judge
from sparring.recipe.sections.evaluation import Evaluate
from sparring.seeds import Seed


@dataclass
class Elo(MatchReferee):
    """`params` is a rating. Each opening favours one colour by a normal number of Elo."""

    lopsided: float = 0.0

    def meet(
        self, first: Contestant, second: Contestant, pairs: int, batch: int, seed: Seed
    ) -> Iterator[list[Game]]:
        """A pair at a time, as self-play's referee gives them."""
        for games in super().meet(first, second, pairs, batch, seed):
            yield from (games[i : i + 2] for i in range(0, len(games), 2))

    def play(self, first: Contestant, second: Contestant, pairs: int, seed: Seed) -> list[Game]:
        random = seed.numpy()
        opening = random.normal(0, self.lopsided, (pairs, 1)) * [1, -1]
        lead = first.params - second.params + opening.ravel()
        won = random.random(2 * pairs) < 1 / (1 + 10 ** (-lead / 400))
        names = random.integers(2**62, size=2 * pairs).tolist()
        return [Game(float(each), str(name), "") for each, name in zip(won, names, strict=True)]


@dataclass
class Returns(EpisodeReferee):
    draw: Callable[[np.random.Generator, int, float], np.ndarray]
    """From a count and an agent's `params`."""

    def run(self, agent: Contestant, episodes: int, seed: Seed) -> dict[str, Any]:
        returns = self.draw(seed.child(agent.name).numpy(), episodes, agent.params)
        return {"return": returns, "success": returns > 0}


NORMAL = Returns(lambda random, count, mean: mean + random.normal(size=count))
HEAVY_TAILED = Returns(lambda random, count, mean: mean + random.standard_t(2, size=count))
SUCCESS = Returns(lambda random, count, share: 1.0 * (random.random(count) < share))
TRIALS = 5_000
SMALL = {"gate": {"pairs": 32, "batch": 8}}
CASES = [
    ("equal players", Elo(), 0, 0, {}),
    ("equal players, lopsided openings", Elo(lopsided=800), 0, 0, {}),
    *((f"{elo:+} Elo", Elo(), elo, 0, {}) for elo in (-50, 50, 100, 200)),
    *((f"{elo:+} Elo, 32 pairs in batches of 8", Elo(), elo, 0, SMALL) for elo in (0, 100, 200)),
    ("equal agents, normal returns", NORMAL, 0, 0, {}),
    ("equal agents, heavy-tailed returns", HEAVY_TAILED, 0, 0, {}),
    ("equal agents, 2% success", SUCCESS, 0.02, 0.02, {}),
    ("success 60% against 50%", SUCCESS, 0.6, 0.5, {}),
    ("success 70% against 50%", SUCCESS, 0.7, 0.5, {}),
]


def main() -> None:
    header("Challenger", "Promoted", "Mean games or episodes")
    for name, referee, ours, theirs, changes in CASES:
        challenger, rivals = Contestant("line@1", ours), {0: Contestant("line@0", theirs)}
        settings = Evaluate.model_validate(changes)
        verdicts = [
            judge(referee, Challenge(challenger, settings, Seed(seed), rivals)).evaluation.verdict
            for seed in range(TRIALS)
        ]
        promoted, games = np.mean([(each.passed, each.games) for each in verdicts], axis=0)
        row(name, f"{promoted:.1%}", f"{games:.0f}")


if __name__ == "__main__":
    main()
