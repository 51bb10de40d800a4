"""Whole sweeps of a program whose score is known."""

import json
import uuid
from dataclasses import replace

import pytest
import yaml

from sparring.arena.referees import EpisodeReferee
from sparring.backends.argo.backend import ArgoBackend
from sparring.backends.kubeflow.dag import compile_pipeline
from sparring.common.errors import InputError
from sparring.loop.executor import execute, in_waves
from sparring.loop.generation import Generation
from sparring.loop.graph import Graph
from sparring.loop.outcome import has_succeeded
from sparring.loop.stages.evaluate import evaluate
from sparring.loop.task import Task
from sparring.methods.external.settings import ExternalRecipe
from sparring.recipe.base import SettingError
from sparring.recipe.loading import load_recipe
from sparring.reporting.page.render import render_report
from sparring.reporting.sweeps import results
from sparring.store.line import Line, resolve
from sparring.store.lineage import trace
from sparring.store.records.checksummed_json import seal
from sparring.store.store import Store
from sparring.store.sweeps import Round, SweepRecords
from sparring.store.upkeep.prune import prune
from sparring.store.upkeep.verify import verify
from sparring.tools.lines import list_lines
from sparring.tools.status import sweep_status
from tests.support import sparring, sparring_json
from tests.support.browser import chromium, opened
from tests.support.counter import write_project
from tests.support.loop import InThisProcess, run_generations, start

# Kills the command, which is this program's third ancestor, the first time that it gets here.
KILL = """
if params["gain"] == 200 and not os.path.exists({mark!r}):
    open({mark!r}, "w").close()
    pid = os.getpid()
    while b"sweep" not in open(f"/proc/{{pid}}/cmdline", "rb").read().split(b"\\0"):
        pid = int(open(f"/proc/{{pid}}/stat").read().rpartition(")")[2].split()[1])
    os.kill(pid, 9)
assert params["gain"] != 13, "unlucky"
"""


@pytest.fixture
def write(tmp_path):
    write_project(tmp_path / "p")

    def write(sweep, **more):
        path = tmp_path / "p/gains.yaml"
        path.write_text(yaml.safe_dump({"recipe": "counter.yaml", "sweep": sweep} | more))
        return path

    return write


@pytest.mark.slow
def test_a_grid_outlives_a_kill_and_a_failing_trial_and_its_winner_goes_on(write, tmp_path):
    store, kill = ["--store", tmp_path / "s"], KILL.format(mark=str(tmp_path / "mark"))
    settings = {"params.gain": [13, 1, 200]}
    file = write({"settings": settings, "seeds": 2}, params={"train": kill})
    sparring("sweep", file, *store, code=-9)
    found = sparring_json("sweep", file, "-o", tmp_path / "best.yaml", *store)

    assert [(t["settings"]["params.gain"], t["seed"]) for t in found["trials"]] == [
        (gain, seed) for gain in (13, 1, 200) for seed in (0, 1)
    ]
    assert all("unlucky" in t["failure"] and t["score"] is None for t in found["trials"][:2])
    scores = [trial["score"] for trial in found["trials"][2:]]
    assert [scores[2] - scores[0], scores[3] - scores[1]] == pytest.approx([199, 199])
    best = found["best"]
    assert (best["settings"], best["shown"]) == ({"params.gain": 200}, True)
    assert best["interval"][0] < 250 < best["interval"][1]
    assert found["last_run"]["state"] == "succeeded"
    lines = list_lines(Store.open(str(store[1])))
    assert {each["latest"] for each in lines if "t0" not in each["name"]} == {1}
    assert "gains" not in [each["name"] for each in lines]

    assert load_recipe(tmp_path / "best.yaml").params["gain"] == 200
    offered = sparring_json("import", file.with_name("counter.yaml"), best["reference"], *store)
    assert offered["champion"] == 1
    trail = trace(Line(Store.open(str(store[1])), "counter"), 1).checkpoints
    assert [each["reference"] for each in trail[:2]] == ["counter@1", best["reference"]]

    refused = sparring("sweep", file, "sweep.seeds=3", *store, code=2).stderr
    assert "began with another sweep.seeds" in refused
    assert "Best: params.gain=200." in sparring("sweep", file, "--results", *store).stdout


@pytest.mark.slow
def test_a_worse_member_goes_on_from_a_better_one_which_retention_spares(write, tmp_path):
    sweep = {"strategy": "population", "settings": {"params.gain": [1, 2, 4]}, "seeds": 1}
    # No challenger is promoted, so nothing else would keep a parent.
    never = {"gate": {"kind": "threshold", "threshold": 1e9}}
    file = write(sweep, generations=2, retention={"keep_generations": 1}, evaluate=never)
    store = Store.open(str(tmp_path / "s"))
    first = sparring_json("sweep", file, "-o", tmp_path / "best.yaml", "--store", store.uri)
    assert first["best"]["settings"] is None
    assert "the checkpoint gains-t2-s0@2" in first["conclusion"]
    assert load_recipe(tmp_path / "best.yaml").start_from == first["best"]["reference"]
    assert (first["best"]["reference"], first["trials"][0]["generations"]) == ("gains-t2-s0@2", 2)
    second, taken, _ = trace(Line(store, "gains-t0-s0"), 2).checkpoints
    assert taken["reference"] == "gains-t2-s0@1"
    assert not taken["pruned"]
    assert {step["run_id"] for step in second["steps"] + taken["steps"]} == {first["run_id"]}
    assert trace(Line(store, "gains-t1-s0"), 1).checkpoints[0]["pruned"]
    gain = first["trials"][0]["settings"]["params.gain"]
    assert second["scores"]["cost"] == 4 + gain
    assert second["changed"] == ({} if gain == 4 else {"params.gain": [4, 2]})

    # A damaged record is made again, and a second run adds generations.
    store.objects.put("sweeps/gains/rounds/000002.json", b"{")
    assert sparring_json("run", file, "--store", store.uri)["best"] == first["best"]
    sparring("sweep", file, "--store", store.uri)
    assert {each["generations"] for each in sweep_status(store, "gains")["trials"]} == {4}
    assert not verify(Line(store, "gains-t0-s0")).problems

    sparring("report", "gains", "-o", tmp_path / "sweep.html", "--store", store.uri)
    both = "gains-t0-s0", "gains-t1-s0", "-o", tmp_path / "two.html", "--store", store.uri
    sparring("report", *both)
    with chromium() as browser:
        with opened(browser, tmp_path / "sweep.html") as page:
            assert "t0-s0@2 from gains-t2-s0@1" in page.locator("#tree .tone1").first.text_content()
            assert page.locator("#ranking tbody tr").count() == 3
        with opened(browser, tmp_path / "two.html") as page:
            assert page.locator("#ranking tbody tr").count() == 2


@pytest.mark.parametrize(
    ("sweep", "said"),
    [
        ({"settings": {"train.comand": [["a"]]}}, "gains.yaml:.*train.comand.*train.command"),
        ({"settings": {"evaluate.pairs": [5, -1]}}, "evaluate.pairs must be .* not -1"),
        ({"settings": {"seed": [1, 2]}}, "seed must be the same in all trials"),
        ({"settings": {"params.x": {"uniform": [0, 1]}}}, "params.x is a range. Use random"),
        ({"settings": {"params.x": {"log_uniform": [0, 1]}}}, "0 < LOW < HIGH"),
        ({"settings": {"params.x": [1]}, "strategy": "tpe"}, "how many settings to draw"),
        ({"settings": {"params.x": [1]}, "seed": 3}, "Did you mean sweep.seeds"),
        ({"settings": {"params.x": list(range(400))}}, "at most 331"),
        ({"settings": {"params.x": [1, 2]}, "fresh_seeds": 10**9}, "fresh_seeds"),
        ({"settings": {"start_from": ["a", "b"]}}, "start_from must be the same"),
        ({"settings": {"evaluate.gate": [{"score": "cost"}, {}]}}, "gate.score must be the same"),
        (
            {"settings": {"evaluate.params.wind": [0, 1]}},
            "wind .* different worlds",
        ),
    ],
)
def test_a_bad_sweep_is_refused_before_any_work(write, sweep, said):
    with pytest.raises(InputError, match=said):
        load_recipe(write(sweep))


@pytest.mark.parametrize(
    ("key", "values", "fixed"),
    [("time_limit", [20, 200], "200"), ("options.g", [5, 10], "9.8")],
)
def test_trials_may_train_in_several_worlds_but_are_scored_in_one(tmp_path, key, values, fixed):
    given = {"method": "ppo", "env": {"id": "Pendulum-v1"}}
    file = tmp_path / "arms.yaml"
    file.write_text(json.dumps(given | {"sweep": {"settings": {f"env.{key}": values}}}))
    with pytest.raises(InputError, match=f"different worlds.* set evaluate.env.{key} "):
        load_recipe(file)
    assert load_recipe(file, [f"evaluate.env.{key}={fixed}"]).sweep.count == 2


class InProcess:
    """A sweep's steps without their processes. `shards` take their turns, as pods might."""

    def __init__(self, store, shards=(None,)):
        self.store, self.shards = str(store), shards

    def sweep(self, file, between=lambda: None):
        request = Task("report", self.store, uuid.uuid4().hex, recipe := load_recipe(file))
        for [[task]] in in_waves(request, Graph.of(recipe).steps):
            if task.stage == "trials":
                between()
            for shard in self.shards if task.stage == "trials" else [None]:
                execute(InThisProcess(), [[[replace(task, shard=shard)]]])
        assert has_succeeded(Line(Store.open(self.store), recipe.name), request.run_id)
        return results(SweepRecords(Store.open(self.store), recipe.name).newest())


QUICK = {"gate": {"kind": "always"}, "pairs": 4}
FEW = {"seeds": 1, "fresh_seeds": 2}


@pytest.mark.slow
def test_the_last_shard_confirms_the_setting_that_replaces_a_finalist(write, tmp_path):
    # With a gain of 30, only the first seed keeps the floor.
    mark = str(tmp_path / "mark")
    train = f"if skill == 30: skill += 99 * os.path.exists({mark!r}); open({mark!r}, 'w')"
    file = write(
        FEW | {"settings": {"params.gain": [10, 20, 30, 99]}, "parallel": 2},
        params={"train": train},
        evaluate=QUICK | {"floors": [{"score": "cost", "at_most": 50}]},
    )
    found = InProcess(tmp_path / "s", (1, 0)).sweep(file)
    best = found["best"]
    assert (best["settings"], best["runner_up"]) == ({"params.gain": 20}, {"params.gain": 10})
    states = {row["settings"]["params.gain"]: row["state"] for row in found["ranking"]}
    assert next(iter(states.items())) == (20, "trained")
    assert states == {10: "trained", 20: "trained", 30: "ruled out", 99: "ruled out"}
    assert {t["settings"]["params.gain"] for t in found["confirmation"]} == {10, 20, 30}


def test_a_sweep_whose_settings_all_break_a_floor_may_go_on(write, tmp_path):
    floors = {"floors": [{"score": "cost", "at_least": 2}]}
    file = write(FEW | {"settings": {"params.gain": [1]}}, evaluate=QUICK | floors)
    found = InProcess(tmp_path / "s").sweep(file)
    assert (found["best"], "cost is 1" in found["conclusion"]) == (None, True)
    assert InProcess(tmp_path / "s").sweep(file)["best"]["reference"] == "gains-t0-s0@2"


def test_a_member_that_breaks_a_floor_gives_way_to_one_that_scores_less(write, tmp_path):
    sweep = {"strategy": "population", "settings": {"params.gain": [1, 9]}, "seeds": 1}
    floors = {"floors": [{"score": "cost", "at_most": 5}]}
    found = InProcess(tmp_path / "s").sweep(write(sweep, generations=2, evaluate=QUICK | floors))
    store = Store.open(str(tmp_path / "s"))
    assert trace(Line(store, "gains-t1-s0"), 2).checkpoints[1]["reference"] == "gains-t0-s0@1"
    line, generation = resolve(store, found["best"]["reference"])
    assert line.manifest(generation, "evaluate").summary["scores"]["cost"] == 2


@pytest.mark.slow
def test_all_trials_start_from_one_checkpoint_which_is_kept(write, tmp_path):
    store, nightly = tmp_path / "s", load_recipe(tmp_path / "p/counter.yaml", ["params.gain=0"])
    line = run_generations(nightly, store)

    def another_night():
        run_generations(nightly, store)
        prune(line, 1, apply=True)

    sweep = FEW | {"settings": {"params.gain": [1]}}
    file = write(sweep, start_from="counter@latest", evaluate=QUICK)
    for _ in range(2):
        found = InProcess(store).sweep(file, another_night)
    lines = [Line(line.store, each["line"]) for each in found["trials"] + found["confirmation"]]
    assert {each.manifest(0, "plan").summary["parent"] for each in lines} == {line.id(1, "train")}
    assert found["start"] == "counter@1"


@pytest.mark.slow
def test_a_sweep_of_an_earlier_release_goes_on_as_it_began(write, tmp_path):
    store = tmp_path / "s"
    line = run_generations(nightly := load_recipe(tmp_path / "p/counter.yaml"), store)
    sweep, records = FEW | {"settings": {"params.gain": [1]}}, SweepRecords(line.store, "gains")
    InProcess(store).sweep(write(sweep, start_from="counter", evaluate=QUICK))
    fields = {"release": True, "start": True, "trials": {"__all__": {"read", "flaw"}}}
    old = Round(**records.newest().model_dump(exclude=fields))
    line.store.objects.put(f"sweeps/gains/rounds/{old.number:06d}.json", seal(old))
    assert run_generations(nightly, store).registry().champion == 2

    new_default = QUICK | {"pairs": 5}
    found = InProcess(store).sweep(write(sweep, start_from="counter", evaluate=new_default))
    assert (found["start"], found["best"]["reference"]) == ("counter@1", "gains-t0-s0@2")
    assert Line(line.store, "gains-t0-s0").manifest(2, "plan").recipe["evaluate"]["pairs"] == 4
    with pytest.raises(InputError, match="began with another generations"):
        InProcess(store).sweep(write(sweep, start_from="counter", evaluate=QUICK, generations=2))


def test_members_must_fit_each_others_checkpoints():
    sweep = {"strategy": "population", "settings": {"model.width": [8, 16]}}
    with pytest.raises(InputError, match=r"model\.width must be the same in all"):
        load_recipe("memory-cartpole", [f"sweep={json.dumps(sweep)}"])


def test_each_round_is_a_step_with_shards_and_too_many_are_refused(write):
    sweep = {"strategy": "population", "settings": {"params.gain": [1, 2, 4]}}
    recipe = load_recipe(write(sweep, generations=2))
    tasks = yaml.safe_load(ArgoBackend.compile(recipe, "s3://b/s"))["spec"]["templates"][0]["dag"]
    shape = [(t["name"], t.get("withSequence"), t.get("dependencies")) for t in tasks["tasks"][1:]]
    assert shape == [
        ("trials", {"count": 4}, ["ingest"]),
        ("select", None, ["trials"]),
        ("trials-2", {"count": 4}, ["select"]),
        ("select-2", None, ["trials-2"]),
    ]
    assert "select 2 of 2" in compile_pipeline(recipe, "s3://b/s")
    with pytest.raises(InputError, match=r"at most generations=(\d+)") as refused:
        ArgoBackend.compile(load_recipe(write(sweep, generations=250)), "s3://b/s")
    fits = int(str(refused.value).partition("generations=")[2].partition(",")[0])
    assert ArgoBackend.compile(load_recipe(write(sweep, generations=fits)), "s3://b/s")


@pytest.mark.slow
def test_a_trial_is_ranked_by_every_episode_that_it_played(write, tmp_path):
    # Only the gate's fresh seeds can meet this disaster, since the scores are of one episode.
    score = "rows = [{'return': skill - 1000 * (skill == 2 and s % 20 == 0)} for s in seeds]"
    gate = {"kind": "always", "pairs": 200, "batch": 200}
    sweep = {"settings": {"params.gain": [1, 2]}, "seeds": 1, "parallel": 1}
    file = write(sweep, params={"score": score}, evaluate={"pairs": 1, "gate": gate})
    found = sparring_json("sweep", file, "--store", tmp_path / "s")
    assert found["best"]["settings"] == {"params.gain": 1}


@pytest.mark.slow
def test_the_second_trial_meets_the_gate_first_and_none_stores_a_page(write, tmp_path, monkeypatch):
    monkeypatch.setattr(ExternalRecipe, "runs_in_process", True)
    note = f"open({str(tmp_path / 'order')!r}, 'a').write(f'{{}} {{{{skill}}}}\\n')"
    params = {"train": note.format("train")}
    evaluate = QUICK | {"params": {"score": note.format("score")}}
    file = write(FEW | {"settings": {"params.gain": [1, 2]}}, params=params, evaluate=evaluate)
    found = InProcess(tmp_path / "s").sweep(file)
    order = (tmp_path / "order").read_text().splitlines()
    assert (order[0], order[order.index("train 2") - 1]) == ("train 1", "score 0")
    assert found["trials"][1]["score"] - found["trials"][0]["score"] == pytest.approx(1)
    assert not list((tmp_path / "s").rglob("report.html"))
    assert "gains-t1-s0" in render_report(Line(Store.open(str(tmp_path / "s")), "gains-t1-s0"))


def test_a_wrong_setting_does_not_close_generation_0(write, tmp_path, monkeypatch):
    def refuse(referee, challenge):
        raise SettingError("max_steps", "an episode never ends")

    monkeypatch.setattr(EpisodeReferee, "gather", refuse)
    run = start(load_recipe(tmp_path / "p/counter.yaml"), tmp_path / "s")
    assert "never ends" in evaluate(Generation(run.line, 0, run.id)).summary["verdict"]["reason"]
