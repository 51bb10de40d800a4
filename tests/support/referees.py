"""Referees whose players have a known strength, so that the right verdict is known too."""

import numpy as np

from sparring.arena.evidence import Challenge
from sparring.arena.referees import Contestant, EpisodeReferee, Game, MatchReferee, MetricReferee
from sparring.arena.tournament import judge
from sparring.common.seeds import Seed
from sparring.recipe.sections.evaluation import Evaluate

FIXED_ELO = {"random": 0.0, "greedy": 300.0}


def strength(player):
    return FIXED_ELO[player.name] if player.params is None else float(player.params["strength"])


class EloReferee(MatchReferee):
    """Games won by the Elo formula. Each opening favours one colour by a normal number of Elo."""

    def __init__(self, lopsided=0.0):
        self.lopsided = lopsided
        self.sizes = set()

    def play(self, first, second, pairs, seed):
        self.sizes.add(pairs)
        rng = seed.numpy()
        opening = rng.normal(0, self.lopsided, (pairs, 1)) * [1, -1]
        lead = strength(first) - strength(second) + opening.ravel()
        won = rng.random(2 * pairs) < 1 / (1 + 10 ** (-lead / 400))
        names = map(str, rng.integers(2**62, size=2 * pairs).tolist())
        return [
            Game(float(points), name, f"(;GN[{name}])")
            for points, name in zip(won.tolist(), names, strict=True)
        ]


class ScriptedReferee(MatchReferee):
    """Plays the given pairs of results in turn, over and over; after `distinct`, games repeat."""

    def __init__(self, pairs, distinct=10**9):
        self.pairs, self.distinct, self.played = pairs, distinct, 0

    def play(self, first, second, pairs, seed):
        numbers = range(self.played, self.played + pairs)
        self.played += pairs
        return [
            Game(points, f"{number % self.distinct}/{colour}", "")
            for number in numbers
            for colour, points in enumerate(self.pairs[number % len(self.pairs)])
        ]


NOISE = {
    "normal": lambda rng, count, strength: strength + rng.normal(size=count),
    "heavy-tailed": lambda rng, count, strength: strength + rng.standard_t(2, size=count),
    "success": lambda rng, count, strength: 1.0 * (rng.random(count) < strength),
    "none": lambda rng, count, strength: np.full(count, strength),
}


class NoisyReferee(EpisodeReferee):
    """A return is the agent's strength, its own luck, and the luck of the start that all share."""

    def __init__(self, noise="normal", shared=0.0):
        self.noise, self.shared = NOISE[noise], shared
        self.sizes = set()

    def run(self, agent, episodes, seed):
        self.sizes.add(episodes)
        returns = self.noise(seed.child(agent.name).numpy(), episodes, strength(agent))
        returns = returns + seed.numpy().normal(0, self.shared, episodes)
        return {"return": returns, "success": returns > 0}


class ErrorReferee(MetricReferee):
    def measure(self, agent):
        return {"validation_error": strength(agent), "size": 3}


def evaluation(referee, ours, theirs=0.0, seed=0, **settings):
    """A challenger of strength `ours` against a champion of strength `theirs`."""
    challenger = Contestant("line@1", {"strength": ours})
    rivals = {0: Contestant("line@0", {"strength": theirs})}
    challenge = Challenge(challenger, Evaluate.model_validate(settings), Seed(seed), rivals)
    return judge(referee, challenge).evaluation


def promotion_rate(referee, ours, theirs, trials, **settings):
    """The share of trials that promote, and the mean number of games or episodes at the gate."""
    verdicts = [
        evaluation(referee, ours, theirs, seed, **settings).verdict for seed in range(trials)
    ]
    return np.mean([v.passed for v in verdicts]), np.mean([v.games for v in verdicts])
