"""A checkpoint acts by its own spaces, recipe and code, at the gate and wherever it is used."""

import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

import sparring
from sparring.acting import episodes
from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.loop.agents import load_reference
from sparring.loop.stages.ingest import begin
from sparring.methods.base import Method
from sparring.methods.socket import open_method
from sparring.recipe.loading import load_recipe
from sparring.store.line import Line
from sparring.store.store import Store
from tests.support import sparring as command
from tests.support import sparring_json
from tests.support.server import serving
from tests.support.tank import PPO, edit, night, write_tank

pytestmark = pytest.mark.slow


@pytest.fixture
def recipe(tmp_path):
    return write_tank(tmp_path / "project")


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


def by_hand(inflow, steps=5):
    level, total = 1.0, 0.0
    for _ in range(steps):
        level = 0.9 * level + inflow(level)
        total -= abs(level - 3)
    return total


def test_the_champion_is_played_and_served_by_the_method_that_trained_it(recipe, store):
    night(recipe, store, "evaluate.gate.kind=always")
    edit(recipe.with_name("linear.py"), "jnp.tanh(", "jax.nn.relu(")
    verdict = night(recipe, store)
    champion, challenger = by_hand(lambda x: np.tanh(-0.3 * x) + 1), by_hand(lambda x: 1)
    assert verdict["estimate"] == pytest.approx(challenger - champion, abs=1e-4)
    old, new = (sparring.load_policy(f"tank@{n}", store) for n in (1, 2))
    assert [old([2.0])[0], new([2.0])[0]] == pytest.approx([np.tanh(-0.6) + 1, 1])


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [("1.0, 2.0, 3.0", "1.0, 4.0, 3.0", "action"), ("1.0, 2.0, 3.0", "0.02, 2.0, 3.0", "observ")],
)
def test_other_spaces_are_refused_before_training_and_a_new_line_takes_the_weights(
    recipe, store, old, new, named
):
    night(recipe, store, "evaluate.gate.kind=always")
    edit(recipe.with_name("tank.py"), old, new)
    with pytest.raises(InputError, match=f"mean: .*{named}.* name=tank-2 start_from=tank@1"):
        night(recipe, store)
    opened = Store.open(str(store))
    assert not Line(opened, "tank").find(2, "plan")
    night(recipe, store, "name=tank-2", "start_from=tank@1")
    source, first, second = (load_reference(opened, n) for n in ("tank@1", "tank-2@0", "tank-2@1"))
    assert first.params["gain"] == source.params["gain"]
    assert source.differences(first)
    assert not first.differences(second)


def test_ingest_compares_spaces_without_loading_weights(recipe, store, monkeypatch):
    ppo = load_recipe(write_tank(recipe.parent, PPO))
    begin(ppo, str(store), "first")
    monkeypatch.setattr(Method, "load_checkpoint", lambda *_: pytest.fail("Weights were loaded."))
    assert begin(ppo, str(store), "second").first == 1


def test_a_policy_needs_no_simulator_and_leaves_the_programs_modules_alone(
    recipe, store, monkeypatch, tmp_path
):
    night(recipe, store, "evaluate.gate.kind=always")
    monkeypatch.setenv("TANK_IS_AWAY", "1")
    edit(recipe.with_name("linear.py"), "jnp.tanh(", "jax.nn.relu(")
    program = (
        "import sys, sparring, linear; path = list(sys.path)\n"
        f"action = sparring.load_policy('tank', {str(store)!r})([2.0])[0]\n"
        "assert sys.modules['linear'] is linear and 'tank' not in sys.modules\n"
        "assert sys.path == path; print(action)"
    )
    run = subprocess.run([sys.executable, "-c", program], cwd=recipe.parent, stdout=subprocess.PIPE)
    assert float(run.stdout) == pytest.approx(np.tanh(-0.6) + 1)
    exported = sparring_json("export", "tank", "-o", tmp_path / "out", "--store", store)
    assert "policy.jaxexport" in exported["files"]


def test_an_installed_method_may_change_as_long_as_its_checkpoints_act_alike(
    recipe, store, monkeypatch
):
    monkeypatch.syspath_prepend(recipe.parent)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def upgrade(old, new):
        edit(recipe.with_name("linear.py"), old, new)
        for name in ("linear", "tank"):
            sys.modules.pop(name, None)

    upgrade("inflow(", "inflow(")
    night(recipe, store, "code=null", "evaluate.gate.kind=always")
    upgrade(
        'jnp.tanh(observation * params["gain"]) + 1',
        '2 * jax.nn.sigmoid(2 * observation * params["gain"])',
    )
    assert sparring.load_policy("tank", store)([2.0])[0] == pytest.approx(np.tanh(-0.6) + 1)
    upgrade("2 * jax.nn.sigmoid", "2.02 * jax.nn.sigmoid")
    for use in (
        lambda: sparring.load_policy("tank", store),
        lambda: night(recipe, store, "code=null"),
    ):
        with pytest.raises(InputError, match=r"changed since tank@1 was trained: it answers \d+"):
            use()
    upgrade("inflow(", "inflow(")


def test_a_secret_in_the_name_of_a_methods_metric_is_not_stored(recipe, store, monkeypatch):
    monkeypatch.setenv("PLANT_TOKEN", token := "made-up-3f9a61c07be2")
    metric = "{'calls/' + __import__('os').environ['PLANT_TOKEN']: 1.0}"
    edit(recipe.with_name("linear.py"), "0.1}), {}", f"0.1}}), {metric}")
    night(recipe, store)
    stored = b"".join(file.read_bytes() for file in store.rglob("*") if file.is_file())
    assert (token.encode() in stored, b"calls/$PLANT_TOKEN" in stored) == (False, True)


def test_a_baseline_is_the_first_champion_at_the_gate_and_on_the_server(recipe, store):
    status = sparring_json(
        "run", recipe, "baseline=tank:fill_up", "generations=2", "--store", store
    )
    first, second, _ = status["generations"]
    rule, network = by_hand(lambda x: min(3 - 0.9 * x, 2)), by_hand(lambda x: np.tanh(-0.3 * x) + 1)
    assert first["scores"]["return"] == pytest.approx(rule, abs=1e-4)
    assert second["verdict"]["estimate"] == pytest.approx(network - rule, abs=1e-4)
    assert (status["champion"], status["head"]) == (0, 2)
    assert sparring.load_policy("tank", store)([2.0]) == pytest.approx([1.2])
    with serving("tank", store) as server:
        generation, outputs = server.infer(observation=[[0.0], [2.0], [9.0]])
    assert (generation, outputs["action"].ravel()) == (0, pytest.approx([2, 1.2, 0]))


def test_a_baseline_gets_observations_with_all_their_digits(recipe, store):
    night(recipe, store, "env.id=tank:Meter", "baseline=tank:last_digit")
    assert sparring.status("tank", store).generations[0].scores["return"] == 1
    assert sparring.load_policy("tank@0", store)([2**30 + 1]) == [1]
    model = load_reference(Store.open(str(store)), "tank@0").model(4)
    seen = np.array([[2**30 + 1]], model.inputs["observation"].dtype)
    assert model.run({"observation": seen})["action"] == [[1]]


def test_a_baseline_that_crashes_is_named_with_its_line(recipe, store):
    edit(recipe.with_name("tank.py"), "[MOST + 1]", "[1 / 0]")
    with pytest.raises(InputError, match=r"tank:flood crashed in tank\.py, line \d+: ZeroDivision"):
        night(recipe, store, "baseline=tank:flood")


def test_a_baseline_that_cannot_act_or_comes_late_starts_nothing(recipe, store):
    with pytest.raises(InputError, match=r"The baseline tank:flood chose \[3.0\]"):
        night(recipe, store, "baseline=tank:flood")
    assert (
        "tank:nothing cannot be loaded"
        in command("check", recipe, "baseline=tank:nothing", code=2).stderr
    )
    night(recipe, store)
    with pytest.raises(InputError, match="began without tank:fill_up"):
        night(recipe, store, "baseline=tank:fill_up")
    with pytest.raises(InputError, match="cannot play a rule"):
        load_recipe("go-small", ["baseline=tank:fill_up"])


def test_episodes_are_judged_whole_unless_the_recipe_cuts_them(recipe, store, monkeypatch):
    def score(gain, steps):
        return by_hand(lambda level: np.tanh(gain * level) + 1, steps)

    cut = night(recipe, store, "env.time_limit=10100", "evaluate.max_steps=3")
    assert cut["estimate"] == pytest.approx(score(-0.3, 3) - score(-0.1, 3), rel=1e-3)
    assert "evaluate.max_steps cut" in str(cut)

    agent = load_reference(Store.open(str(store)), "tank@1")
    method = open_method(load_recipe(recipe, ["env.time_limit=10100"]), agent.store)
    with closing(method.referee(None)) as referee:
        [whole] = referee.run(agent.contestant(), 1, Seed(0))["return"]
        assert (whole, referee.notes()) == (pytest.approx(score(-0.3, 10100), rel=1e-3), [])

    monkeypatch.setattr(episodes, "LONGEST_EPISODE", 50)
    with pytest.raises(InputError, match=r"not ended after 50 steps.*env\.time_limit"):
        night(recipe, store, "env.time_limit=51")
    assert night(recipe, store)["estimate"] is not None  # The next night trains again.
