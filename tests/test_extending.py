"""The package that docs/extending.md builds, cut out of the page and run."""

import re

import pytest

from tests.support import ROOT, sparring_json
from tests.support.tutorial import cut_out

PAGE = ROOT / "docs/extending.md"


def test_it_uses_only_the_api():
    lines = re.findall(r"^ *(?:from|import) sparring.*", PAGE.read_text(), re.MULTILINE)
    assert {re.match(r"from sparring(\.| import )(\w+)", line)[2] for line in lines} == {"api"}


@pytest.mark.slow
def test_the_documented_environment_and_method_learn_through_the_real_command(tmp_path):
    cut_out(PAGE, tmp_path)
    arguments = tmp_path / "lamps.yaml", "collect.episodes=5", "--store", tmp_path / "store"
    status = sparring_json("run", *arguments, env={"PYTHONPATH": str(tmp_path)})
    untrained, trained = status["generations"]
    assert untrained["scores"]["success"] < 0.7
    assert trained["scores"]["success"] == 1
    assert (status["champion"], trained["episodes"]) == (1, 5)


@pytest.mark.slow
def test_the_documented_method_trains_in_a_gymnasium_environment(tmp_path):
    cut_out(PAGE, tmp_path)
    env = "env.name=gymnasium", "env.id=CartPole-v1"
    arguments = tmp_path / "lamps.yaml", *env, "--smoke", "--store", tmp_path / "store"
    first, second = sparring_json("run", *arguments, env={"PYTHONPATH": str(tmp_path)})[
        "generations"
    ]
    assert first["params_sha256"] != second["params_sha256"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "score", "best"),
    [
        ("actor-critic", "success", 1),
        ("q-learning", "success", 1),
        ("imitate", "validation_error", 0),
    ],
)
def test_the_documented_learners_and_whole_method_learn(tmp_path, name, score, best):
    cut_out(PAGE, tmp_path)
    (tmp_path / "answers.txt").write_text("".join(f"{n % 3} {n % 3}\n" for n in range(1, 301)))
    arguments = tmp_path / f"{name}.yaml", "--store", tmp_path / "store"
    status = sparring_json("run", *arguments, env={"PYTHONPATH": str(tmp_path)})
    untrained, trained = (row["scores"][score] for row in status["generations"])
    assert abs(untrained - best) > 0.3
    assert (trained, status["champion"]) == (best, 1)
