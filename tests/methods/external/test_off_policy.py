"""A `policy.onnx` is judged by logs, with no scorer."""

import numpy as np
import onnx.parser
import pytest

import sparring
from sparring.arena.results import Evaluation
from sparring.common.errors import InputError
from tests.support import in_process
from tests.support.logs import Logs
from tests.support.loop import run_generations

RECIPE = """
method: external
train: {command: [python, -S, train.py]}
evaluate:
  data: [logs/]
  columns: {observation: [a, b], action: offer, reward: bought, probability: p}
  action: {discrete: 2}
  gate: {bounds: [0, 1]}
"""
TRAIN = """
import os, shutil
if os.path.exists(model := os.environ["SPARRING_GENERATION"] + ".onnx"):
    shutil.copy(model, os.environ["SPARRING_OUTPUT"] + "/policy.onnx")
open(os.environ["SPARRING_OUTPUT"] + "/notes", "w").write(model)
"""
MODEL = """
<ir_version: 8, opset_import: ["": 17]>
policy (float[N, 2] seen) => (int64[N] action) {{ action = {}<axis=1, keepdims=0>(seen) }}
"""


@pytest.fixture
def shop(tmp_path):
    """The larger number sells. Generations 0 and 2 pick the other, and 3 has no model."""
    folder, random = tmp_path / "shop", np.random.default_rng(0)
    rows = [
        {"a": a, "b": b, "offer": offer, "p": 0.5, "bought": int(offer == (b > a))}
        for (a, b), offer in zip(random.random((400, 2)), random.integers(2, size=400), strict=True)
    ]
    Logs(folder).write("sunday.csv", rows)
    for number, name in enumerate(["ArgMin", "ArgMax", "ArgMin"]):
        model = onnx.parser.parse_model(MODEL.format(name))
        (folder / f"{number}.onnx").write_bytes(model.SerializeToString())
    (folder / "train.py").write_text(TRAIN)
    (folder / "shop.yaml").write_text(RECIPE)
    return lambda *overrides: sparring.load_recipe(folder / "shop.yaml", overrides)


def verdict(line, number):
    return line.manifest(number, "evaluate").result(Evaluation).verdict


def test_a_better_model_is_promoted_and_a_worse_or_missing_one_is_not(shop, store, tmp_path):
    line = run_generations(shop(), store, 3)
    better, worse, missing = (verdict(line, number) for number in (1, 2, 3))
    assert line.registry().champion == 1
    assert (better.gate, better.estimate, better.games) == ("off-policy", pytest.approx(1), 400)
    assert (worse.unjudged, worse.interval[1] < -0.5) == (False, True)
    assert missing.unfit
    assert "no policy.onnx" in missing.reason
    in_process("report", "shop", "--store", store, "-o", tmp_path / "page.html")
    lineage = in_process("lineage", "shop", "--store", store).stdout
    for text in (" ".join(lineage.split()), (tmp_path / "page.html").read_text()):
        assert f"effective sample {better.effective:.0f}" in text


def test_it_is_judged_with_the_exploration_that_it_is_served_with(shop, store):
    production = "production={explore: 0.5, action: {discrete: 2}}"
    recipe = shop(production, "evaluate.action=null", "evaluate.gate.bounds=null")
    assert verdict(run_generations(recipe, store), 1).estimate == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("evaluate.gate.bounds=null", "Set evaluate.gate.bounds"),
        ("evaluate.columns.reward=sold", "sold"),
        ("evaluate.columns.probability=offer", "sunday.csv, row"),
    ],
)
def test_logs_that_cannot_judge_say_why(shop, store, override, words):
    found = verdict(run_generations(shop(override), store), 1)
    assert (found.passed, found.unjudged) == (False, True)
    assert words in found.reason


@pytest.mark.parametrize(
    ("override", "key"),
    [
        ("evaluate.columns.probability=null", "evaluate.command"),
        ("evaluate.action=null", "evaluate.action"),
        ("evaluate.timeout_seconds=5", "evaluate.timeout_seconds"),
        ("evaluate.gate.score=profit", "evaluate.gate.score"),
    ],
)
def test_a_recipe_that_cannot_be_judged_is_refused(shop, override, key):
    with pytest.raises(InputError, match=key):
        shop(override)


def write_model(path, signature, body):
    text = f'<ir_version: 8, opset_import: ["": 17]> policy ({signature}) => (int64[N] action)'
    path.write_bytes(onnx.parser.parse_model(f"{text} {{ {body} }}").SerializeToString())


def test_a_challenger_may_name_its_input_otherwise(shop, store, tmp_path):
    write_model(tmp_path / "shop/1.onnx", "float[N, 2] x", "action = ArgMax<axis=1, keepdims=0>(x)")
    assert verdict(run_generations(shop(), store), 1).estimate == pytest.approx(1)


def test_several_inputs_are_filled_by_name(shop, store, tmp_path):
    for number, name in enumerate(["Less", "Greater"]):
        body = f"more = {name}(late, early) action = Cast<to=7>(more)"
        write_model(tmp_path / f"shop/{number}.onnx", "float[N] late, float[N] early", body)
    line = run_generations(shop("evaluate.columns.observation={late: b, early: a}"), store)
    assert verdict(line, 1).estimate == pytest.approx(1)


@pytest.mark.parametrize("order", [1, -1])
def test_exports_that_overlap_are_no_more_evidence(shop, store, tmp_path, order):
    header, *lines = (tmp_path / "shop/logs/sunday.csv").read_text().splitlines(keepends=True)
    (tmp_path / "shop/logs/week.csv").write_text("".join([header, *lines[:300][::order]]))
    assert verdict(run_generations(shop(), store), 1).games == 400


def test_the_rows_of_several_files_add_up(shop, store, tmp_path):
    header, *lines = (path := tmp_path / "shop/logs/sunday.csv").read_text().splitlines(True)
    path.write_text("".join([header, *lines[:150]]))
    path.with_name("monday.csv").write_text("".join([header, *lines[150:]]))
    assert verdict(run_generations(shop(), store), 1).games == 400
