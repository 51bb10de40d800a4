"""What the server stored, run through kfp.local as the cluster would run it."""

import json

import pytest
from kfp import dsl

from sparring.backends.kubeflow import steps
from sparring.backends.kubeflow.local import execute
from sparring.backends.kubeflow.run_links import origins_markdown
from sparring.common.errors import InputError
from sparring.loop.parameters import pack, unpack
from sparring.loop.step import Task, perform
from sparring.recipe.loading import load_recipe
from sparring.runtime.supervisor import StepError
from sparring.store.line import Line
from sparring.store.objects.uris import open_objects
from sparring.store.store import Store
from tests.support.gcs import BUCKET

STORE, GAMES = f"gs://{BUCKET}/store", f"gs://{BUCKET}/games"
TINY = [
    "generations=1",
    "cpu_devices=1",
    "model={channels: 4, blocks: 1}",
    "search.simulations=2",
    "collect={episodes: 2, parallel_games: 2}",
    "train={steps: 2, batch_size: 8}",
    "evaluate={gate: {pairs: 4, batch: 4}, pairs: 4, opponents: [], simulations: 2}",
]


@pytest.fixture
def fire(cli, server, bucket, tmp_path):
    """Schedules the line, and returns what starts one of the schedule's runs."""
    settings = [*TINY, f"data.sources={GAMES}", "cluster.image=images.test/cpu:1", "seed=5"]
    settings.append("cluster.defaults.retries=0")  # kfp.local would wait out the back-off.
    where = ["--store", STORE, "--host", server.url]
    cli("schedule", "create", "go-small", *settings, "--cron", "0 2 * * *", *where)
    package, parameters = server.firing(*server.stored["recurringruns"])
    path = tmp_path / "stored.yaml"
    path.write_text(package)
    return lambda **changed: execute(path, parameters | changed)


@pytest.mark.slow
def test_two_firings_advance_the_line_twice_and_ingest_the_file_added_between(fire):
    games, line = open_objects(GAMES), Line(Store.open(STORE), "go-small")

    def datasets(generation):
        return line.store.manifests(line.manifest(generation, "plan").summary["datasets"])

    def ingested(generation):
        return sorted(dataset.summary["steps"] for dataset in datasets(generation))

    games.put("monday.sgf", b"(;SZ[5]KM[7.5]RE[B+R];B[cc];W[bb];B[dd];W[bd])")
    first = fire()["run_id"]
    assert line.registry().head == 1
    games.put("tuesday.sgf", b"(;SZ[5]KM[7.5]RE[W+R];B[aa];W[cc];B[ee])")
    second = fire()["run_id"]

    assert line.registry().head == 2
    assert (ingested(1), ingested(2)) == ([4], [3, 4])
    trained = [line.manifest(generation, "train") for generation in (1, 2)]
    assert [manifest.run_id for manifest in trained] == [first, second]
    assert first != second
    assert {(manifest.image, manifest.seed) for manifest in trained} == {("images.test/cpu:1", 5)}
    # What the third night's first step would show.
    rows = origins_markdown(line, datasets(2), 3).splitlines()[2:]
    assert rows[0].startswith("| head `go-small@2`")
    linked = [row.partition("(#/runs/details/")[2].removesuffix(") |") for row in rows]
    assert [linked[0], *linked[2:]] == [second, second, first]


def test_a_clone_cannot_change_the_shape_of_the_dag(fire):
    with pytest.raises(StepError, match=r"collect\.shards would change the pipeline's") as refusal:
        fire(overrides="train.steps=3 collect.shards=2")
    assert refusal.value.final


def test_on_a_cluster_a_clones_batch_is_checked_before_it_is_planned(monkeypatch, bucket):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("SPARRING_IMAGE", "images.test/cpu:1")
    packed = pack(load_recipe("go-small", ["cluster.train.accelerator={kind: gpu, count: 8}"]))
    with pytest.raises(InputError, match="96 or 104"):
        perform(Task("ingest", STORE, "run-1", unpack(packed, 0, "train.batch_size=100")))
    assert Line(Store.open(STORE), "go-small").find(0, "plan") is None


@pytest.mark.parametrize("name", ["go-small", "go-19x19-tpu", "meta-snake-published"])
def test_a_pipeline_carries_the_whole_recipe_but_no_unset_placement(name):
    recipe = load_recipe(name, ["cluster.run_timeout_seconds=null", "cluster.defaults.retries=0"])
    assert unpack(pack(recipe), recipe.seed, "").to_json() == recipe.to_json()
    assert "priority_class" not in pack(recipe)


@pytest.mark.slow
def test_artifacts_stay_small_however_many_files_and_points_there_are(tmp_path):
    games = tmp_path / "games"
    games.mkdir()
    for number in range(10_000):
        game = f"(;SZ[5]KM[7.5]RE[B+R]C[{number}];B[cc])"
        (games / f"{number}.sgf").write_text(game if number % 2 else f"junk {number}")
    long_log = ["collect.episodes=0", "train.steps=300", "train.log_every=1"]
    recipe = load_recipe("go-small", [*TINY, *long_log, f"data.sources={games}"])
    names = ("data", "head", "champion", "origins", "checkpoint", "metrics")
    made = {name: dsl.Artifact(uri=str(tmp_path / name)) for name in names}

    outputs = [made[name] for name in names[:4]]
    steps.ingest(pack(recipe), str(tmp_path / "store"), 0, "", "run-1", *outputs)
    steps.train(str(tmp_path / "store"), "run-1", 0, made["checkpoint"], made["metrics"])

    assert (made["data"].metadata["episodes"], made["data"].metadata["skipped"]) == (5000, 5000)
    for name, artifact in made.items():
        assert len(json.dumps(artifact.metadata)) < 1000
        assert (tmp_path / name).stat().st_size < 5000
        assert all(type(value) in (str, int, float) for value in artifact.metadata.values())
