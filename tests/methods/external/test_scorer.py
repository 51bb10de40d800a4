"""The gate after an edit, and checkpoints and scorers that do not work."""

import json

import pytest

from sparring.arena.faults import RefereeError
from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.loop.agents import load_reference
from sparring.loop.generation import open_generation
from sparring.loop.stages.evaluate import evaluate_or_mend
from sparring.loop.stages.promote import promote
from sparring.loop.stages.train import train
from sparring.methods.socket import open_method
from sparring.store.line import Line
from sparring.store.store import Store
from tests.support.counter import counter
from tests.support.loop import start

PARAMS = "json.loads(os.environ['SPARRING_PARAMS'])"


def night(recipe, store):
    """One generation, as the steps do it. Returns its verdict and the registry."""
    run = start(recipe, store)
    train(work := open_generation(run, 0), run)
    verdict = evaluate_or_mend(work, run).verdict.model_dump()
    promote(work)
    return verdict, run.line.registry()


def edit(project, code):
    """Has the scorer run this code on its `rows`, in place of any earlier edit."""
    script, mark = project.with_name("score.py"), "with open("
    lines = [line for line in script.read_text().splitlines() if not line.endswith("# edit")]
    script.write_text("\n".join(lines).replace(mark, f"{code}  # edit\n{mark}"))


def add(amount):
    return f"rows = [row | {{'return': row['return'] + ({amount})}} for row in rows]"


def test_the_world_reaches_both_commands_and_wins_only_for_the_scorer(project, store, tmp_path):
    tell = f"print(os.environ['SPARRING_PARAMS'], file=open({str(tmp_path / 'told')!r}, 'a'))"
    world = "evaluate.params={env: maze, sim: {wind: 2}}"
    night(counter(project, world, sim={"wind": 1, "dt": 3}, train=tell, score=tell), store)
    trainer, *scorers = map(json.loads, (tmp_path / "told").read_text().splitlines())
    assert (trainer["env"], trainer["sim"]) == ("maze", {"wind": 1, "dt": 3})
    assert scorers
    assert all((each["env"], each["sim"]) == ("maze", {"wind": 2, "dt": 3}) for each in scorers)


@pytest.mark.parametrize(
    ("effect", "gain"),
    [
        ("0 if P['scale'] == 1 else -50 * (skill == 1) - 5 * (skill == 2)", -4),  # It acts by it.
        ("40 * P['scale']", 1),  # An easier world is no gain.
        ("1 / (P['scale'] == max(skill, 1))", 1),  # Each runs only with its own.
    ],
)
def test_the_challenger_must_beat_the_champions_better_params(project, store, effect, gain):
    edit(project, f"P = {PARAMS}; {add(effect)}")
    night(counter(project, scale=1), store)
    verdict, registry = night(counter(project, scale=2), store)
    assert verdict["estimate"] == pytest.approx(gain)
    assert registry.champion == (2 if gain > 0 else 1)
    assert "params.scale" in verdict["reason"]


def test_a_harder_world_in_evaluate_params_is_the_champions_too(project, store):
    edit(project, add(f"-{PARAMS}['wind']"))
    night(counter(project, wind=0), store)
    verdict, _ = night(counter(project, "evaluate.params.wind=30"), store)
    assert (verdict["passed"], verdict["estimate"]) == (True, pytest.approx(1))


@pytest.mark.parametrize(
    ("effect", "step", "gain"),
    [
        ("-50 * (skill == 1)", -2, -2),  # The edit cripples the champion alone.
        ("1 / (skill != 1) - 1", -2, -2),  # The new scorer cannot load the champion.
        ("-50", 2, -48),  # A harder world looks the same.
        ("50", -2, -2),  # An easier one is no gain.
    ],
)
def test_an_edit_of_the_scorer_leaves_the_true_gain(project, store, effect, step, gain):
    night(counter(project), store)
    edit(project, add(effect))
    verdict, registry = night(counter(project, "evaluate.collapse=null", gain=step), store)
    assert verdict["estimate"] == pytest.approx(gain)
    assert registry.champion == (2 if gain > 0 else 1)
    assert "recipe in code" in verdict["reason"]


def summary(store, generation):
    return Line(Store.open(str(store)), "counter").manifest(generation, "evaluate").summary


def alarms(store, generation):
    return {alarm["kind"]: alarm["text"] for alarm in summary(store, generation)["alarms"]}


def test_a_harder_world_in_the_code_is_an_alarm_and_no_collapse(project, store):
    night(counter(project, gain=100), store)
    edit(project, add(-500))
    verdict, registry = night(counter(project, gain=1), store)
    assert (verdict["passed"], registry.head) == (False, 2)
    assert "sparring promote counter@2" in alarms(store, 2)["blocked"]
    assert "only if the edit of code" in alarms(store, 2)["fallen"]


def test_the_champion_plays_its_own_code_with_tonights_params(project, store):
    edit(project, add(f"-{PARAMS}['wind']"))
    night(counter(project, wind=50), store)
    edit(project, add(f"-{PARAMS}['wind'] - 90 * (skill == 1)"))
    verdict, _ = night(counter(project, wind=0, gain=-1), store)
    assert (verdict["passed"], verdict["estimate"]) == (False, pytest.approx(-1))


@pytest.mark.parametrize("declared", [True, False])
def test_params_raise_an_alarm_only_where_they_may_be_the_world(project, store, declared):
    more = ["evaluate.floors=[{score: return, at_least: -100}]"]
    more += ["evaluate.params.wind=0"] * declared
    edit(project, add(f"-500 * (0 < skill != {PARAMS}['scale'])"))
    night(counter(project, *more, scale=1), store)
    night(counter(project, *more, scale=2), store)
    assert (summary(store, 2)["champion_scores"]["return"] > 0) == declared
    if declared:
        assert not alarms(store, 2)
    else:
        assert "only if the edit of params.scale" in alarms(store, 2)["floor"]


@pytest.mark.parametrize("more", [["evaluate.params.wind=0"], []])
def test_a_param_that_wipes_the_weights_is_a_collapse(project, store, more):
    edit(project, add(f"skill * ({PARAMS}['scale'] - 1)"))
    wipe = "skill *= params['scale']"
    night(counter(project, *more, gain=100, scale=1, train=wipe), store)
    verdict, registry = night(counter(project, *more, gain=100, scale=0, train=wipe), store)
    assert (verdict["unfit"], registry.head) == (True, 1)


def test_a_changed_command_cannot_cripple_the_champion(project, store):
    edit(project, "import sys; " + add("-50 * (skill == 1) * len(sys.argv[1:])"))
    night(counter(project), store)
    recipe = counter(project, "evaluate.command=[python, -S, score.py, --new]", gain=-1)
    verdict, _ = night(recipe, store)
    assert (verdict["passed"], verdict["estimate"]) == (False, pytest.approx(-1))
    assert "evaluate.command" in verdict["reason"]


@pytest.mark.parametrize(("skill", "said"), [("float('nan')", "not finite"), ("'x'", "TypeError")])
def test_an_unscorable_checkpoint_costs_one_night(project, store, skill, said):
    recipe = counter(project, train=f"if os.environ['SPARRING_GENERATION'] == '1': skill = {skill}")
    verdict, registry = night(recipe, store)
    assert said in verdict["reason"]
    assert (registry.champion, registry.head) == (0, 0)
    assert night(recipe, store)[1].champion == 2


@pytest.mark.parametrize("nights_before", [0, 1])
def test_a_typo_fails_every_run_until_it_is_mended_and_loses_nothing(project, store, nights_before):
    for _ in range(nights_before):
        night(counter(project), store)
    edit(project, "rowz")
    for _ in range(2):
        with pytest.raises(RefereeError, match="name 'rowz' is not defined"):
            night(counter(project), store)
    edit(project, "rows")
    assert night(counter(project), store)[1].champion == nights_before + 1


def test_a_challenger_waits_for_a_simulator_and_outlives_a_blip(project, store, tmp_path):
    away, blip = tmp_path / "away", tmp_path / "blip"
    edit(project, f"assert not os.path.exists({str(away)!r}), 'no simulator'")
    recipe = counter(
        project, score=f"if skill and not os.path.exists(b := {str(blip)!r}): os.mkdir(b); 1 / 0"
    )
    away.touch()
    blip.mkdir()
    with pytest.raises(RefereeError, match="no simulator"):
        night(recipe, store)
    away.unlink()
    blip.rmdir()
    verdict, registry = night(recipe, store)
    assert registry.champion == 1
    assert "failed once" in verdict["reason"]


def test_a_bad_checkpoint_on_the_night_of_a_new_format_is_loud_and_stops_nothing(project, store):
    night(counter(project), store)
    edit(project, "assert skill != 1, 'an old format'")
    with pytest.raises(InputError, match="not finite"):
        night(counter(project, train="skill = float('nan')"), store)
    assert night(counter(project), store)[1].champion == 3


def test_a_batch_too_large_for_a_variable_is_split(project, store):
    run = start(counter(project, "evaluate.gate={pairs: 20000, batch: 20000}"), store)
    work = open_generation(run, 0)
    referee = open_method(run.recipe, work.store).referee(work.experience)
    agent = load_reference(work.store, "counter@0").contestant()
    returns = referee.run(agent, 20_000, Seed(1))["return"]
    referee.close()
    assert returns == pytest.approx(
        Seed(1).numpy().choice(2**31, 20_000, replace=False) % 1000 / 10
    )
