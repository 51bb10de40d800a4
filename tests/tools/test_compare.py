import pytest
from scipy import stats

from sparring.common.errors import InputError
from sparring.recipe.loading import load_recipe
from sparring.tools.compare import compare
from tests.support import sparring
from tests.support.counter import counter, write_project
from tests.support.dial import Dial
from tests.support.loop import run_generations, start

PRICED = """
price = json.loads(os.environ["SPARRING_PARAMS"])["price"]
rows = [{"return": skill * price + seed % 2 / 1e6} for seed in seeds]
"""


def order(result):
    return [place["reference"] for place in result["ranking"]]


def test_external_lines_meet_on_common_fresh_seeds(tmp_path):
    project, store, note = write_project(tmp_path / "p"), tmp_path / "store", tmp_path / "seeds"
    tell = f"print(*seeds, file=open({str(note)!r}, 'a'))"
    line = run_generations(counter(project, score=tell), store)
    run_generations(counter(project, "name=other", gain=3, score=tell), store)
    at_the_gates = set(note.read_text().split())
    note.unlink()

    result = compare(line.store, ["counter@0", "counter", "other", "counter@1"], pairs=20)
    assert order(result) == ["other@1", "counter@1", "counter@0"]
    assert [each["lead"] for each in result["differences"]] == pytest.approx([2, 3, 1])
    assert result["best"] == "other@1"
    assert (result["world"]["reference"], result["caveats"]) == ("other@1", [])
    [seeds] = set(note.read_text().splitlines())
    assert not at_the_gates & set(seeds.split())

    words = "counter@0", "other@0", "evaluate.gate.score=cost", "--pairs", 10, "--store", store
    said = sparring("compare", *words, "--world", "counter").stdout
    assert "No lead is shown for counter@0 over other@0" in said
    assert "in the world of counter@1" in said


def test_the_world_does_not_depend_on_the_generations_named_or_on_their_order(tmp_path):
    project = write_project(tmp_path / "p")
    for price in (10, 1):
        line = run_generations(
            counter(project, f"evaluate.params.price={price}", score=PRICED), tmp_path / "s"
        )

    def first_generation(*references, world=None):
        result = compare(line.store, references, pairs=10, world=world)
        scores = {place["reference"]: place["score"] for place in result["ranking"]}
        return round(scores["counter@1"]), result["world"]["settings"]["evaluate.params"]["price"]

    for references in (["counter@1"], ["counter@2", "counter@1"], ["counter@1", "counter@0"]):
        assert first_generation(*references) == (1, 1)
        assert first_generation(*references, world="counter@1") == (10, 10)
    assert "evaluate.params.price" in compare(line.store, ["counter@1"], pairs=10)["caveats"][0]


def test_an_easier_world_in_params_makes_no_checkpoint_the_best(tmp_path):
    project = write_project(tmp_path / "p")
    for price in (10, 1):
        line = run_generations(counter(project, price=price, score=PRICED), tmp_path / "s")
    result = compare(line.store, ["counter@1", "counter@2"], pairs=10)
    assert result["best"] is None
    assert "counter@2 2, counter@1 1" in result["caveats"][0]
    settled = compare(line.store, ["counter@1", "counter@2"], ["evaluate.params.price=1"], 10)
    assert settled["best"] == "counter@2"


def test_an_edit_that_cripples_a_checkpoint_makes_no_other_the_best(tmp_path):
    project = write_project(tmp_path / "p")
    run_generations(counter(project, gain=100), tmp_path / "s")
    script, crippled = project.with_name("score.py"), "rows = [{'return': 0} for _ in rows]"
    script.write_text(
        script.read_text().replace("with open(", f"if skill == 100: {crippled}\nwith open(")
    )
    line = run_generations(counter(project, gain=-30), tmp_path / "s")
    result = compare(line.store, ["counter@1", "counter@2"], pairs=10)
    assert (order(result)[0], result["best"]) == ("counter@2", None)
    assert any("its own code" in caveat for caveat in result["caveats"])


def test_batches_that_repeat_each_other_count_once(tmp_path):
    score = "rows = [{'return': n * (1 + skill)} for n in range(len(seeds))]"
    recipe = counter(write_project(tmp_path / "p"), "evaluate.gate.batch=5", score=score)
    store = run_generations(recipe, tmp_path / "s").store
    result = compare(store, ["counter@0", "counter@1"], pairs=22)
    expected = stats.ttest_1samp(range(5), 0).confidence_interval()
    assert result["differences"][0]["interval"] == pytest.approx(tuple(expected))
    assert "ignores its seed" in result["caveats"][0]


@pytest.mark.parametrize(
    ("judge", "strengths"), [("match", (400, -400)), ("episode", (3, -3)), ("metric", (-3, 3))]
)
def test_every_kind_of_referee_ranks(dial_method, tmp_path, judge, strengths):
    line = Dial(tmp_path, judge=judge).grow(*strengths)
    result = compare(line.store, ["dial@0", "dial@1", "dial@2"], pairs=60)
    assert (order(result), result["best"]) == (["dial@1", "dial@0", "dial@2"], "dial@1")


@pytest.mark.slow
def test_built_in_lines_keep_their_networks_and_must_share_a_task(tmp_path):
    def line(*overrides):
        return start(load_recipe("memory-cartpole", overrides, smoke=True), tmp_path).line

    store = line().store
    line("name=wide", "model.width=8")
    result = compare(store, ["memory-cartpole-smoke", "wide-smoke"], pairs=12)
    assert all(p["interval"][0] < p["score"] < p["interval"][1] for p in result["ranking"])
    assert not result["caveats"]
    line("name=short", "env.id=CartPole-v0")
    with pytest.raises(InputError, match="do not share a task"):
        compare(store, ["wide-smoke", "short-smoke"])
    line("name=other", "env.id=Acrobot-v1")
    with pytest.raises(InputError, match="mean something else"):
        compare(store, ["wide-smoke", "other-smoke"], world="wide-smoke")
