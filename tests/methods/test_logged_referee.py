"""Rules that are served as the server serves them, and judged by what that logged."""

from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium import spaces

import sparring
from sparring.acting.exploration import Exploration, declared_parts
from sparring.arena.evidence import Challenge, Contestant
from sparring.arena.tournament import judge
from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.export.exploring import Explorer
from sparring.export.models import Model, specs_of
from sparring.methods.logged_referee import LoggedReferee

ENV = {"name": "spaces", "observation": {"box": {}}, "action": {"discrete": 3}}
COLUMNS = {"observation": "a", "action": "offer", "reward": "bought", "probability": "p"}
INPUTS = {
    "observation": np.zeros((3000, 1), np.float32),
    "action_mask": np.tile([True, True, False, True], (3000, 1)),
}


def load(*overrides):
    data = {"sources": ["logs"], "columns": COLUMNS}
    return sparring.load_recipe({"method": "sac", "env": ENV, "data": data}, overrides)


def always(action, space, recipe):
    def run(batch):
        return {"action": np.full((len(batch["observation"]), *space.shape), action, space.dtype)}

    inputs = specs_of({k: v for k, v in INPUTS.items() if k == "observation" or not space.shape})
    model = Model(0, "jax", inputs, specs_of(run(INPUTS)), {}, run)

    def explorer(production):
        return Explorer("rule", model, Exploration(declared_parts(space), production))

    return Contestant(f"always {action}", None, recipe, SimpleNamespace(explorer=explorer))


def logged_by(agent, production, pays):
    explorer = agent.agent.explorer(production)
    answer = explorer.act({key: INPUTS[key] for key in explorer.observed}, np.random.default_rng(0))
    return INPUTS | {
        "action": explorer.exploration.to_policy_form(answer),
        "probability": answer["probability"].astype(np.float32),
        "reward": pays(answer["action"]).ravel(),
        "explore": np.full(3000, production.explore, np.float32),
        "ends": np.ones(3000, bool),
    }


def verdict(recipe, rows, ours, theirs):
    challenge = Challenge(ours, recipe.evaluate, Seed(0), {0: theirs})
    return judge(LoggedReferee(recipe, lambda explorer: rows), challenge).evaluation.verdict


@pytest.mark.parametrize(
    ("space", "actions", "pays", "gain"),
    [
        (spaces.Discrete(4), (1, 0), lambda action: 0.4 + 0.1 * (action == 1), 0.7 * 0.1),
        (spaces.Box(0, 1, (1,)), (0.6, 0.4), lambda action: action, 0.7 * 0.2),
    ],
)
def test_the_gain_is_that_of_the_policies_with_their_exploration(space, actions, pays, gain):
    recipe = load("production={explore: 0.3}")
    ours, theirs = (always(action, space, recipe) for action in actions)
    found = verdict(recipe, logged_by(theirs, recipe.production, pays), ours, theirs)
    assert found.passed
    assert found.interval[0] < gain < found.interval[1]
    assert found.estimate == pytest.approx(gain, rel=0.15)


def test_a_choice_that_the_mask_forbids_is_scored_as_the_one_that_is_served():
    recipe = load("production={explore: 0.3}")
    ours, theirs = (always(action, spaces.Discrete(4), recipe) for action in (2, 1))
    found = verdict(recipe, logged_by(theirs, recipe.production, np.sign), ours, theirs)
    assert "it acts as the champion does" in found.reason


def test_a_log_sorted_by_reward_shows_no_gain_that_is_not_there():
    recipe, random = load("production={explore: 0.9}"), np.random.default_rng(1)
    ours, theirs = (always(action, spaces.Discrete(4), recipe) for action in (1, 0))
    rows = logged_by(theirs, recipe.production, lambda action: random.integers(2, size=len(action)))
    order = np.lexsort([-rows["action"], -rows["reward"]])
    found = verdict(recipe, {key: column[order] for key, column in rows.items()}, ours, theirs)
    assert found.interval[0] < 0 < found.interval[1]


@pytest.mark.parametrize(
    ("space", "override", "words"),
    [
        (spaces.Box(0, 1, (1,)), "seed=0", "real numbers without noise"),
        (spaces.Discrete(4), "evaluate.actions=sampled", "is served sampling"),
        (spaces.Discrete(4), "evaluate.gate.min_probability=0.2", "min_probability is not used"),
    ],
)
def test_the_verdict_says_what_it_could_not_use(space, override, words):
    recipe, logger = load("evaluate.gate.bounds=[0, 1]", override), load("production={}")
    ours, theirs = (always(action, space, recipe) for action in (1, 0))
    rows = logged_by(theirs, logger.production, np.sign) | {"explore": np.zeros(3000)}
    assert words in verdict(recipe, rows, ours, theirs).reason


@pytest.mark.parametrize(
    ("overrides", "judged", "holds_out"),
    [
        ([], True, False),
        (["evaluate.gate.bounds=[0, 1]"], True, True),
        (["production={}", "evaluate.gate={kind: no-worse, margin: 0.1}"], True, True),
        (["production={}", "evaluate.gate.kind=always"], True, False),
        (["production={}", "evaluate.command=[score]"], False, False),
        (["data.columns.next_observation=b"], False, False),
    ],
)
def test_rows_are_held_out_only_where_they_can_decide(overrides, judged, holds_out):
    recipe = load(*overrides)
    assert (recipe.judged_off_policy, recipe.holds_out_rows) == (judged, holds_out)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["data.columns.probability=null", "evaluate.gate.kind=off-policy"], "needs `production`"),
        (["evaluate.gate.score=success"], "there is no score 'success'"),
        (["evaluate.max_steps=5"], "plays no episodes"),
        (["evaluate.gate.kind=paired"], "cannot judge by logged decisions"),
        (["evaluate.command=[score]", "evaluate.gate.min_probability=0.1"], "only the off-policy"),
    ],
)
def test_a_key_that_the_gate_cannot_apply_is_refused(overrides, message):
    with pytest.raises(InputError, match=message):
        load(*overrides)


def own_log(recipe, explore, pays):
    ours, theirs = (always(action, spaces.Discrete(4), recipe) for action in (1, 0))
    rows = logged_by(theirs, load(f"production.explore={explore}").production, pays)
    return rows | {"explore": np.zeros(3000)}, ours, theirs


def test_rounded_probabilities_do_not_promote_an_equal_challenger():
    recipe = load("evaluate.gate.bounds=[0, 1]")
    rows, ours, theirs = own_log(recipe, 0.35, lambda action: np.full(len(action), 0.95))
    rows["probability"] = rows["probability"].round(1)  # 0.117 is written as 0.1.
    found = verdict(recipe, rows, ours, theirs)
    assert found.interval[0] < 0 < found.interval[1]


def test_rows_whose_reward_is_unknown_count_against_the_challenger():
    recipe = load("evaluate.gate={bounds: [0, 1], min_probability: 0.3}")
    rows, ours, theirs = own_log(recipe, 0.9, lambda action: 0.5 + 0.1 * (action == 1))
    lost = (rows["action"] == 1) & (np.arange(3000) % 4 == 0)  # They may all have paid 0.
    assert verdict(recipe, {key: rows[key][~lost] for key in rows}, ours, theirs).passed
    found = verdict(recipe, rows | {"lost": lost}, ours, theirs)
    assert found.interval[0] < 0.75 * 0.6 - 0.5
    assert "cannot be read count against it" in found.reason


def test_without_production_nothing_mends_a_forbidden_choice():
    recipe = load("evaluate.gate.bounds=[0, 1]")
    rows, _, theirs = own_log(recipe, 0.9, np.sign)
    found = verdict(recipe, rows, always(2, spaces.Discrete(4), recipe), theirs)
    assert (found.passed, found.unfit, "does not allow" in found.reason) == (False, True, True)
