"""Logged decisions in worlds whose true values are known, and a referee that judges by them."""

from dataclasses import dataclass

import numpy as np

from sparring.arena.evidence import Challenge, Contestant
from sparring.arena.off_policy import Chances, Decisions, Estimate
from sparring.arena.off_policy_gate import OffPolicyReferee
from sparring.arena.tournament import judge
from sparring.common.seeds import Seed
from sparring.recipe.sections.evaluation import Evaluate


@dataclass(frozen=True)
class Log(Decisions):
    action: np.ndarray

    def estimate(self, policy, bounds=(0, 1)):
        return Estimate(self, Chances(policy[self.action]), bounds)

    def apart(self, one, other):
        return np.full(len(self.action), abs(one - other).sum() / 2)

    def contrast(self, one, other):
        return self.estimate(one).against(self.estimate(other), self.apart(one, other))


def favouring(action, actions=10, explore=0.2):
    return np.eye(actions)[action] * (1 - explore) + explore / actions


def logged(rng, count, logger, means, least=0.0, steps=1):
    """Episodes of `steps` decisions, each of which pays 1 with its action's chance."""
    action = rng.choice(len(logger), count * steps, p=logger)
    reward = (rng.random(len(action)) < np.asarray(means)[action]).astype(float)
    ends = np.arange(len(action)) % steps == steps - 1
    return Log(logger[action], reward, ends, np.full(len(action), least), action)


class Tabled(OffPolicyReferee):
    """A contestant's `params` are its probabilities of each action."""

    def __init__(self, rows, bounds=(0, 1)):
        super().__init__(bounds)
        self.rows = rows

    def replay(self, agent):
        return self.rows, Chances(agent.params[self.rows.action])

    def apart(self, one, other):
        return self.rows.apart(one.params, other.params)


def judged(referee, challenger, champion, benchmark=None, **settings):
    rivals = {1: Contestant("line@1", champion)}
    ours = Contestant("line@2", challenger)
    challenge = Challenge(ours, Evaluate(**settings), Seed(0), rivals, benchmark=benchmark)
    return judge(referee, challenge).evaluation
