"""Collecting the next generation while this one trains."""

import shutil

import pytest

from sparring.backends.argo.manifests import build_workflow
from sparring.backends.kubeflow.dag import compile_pipeline
from sparring.backends.local.runner import run_recipe
from sparring.common.errors import ConflictError, InputError
from sparring.loop import parameters
from sparring.loop.executor import in_waves
from sparring.loop.generation import open_ahead, open_generation
from sparring.loop.graph import Graph
from sparring.loop.outcome import OrchestratorReport, judge
from sparring.loop.run import Run, provenance
from sparring.loop.stages.abandon import abandon_unfinished
from sparring.loop.stages.collect import catch_up, collect
from sparring.loop.task import Task
from sparring.recipe.loading import load_recipe
from sparring.store.leases import find_lease, renew
from sparring.store.line import Line
from sparring.store.outcomes import record_failure
from sparring.store.records.plan import Plan
from sparring.store.store import Store
from sparring.store.upkeep import history
from sparring.store.upkeep.prune import prune
from sparring.store.upkeep.verify import verify
from sparring.tools.reproduce import reproduce
from sparring.tools.status import line_status
from tests.support import in_process_json
from tests.support.kubeflow import documents
from tests.support.loop import run_generations, start, tiny_go

slow = pytest.mark.slow
OVERLAPPED = [
    ["collect 0"],
    ["collect 1", "train 0 evaluate 0 promote 0"],
    ["collect 2", "train 1 evaluate 1 promote 1"],
    ["train 2"],
    ["evaluate 2"],
    ["promote 2"],
]


def lagging(*overrides):
    return tiny_go("collect.lag=1", "evaluate.gate.kind=always", "train.window=3", *overrides)


def on_a_cluster(*overrides):
    return load_recipe("go-small", ["collect.lag=1", "generations=3", *overrides])


def lanes(recipe, steps):
    waves = in_waves(Task("report", "s", "run", recipe), [s for s in steps if s.stage != "ingest"])
    return [[" ".join(f"{t.stage} {t.offset}" for t in lane) for lane in wave] for wave in waves]


def test_here_and_in_one_pod_collection_runs_beside_training_and_judging():
    recipe = on_a_cluster("cluster.pack=run")
    assert lanes(recipe, Graph.of(recipe, packed=False).steps) == OVERLAPPED
    assert lanes(recipe, Graph.of(recipe).steps[1].parts) == OVERLAPPED
    recipe = on_a_cluster("cluster.pack=generation")
    assert lanes(recipe, Graph.of(recipe).steps[2].parts) == [OVERLAPPED[2]]


def test_on_argo_collection_waits_only_for_its_player_and_the_collection_before():
    [run, *_] = build_workflow(on_a_cluster(), "gs://b/s")["spec"]["templates"]
    assert {task["name"]: set(task.get("dependencies", [])) for task in run["dag"]["tasks"]} == {
        "collect": set(),
        "collect-2": {"collect"},
        "train": {"collect"},
        "collect-3": {"train", "collect-2"},
        "train-2": {"train", "collect-2"},
        "train-3": {"train-2", "collect-3"},
    }


def test_on_kubeflow_a_loop_of_shards_waits_for_the_same():
    spec = documents(compile_pipeline(on_a_cluster("collect.shards=2"), "gs://b/s"))[0]
    tasks = spec["components"]["comp-exit-handler-1"]["dag"]["tasks"]
    names = {key: task["taskInfo"]["name"].removesuffix(" of 3") for key, task in tasks.items()}
    needs = {names[k]: {names[n] for n in t.get("dependentTasks", [])} for k, t in tasks.items()}
    assert needs["collect 2"] == {"ingest", "collect 1"}
    assert needs["collect 3"] == {"generation 1", "collect 2"}
    assert needs["generation 2"] == {"generation 1", "collect 2"}


def test_a_clone_cannot_change_the_lag():
    with pytest.raises(InputError, match=r"collect\.lag would change the pipeline's shape"):
        parameters.unpack(parameters.pack(on_a_cluster()), 0, "collect.lag=0")


@pytest.mark.parametrize("cap", ["max_copies=4", "max_steps=10000000"])
def test_a_capped_simulator_is_not_shared_between_collection_and_training(cap):
    recipe = {"name": "a", "method": "ppo", "env": {"id": "CartPole-v1"}}
    settings = [f"simulator.{cap}", "collect.episodes=2", "collect.lag=1"]
    with pytest.raises(InputError, match=r"collect\.lag.*simulator\.max_"):
        load_recipe(recipe, settings)


@pytest.fixture(scope="module")
def four_in_one_run(tmp_path_factory):
    return run_generations(lagging(), tmp_path_factory.mktemp("four"), 4)


@pytest.fixture(scope="module")
def cut_off(tmp_path_factory):
    """Two generations; then a run that collected the third and the fourth, and was killed."""
    folder = tmp_path_factory.mktemp("cut")
    run_generations(lagging(), folder, 2)
    run = start(lagging(), folder)
    for offset in (0, 1):
        collect(open_ahead(run, offset), run)
    return folder


@pytest.fixture
def line(cut_off, tmp_path):
    shutil.copytree(cut_off, tmp_path / "store")
    return Line(Store.open(str(tmp_path / "store")), "go-small-smoke")


def hashes(line):
    return [row["params_sha256"] for row in line_status(line)["generations"]]


def players(line):
    """By the shards' own manifests, which must agree with the plans."""
    found = []
    for number in range(1, line.registry().latest + 1):
        named = line.manifest(number, "plan").result(Plan).collector
        shards = line.store.manifests(line.store.ids_under(line.id(number, "collect-")))
        assert {shard.inputs[-1] for shard in shards} == {named}
        found.append(line.store.manifest(named).generation)
    assert not verify(line).problems
    return found


@slow
def test_each_generation_is_played_by_its_grandparent_and_can_be_reproduced(four_in_one_run):
    assert players(four_in_one_run) == [0, 0, 1, 2]
    assert reproduce(four_in_one_run.store, "go-small-smoke@3")["identical"]


@slow
def test_runs_that_end_or_are_killed_anywhere_make_the_same_line(four_in_one_run, line):
    early = line.manifest(4, "collect-0000")
    assert not line.find(4, "plan")
    assert not verify(line).problems
    assert line_status(line)["unfinished"] == 3
    for _ in range(2):
        assert prune(line, 1, apply=True).kept
        run_generations(lagging(), line.store.uri)
    assert hashes(line) == hashes(four_in_one_run)
    assert line.manifest(4, "collect-0000") == early


@slow
def test_pruning_spares_the_next_player(tmp_path):
    line = run_generations(lagging("promotion.approval=manual"), tmp_path, 2)
    line.update(lambda registry: registry.model_copy(update={"waiting": []}))
    assert prune(line, 1, apply=False).kept[line.id(1, "train")] == "collects the next generation"


@slow
def test_after_a_rollback_nothing_that_was_collected_ahead_is_learned(line):
    history.rollback(line, "worse")
    run_generations(lagging(), line.store.uri, 3)
    assert players(line) == [0, 0, 1, 1, 1]
    assert line.manifest(4, "collect-0000").run_id == line.manifest(4, "train").run_id


@slow
def test_an_abandoned_generation_leaves_the_next_its_episodes(line):
    early = line.manifest(4, "collect-0000")
    abandon_unfinished(line, "too large")
    run_generations(lagging(), line.store.uri)
    assert players(line) == [0, 0, 1, 2]
    assert line.manifest(4, "collect-0000") == early
    assert line.manifest(4, "plan").result(Plan).replay == [1, 2, 4]


@slow
def test_another_recipe_collects_anew(line):
    abandon_unfinished(line, "too large")
    work = open_generation(start(lagging("collect.lag=0"), line.store.uri), 0)
    assert not line.store.ids_under(work.id("collect-"))
    assert not verify(line).problems


@slow
def test_a_pod_without_the_accelerator_does_not_collect_anew(line):
    abandon_unfinished(line, "too large")
    history.rollback(line, "worse")
    recipe = lagging("cluster.collect.accelerator={kind: gpu}")
    run = Run("night", line.store.uri, recipe, 4, [], on_cluster=True)
    with pytest.raises(ConflictError, match="Run again"):
        catch_up(open_generation(run, 0), run)


@slow
def test_forget_erases_what_was_collected_ahead(tmp_path):
    (games := tmp_path / "games").mkdir()
    (games / "a.sgf").write_text("(;SZ[5]RE[B+R];B[cc];W[bb])")
    recipe = lagging(f"data.sources=[{games}]")
    line = run_generations(recipe, tmp_path / "s")
    (games / "b.sgf").write_text("(;SZ[5]RE[B+R];B[aa];W[bb])")
    run_generations(recipe, tmp_path / "s")
    run = start(recipe, tmp_path / "s")
    [early] = collect(open_ahead(run, 1), run)
    assert early.inputs == [line.id(2, "train")]
    in_process_json("forget", line.name, games / "b.sgf", "--yes", "--store", tmp_path / "s")
    assert not list(line.store.objects.list(f"lines/{line.id(4, '')}"))
    assert not verify(line).problems


@slow
def test_a_failure_is_told_although_the_step_beside_it_worked_on(line):
    run = Run("night", line.store.uri, recipe := lagging(), 3, [])
    run.save()
    record_failure(line, provenance(recipe, "night"), "train 1 of 2", "out of memory.")
    record_failure(line, provenance(recipe, "night"), "collect 2 of 2", "overcome by a retry.")
    renew(line, "night", "evaluate 9 of 9")
    news = judge(line, "night", find_lease(line, "night"), OrchestratorReport())
    assert news["cause"] == "train 1 of 2: out of memory."


@slow
def test_a_local_run_overlaps_on_any_number_of_cores(tmp_path):
    seen = []
    recipe = lagging().model_copy(update={"generations": 2})
    run_recipe(recipe, str(tmp_path), seen.append)
    order = [
        (e["event"], e["step"], e["generation"]) for e in seen if e["event"] in ("start", "end")
    ]
    assert order.index(("start", "collect", 2)) < order.index(("end", "train", 1))
    assert order.index(("start", "train", 1)) < order.index(("end", "collect", 2))
    assert players(Line(Store.open(str(tmp_path)), recipe.name)) == [0, 0]
