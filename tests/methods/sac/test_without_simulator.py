"""Lines of `sac` that have only logs and `env.name: spaces`."""

import json
import shutil

import numpy as np
import pytest

import sparring
from sparring.arena.results import Evaluation
from sparring.common.errors import InputError
from sparring.loop.agents import load_reference
from sparring.loop.generation import open_generation
from sparring.loop.stages import offer as importing
from sparring.loop.stages.abandon import abandon
from sparring.store.decisions.writer import Writer
from tests.support import in_process, in_process_json
from tests.support.decisions import DAY, advance, stopped_clock  # noqa: F401
from tests.support.logs import Logs
from tests.support.loop import run_generations, start

RECIPE = """
method: sac
env:
  name: spaces
  observation: {box: {low: 0, high: 1, shape: [2]}}
  action: {discrete: 3}
  action_mask: true
data:
  sources: [logs/]
  columns: {observation: [a, b], mask: [x, y, z], action: offer, reward: bought}
model: {actor_hidden: [32], critic_hidden: [32, 32]}
replay: {batch_size: 32, data_updates: 400}
train: {steps: 4, learning_rate: 0.003}
evaluate: {stall_after: 2, pairs: 8, gate: {pairs: 8, batch: 8}}
"""
OWN = """
import gymnasium as gym
import numpy as np

def first_legal(observation, action_mask):
    return int(np.argmax(action_mask))

def broken(observation):
    return 3

class Shop(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (2,)), gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = self.np_random.random(2, np.float32)
        return self.seen, {}

    def step(self, action):
        return self.seen, float(action == 1 + (self.seen[0] > 0.5)), True, False, {}

    def action_masks(self):
        return np.ones(3, bool)
"""
SCORE = """
import csv, json, os, pathlib
import sparring

policy = sparring.load_policy(os.environ["SPARRING_CHECKPOINT"])
with open(os.environ["SPARRING_SCORES"], "w") as scores:
    for file in sorted(pathlib.Path(os.environ["SPARRING_DATA"]).glob("*.csv")):
        for row in csv.DictReader(file.open()):
            chosen = policy([float(row["a"]), float(row["b"])], action_mask=[1, 1, 1])
            weight = (int(chosen) == int(row["offer"])) / float(row["p"])
            print(json.dumps({"return": weight * float(row["bought"])}), file=scores)
"""


def day(seed, count):
    """Offer 1 sells where `a` is low, 2 where it is high, and 0 never."""
    random = np.random.default_rng(seed)
    return [
        {"a": a, "b": b, "x": 1, "y": 1, "z": 1, "offer": offer, "p": 1 / 3}
        | {"bought": int(offer == 1 + (a > 0.5))}
        for (a, b), offer in zip(
            random.random((count, 2)), random.integers(3, size=count), strict=True
        )
    ]


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARRING_STORE", str(tmp_path / "store"))
    Logs(tmp_path).write("monday.csv", day(0, 600))
    for name, text in {"shop.yaml": RECIPE, "own_shop.py": OWN, "score.py": SCORE}.items():
        (tmp_path / name).write_text(text)
    return lambda *overrides: sparring.load_recipe(tmp_path / "shop.yaml", overrides)


@pytest.mark.slow
def test_an_unjudged_line_trains_on_and_can_be_used_until_a_simulator_judges_it(shop, tmp_path):
    store = tmp_path / "store"
    assert in_process_json("check", tmp_path / "shop.yaml")["env"]["action"]["discrete"] == 3
    line = run_generations(shop(), store, 2)
    abandon(open_generation(start(shop(), store), 0), "a bad night")
    run_generations(shop(), store)
    assert line.manifest(4, "plan").summary["parent"] == line.id(2, "train")
    view = sparring.status("shop")
    assert [row.state for row in view.generations[1:]] == [
        *["unjudged"] * 2,
        "abandoned",
        "unjudged",
    ]
    assert (view.champion, view.head, view.stalled, view.alarms) == (0, 4, False, [])
    assert "evaluate.command" in view.generations[-1].reason
    assert "sparring promote shop@4" in " ".join(in_process("status", "shop").stdout.split())
    in_process("report", "shop", "-o", tmp_path / "page.html")
    assert "Not judged" in (tmp_path / "page.html").read_text()

    in_process("prune", "shop", "--keep", 1, "--yes")
    agent, seen = sparring.load_policy("shop@latest"), [[0.1, 0.5], [0.9, 0.5]]
    assert agent(seen, action_mask=np.ones((2, 3))).tolist() == [1, 2]
    assert agent(seen[0], action_mask=[1, 0, 0]) == 0
    in_process("export", "shop@latest", "-o", tmp_path / "out")
    assert json.loads((tmp_path / "out/policy.json").read_text())["reference"] == "shop@4"
    with pytest.raises(InputError, match=r"still the untrained shop@0\. Name shop@latest"):
        sparring.load_policy("shop")
    assert "simulator" in in_process("play", "shop@4", code=2).stderr
    assert "Nothing can score" in in_process("compare", "shop@0", "shop@4", code=2).stderr
    with pytest.raises(InputError, match=r"upper bound 1\.0, and now has 2\.0"):
        start(shop("env.observation.box.high=2"), store)

    written = RECIPE[: RECIPE.index("env:")] + "env: {id: 'own_shop:Shop'}\n"
    (tmp_path / "shop.yaml").write_text(written + RECIPE[RECIPE.index("data:") :])
    run_generations(shop("train.env_steps=0"), store)
    assert line.registry().champion == 5


@pytest.mark.slow
def test_a_scorer_promotes_over_the_baseline_on_held_out_logs(shop, tmp_path):
    store, held = tmp_path / "store", Logs(tmp_path / "held")
    held.write("sunday.csv", day(1, 300))
    with pytest.raises(InputError, match="own_shop:broken chose 3"):
        start(shop("baseline=own_shop:broken"), store)
    scorer = "evaluate.command=[python, score.py]", f"evaluate.data={held.folder}"
    recipe = shop("baseline=own_shop:first_legal", *scorer)
    line = run_generations(recipe, store)
    found = line.manifest(1, "evaluate").result(Evaluation)
    assert found.champion_scores == {"return": 0}
    assert found.verdict.interval[0] < 1 < found.verdict.interval[1]  # The best policy's true gain.
    assert line.registry().champion == 1
    assert line.manifest(1, "train").summary["replay_size"] == 600
    assert in_process_json("lineage", "shop")["checkpoints"][0]["held_out"]
    in_process("report", "shop", "-o", tmp_path / "page.html")
    Logs(tmp_path).write("monday.csv", day(2, 10))
    shutil.copy(tmp_path / "logs/monday.csv", held.folder)
    with pytest.raises(InputError, match="has the same content as"):
        start(recipe, store)


def test_a_scorers_episodes_do_not_count_against_the_simulators_cap():
    written = {"method": "sac", "env": {"id": "Pendulum-v1"}, "train": {"env_steps": 1000}}
    written |= {"simulator": {"max_steps": 3000}}
    with pytest.raises(InputError, match="too few"):
        sparring.load_recipe(written).try_out()
    assert sparring.load_recipe(written, ["evaluate.command=[score]"]).try_out() == []


@pytest.mark.slow
@pytest.mark.usefixtures("stopped_clock")
def test_a_line_learns_from_what_its_baseline_served_and_the_gate_promotes_it(shop, tmp_path):
    own = "data={sources: [], columns: null}", "baseline=own_shop:first_legal"
    recipe, store = shop(*own, "production={explore: 0.9}"), tmp_path / "store"
    line = run_generations(recipe, store)
    assert line.registry().latest == 0
    explorer = load_reference(line.store, "shop").explorer(recipe.production)
    writer, random = Writer(line, 3600), np.random.default_rng(0)
    for seen in random.random((4, 250, 2), np.float32):
        inputs = {
            "observation/observation": seen,
            "observation/action_mask": np.ones((250, 3), bool),
        }
        answer = explorer.act(inputs, random)
        ids = writer.decide(inputs, answer["action"], answer["probability"], 0, explore=0.9)
        sold = answer["action"] == 1 + (seen[:, 0] > 0.5)
        writer.reward([(each, 1, True) for each in np.array(ids)[sold]])
    writer.close()
    advance(DAY)

    run_generations(recipe, store), run_generations(recipe, store)

    verdict = line.manifest(1, "evaluate").result(Evaluation).verdict
    assert (verdict.gate, line.registry().champion, line.registry().latest) == ("off-policy", 1, 1)
    assert verdict.games + line.manifest(1, "train").summary["replay_size"] == 1000
    assert f"{verdict.games} rows in shop/datasets/log-" in in_process("lineage", "shop").stdout


@pytest.mark.slow
def test_logs_with_probabilities_are_divided_between_training_and_the_gate(shop, tmp_path):
    recipe = shop(
        "data.columns.probability=p", "evaluate.gate.bounds=[0, 1]", "baseline=own_shop:first_legal"
    )
    line = run_generations(recipe, tmp_path / "store")
    verdict = line.manifest(1, "evaluate").result(Evaluation).verdict
    assert (verdict.gate, line.registry().champion) == ("off-policy", 1)
    assert verdict.games + line.manifest(1, "train").summary["replay_size"] == 600
    in_process("verify", "shop")


@pytest.mark.slow
def test_without_bounds_all_rows_are_trained_on_and_the_verdict_asks_for_them(shop, tmp_path):
    line = run_generations(shop("data.columns.probability=p"), tmp_path / "store")
    verdict = line.manifest(1, "evaluate").result(Evaluation).verdict
    assert (verdict.gate, verdict.unjudged) == ("off-policy", True)
    assert "Set evaluate.gate.bounds" in verdict.reason
    assert line.manifest(1, "train").summary["replay_size"] == 600


@pytest.mark.slow
def test_rows_that_another_line_learned_judge_neither_its_fork_nor_its_import(shop, tmp_path):
    own = "data.columns.probability=p", "evaluate.gate.bounds=[0, 1]"
    store, logs = tmp_path / "store", Logs(tmp_path)
    other = run_generations(shop(*own, "name=other"), store)
    logs.write("monday.csv", day(1, 600))
    run_generations(shop(*own), store)

    importing.offer(start(shop(*own, "name=other"), store), "shop@1")

    assert other.manifest(2, "plan").summary["held_out"] == []
    assert start(shop(*own, "name=fork", "start_from=shop@1"), store).held_out == []


@pytest.mark.slow
def test_old_files_are_kept_while_the_world_stands_still_and_dropped_once_it_changes(
    shop, tmp_path
):
    def night(name, seed, world):
        """A controller that mostly makes the offer which sold on Monday."""
        rows = [row for row in day(seed, 1500) if row["bought"] or row["b"] < 0.2]
        sold = [row | {"bought": int(row["offer"] == world(row["a"] > 0.5))} for row in rows]
        Logs(tmp_path).write(name, sold)
        line = run_generations(shop(), tmp_path / "store")
        return line.manifest(line.registry().latest, "train").summary["replay_size"], len(rows)

    run_generations(shop(), tmp_path / "store")
    kept, new = night("tuesday.csv", 1, lambda high: 1 + high)
    assert kept == 600 + new
    kept, new = night("wednesday.csv", 2, lambda high: 2 - high)
    assert kept == pytest.approx(new, rel=0.1)
    agent, seen = sparring.load_policy("shop@latest"), [[0.1, 0.1], [0.9, 0.1]]
    assert agent(seen, action_mask=np.ones((2, 3))).tolist() == [2, 1]
