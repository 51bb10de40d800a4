"""The chain of evaluation metrics."""

from contextlib import closing

import numpy as np
import pytest

from sparring.arena.evidence import Challenge, Contestant
from sparring.arena.metrics import run_chain
from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.methods.base import build_method
from sparring.recipe.loading import load_recipe
from sparring.recipe.sections.evaluation import Evaluate
from sparring.recipe.sections.metrics import Metric
from tests.support.agents import gymnasium, random_params, recipe
from tests.support.referees import ErrorReferee, ScriptedReferee


def chain(batches, *metrics):
    return run_chain([Metric(**metric) for metric in metrics], batches, {"rate": 0.5})


def test_a_chain_merges_batches_of_any_size():
    whole = {
        "action": np.array([0, 1, 1, 2]),
        "target": np.array([0, 1, 0, 1]),
        "context": np.array([7, 7, 7, 8]),
        "value": np.array([1, 2, 6, np.nan]),
    }
    parts = [slice(0, 0), slice(0, 1), slice(1, 4)]
    results, missing = chain(
        [{name: values[part] for name, values in whole.items()} for part in parts],
        {"name": "accuracy"},
        {"name": "accuracy", "by": "context"},
        {"name": "confusion"},
        {"name": "mean", "field": "value", "by": "context"},
        {"name": "mean", "field": "reward"},
        {"name": "store", "field": "value"},
        {"name": "schedules"},
    )
    assert missing == {"reward"}
    assert results == {
        "accuracy": 0.5,
        "accuracy/context=7": 2 / 3,
        "accuracy/context=8": 0,
        "confusion": [[1, 1, 0], [0, 1, 1], [0, 0, 0]],
        "mean/value/context=7": 3,
        "mean/value/context=8": None,
        "store/value": [1, 2, 6, None],
        "schedules/rate": 0.5,
    }


def test_every_step_in_a_host_environment_is_a_record():
    method = build_method(recipe(gymnasium("Counter"), model={"kind": "none"}))
    agent = Contestant("agent", random_params(method.initial_state).params)
    with closing(method.referee(None)) as referee:
        results, missing = chain(
            referee.records(agent, 2, Seed(0)),
            {"name": "store", "field": "step"},
            {"name": "mean", "field": "reward"},
            {"name": "mean", "field": "value"},
            {"name": "accuracy"},
        )
    assert missing == {"target"}
    assert (results["store/step"], results["mean/reward"]) == ([0, 0, 1, 1, 2, 2], 1)
    seen, memory = np.float32([[0], [1], [2]]), ()
    values = method.policy().distribution_and_value(agent.params, memory, seen)[1]
    assert results["mean/value"] == pytest.approx(float(values.mean()), abs=1e-5)


def test_games_and_held_out_measures_are_records_too():
    agent = Contestant("agent", {"strength": 0.25})
    settings = Evaluate(pairs=1, gate={"kind": "always", "batch": 1}, opponents=["random"])
    referee = ScriptedReferee([(1, 0.5), (1, 1)])
    played = referee.gather(Challenge(agent, settings, Seed(0), {3: agent})).records()
    assert chain(played, {"name": "mean", "field": "points", "by": "opponent"})[0] == {
        "mean/points/opponent=champion": 0.75,
        "mean/points/opponent=random": 1,
    }
    measured = ErrorReferee().gather(Challenge(agent, Evaluate(), Seed(0))).records()
    found = chain(measured, {"name": "mean", "field": "validation_error"})[0]
    assert found == {"mean/validation_error": 0.25}


@pytest.mark.parametrize(
    ("name", "metrics", "message"),
    [
        ("go-small", "{name: accuracy}", "no field 'action'. They have: points, opponent"),
        ("go-small", "{name: mean, field: opponent}", "names, not numbers"),
        ("meta-chain", "{name: mean, field: rewards}", "no field 'rewards'. They have: step"),
        ("memory-tmaze", "{name: mean}", "'mean' needs a field"),
        ("memory-tmaze", "{name: schedules}, {name: schedules}", "listed twice"),
    ],
)
def test_mistakes_are_named(name, metrics, message):
    with pytest.raises(InputError, match=message):
        load_recipe(name, [f"evaluate.metrics=[{metrics}]"])
