"""Real logs of ZOZOTOWN's recommendations, against the table in their SOURCES.md."""

import re
from functools import cache

import numpy as np
import pytest
import yaml

from sparring.arena.off_policy import Chances, Decisions, Estimate
from sparring.arena.off_policy_gate import OffPolicyReferee
from tests.support import shared
from tests.support.bandits import judged
from tests.support.logs import Logs

COLUMNS = {"observation": "position", "action": "item_id", "reward": "click"}
ITEMS = {"all": 80, "men": 34, "women": 46}


class Replayed(OffPolicyReferee):
    def __init__(self, rows):
        super().__init__([0, 1])
        self.rows = rows

    def replay(self, agent):
        return self.rows, Chances(agent.params)


@cache
def thompson(campaign, draws=30_000):
    """[position, item]"""
    prior = yaml.safe_load(shared("data/open-bandit/prior_bts.yaml").read_text())[campaign]
    drawn = np.random.default_rng(0).beta(prior["alpha"], prior["beta"], (draws, ITEMS[campaign]))
    best = np.argsort(-drawn)[:, :3].T
    return np.array([np.bincount(each, minlength=ITEMS[campaign]) for each in best]) / draws


@pytest.mark.parametrize("campaign", ITEMS)
@pytest.mark.parametrize("logger", ["random", "bts"])
def test_the_estimates_match_and_the_intervals_cover_the_truth(logger, campaign, tmp_path):
    folder, items = shared("data/open-bandit"), ITEMS[campaign]
    table = dict(re.findall(r"\| (\w+-\w+) \| \w+ \| (.*) \|", (folder / "SOURCES.md").read_text()))
    cells = {k: [float(re.sub("[%,]", "", c)) for c in row.split("|")] for k, row in table.items()}
    truth, unbiased, normalised, mean, largest, effective = cells[f"{logger}-{campaign}"]
    loggers_truth = cells[f"{'bts' if logger == 'random' else 'random'}-{campaign}"][0]

    spaces = {"observation": {"box": {"low": 1, "high": 3}}, "action": {"discrete": items}}
    logs = Logs(tmp_path, {"name": "spaces"} | spaces)
    name = f"{logger}-{campaign}.csv.gz"
    (logs.folder / name).write_bytes((folder / name).read_bytes())
    steps = logs.ingest(COLUMNS | {"probability": "propensity_score"}).newest(10_000)
    least = np.full(10_000, 0.9999 / items if logger == "random" else 0)
    rows = Decisions(steps.probability, steps.reward, steps.terminated, least)
    policy = thompson(campaign) if logger == "random" else np.full((3, items), 1 / items)
    chances = policy[steps.observation.astype(int).ravel() - 1, steps.action]

    found = judged(Replayed(rows), chances, steps.probability)
    verdict, weights = found.verdict, Estimate(rows, Chances(chances), (0, 1)).weights
    measured = [100 * (weights * steps.reward).mean(), 100 * found.scores["return"]]
    measured += [verdict.mean_weight, weights.max()]
    close = 0.03 if logger == "random" else 0.002  # Thompson's probabilities are sampled.
    assert measured == pytest.approx([unbiased, normalised, mean, largest], rel=close)
    assert verdict.effective == pytest.approx(effective, rel=close, abs=0.5)
    assert found.intervals["return"][0] < truth / 100 < found.intervals["return"][1]
    assert verdict.interval[0] < (truth - loggers_truth) / 100 < verdict.interval[1]
    assert (verdict.passed, verdict.unjudged) == (False, True)
    assert ("too weak to judge" in verdict.reason) == (name == "bts-women.csv.gz")
