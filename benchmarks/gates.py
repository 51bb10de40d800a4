"""How often the default gates promote simulated challengers: python -m benchmarks.gates"""

import argparse
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.tables import header, row
from sparring.arena.alarms import Past
from sparring.arena.evidence import Benchmark, Challenge
from sparring.arena.referees import Contestant, EpisodeReferee, Game, MatchReferee
from sparring.arena.tournament import judge
from sparring.common.seeds import Seed
from sparring.recipe.sections.evaluation import Evaluate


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


def disasters(rate: float, loss: float) -> Returns:
    """An agent with `params` 1 gains 1 over one with 0, but loses `loss` in some episodes."""

    def draw(random: np.random.Generator, count: int, risky: float) -> np.ndarray:
        return 100 + risky * np.where(random.random(count) < rate, -loss, 1.0)

    return Returns(draw)


BOUNDED = {"gate": {"bounds": [0, 1]}}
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
    ("success 90% against 50%, with bounds", SUCCESS, 0.9, 0.5, BOUNDED),
    ("equal agents, 50% success, with bounds", SUCCESS, 0.5, 0.5, BOUNDED),
    *(
        (f"gains 1, loses {loss:,.0f} in {rate:.0%} of episodes", disasters(rate, loss), 1, 0, {})
        for rate in (0.01, 0.02, 0.05)
        for loss in (1000, 1 / rate)  # The smaller loss leaves it only just worse.
    ),
]


def decline(seed: int, per_night: float, nights: int = 365) -> float:
    """How many margins the champion ends under the first, if each challenger is a little worse."""
    gate = {"kind": "no-worse", "margin": 0.5, "batch": 150}
    settings = Evaluate.model_validate({"gate": gate})
    line = [Contestant(f"line@{n}", -n * per_night * 0.5) for n in range(nights + 1)]
    champion = mark = 0
    for night in range(1, nights + 1):
        rivals, benchmark = {champion: line[champion]}, Benchmark(mark, line[mark], night - mark)
        challenge = Challenge(line[night], settings, Seed(seed, night), rivals, benchmark=benchmark)
        found = judge(NORMAL, challenge).evaluation
        if found.verdict.passed:
            champion, mark = night, night if found.benchmark is None else found.benchmark
    return champion * per_night


def falls(referee: Returns, before: float, after: float, trials: int) -> float:
    """How often a champion that has just passed the gate is said to have fallen."""
    champion, rival, alarms = Contestant("line@1", before), Contestant("line@0", before), 0
    settings, seeds = Evaluate.model_validate({"gate": {"batch": 100}}), itertools.count()
    for trial in range(trials):
        while trial % 50 == 0:  # It passes by luck alone, which flatters it the most.
            challenge = Challenge(champion, settings, Seed(next(seeds)), {0: rival})
            if (own := judge(referee, challenge).evaluation).verdict.passed:
                break
        rivals = {1: Contestant("line@1", after)}
        challenge = Challenge(Contestant("line@2", after), settings, Seed(next(seeds)), rivals)
        alarms += bool(judge(referee, challenge, Past(evaluation=own)).evaluation.alarms)
    return alarms / trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1_000)
    parser.add_argument("--years", type=int, default=20)
    arguments = parser.parse_args()
    header("Challenger", "Promoted", "Mean games or episodes")
    for name, referee, ours, theirs, changes in CASES:
        challenger, rivals = Contestant("line@1", ours), {0: Contestant("line@0", theirs)}
        settings = Evaluate.model_validate(changes)
        verdicts = [
            judge(referee, Challenge(challenger, settings, Seed(seed), rivals)).evaluation.verdict
            for seed in range(arguments.trials)
        ]
        promoted, games = np.mean([(each.passed, each.games) for each in verdicts], axis=0)
        row(name, f"{promoted:.1%}", f"{games:.0f}")
    print()
    header("Nightly decline, in margins", "Years that end within one margin", "Greatest loss")
    for per_night in (0.005, 0.05):
        lost = np.array([decline(seed, per_night) for seed in range(arguments.years)])
        row(f"{per_night:g}", f"{np.mean(lost <= 1):.1%}", f"{lost.max():.2f}")
    print()
    header("The champion's fall, in deviations", "Nights with an alarm")
    for fall, trials in ((0, 2 * arguments.trials), (0.5, arguments.trials // 4)):
        row(f"{fall:g}", f"{falls(NORMAL, 0, -fall, trials):.2%}")


if __name__ == "__main__":
    main()
