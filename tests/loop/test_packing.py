"""Which steps share a pod."""

import random

import pytest

from sparring.loop.graph import Graph
from sparring.recipe.loading import load_recipe
from tests.support import ROOT

GPU = "accelerator={kind: gpu}"
WHOLE = "ingest collect train evaluate promote collect train evaluate promote"


def recipe_of(*overrides, profile=None):
    path = profile and str(ROOT / f"k8s/profiles/{profile}.yaml")
    return load_recipe("go-small", ["generations=2", *overrides], profile=path)


def layout(*overrides, profile=None):
    steps = Graph.of(recipe_of(*overrides, profile=profile)).steps
    return " | ".join(" ".join(part.stage for part in step.parts or [step]) for step in steps)


@pytest.mark.parametrize("profile", [None, "small", "generic", "argo"])
def test_stages_that_are_placed_alike_take_one_pod(profile):
    assert layout(profile=profile) == WHOLE


@pytest.mark.parametrize("profile", ["gke-gpu", "gke-tpu"])
def test_ingest_stays_off_an_accelerator(profile):
    assert layout(profile=profile) == WHOLE.replace("ingest", "ingest |")


@pytest.mark.parametrize(
    ("overrides", "pods"),
    [
        (
            [f"cluster.train.{GPU}"],
            "ingest collect | train | evaluate promote collect | train | evaluate promote",
        ),
        (
            [f"cluster.evaluate.{GPU}"],
            "ingest collect train | evaluate promote | collect train | evaluate promote",
        ),
        (
            ["collect.shards=2"],
            "ingest | collect | train evaluate promote | collect | train evaluate promote",
        ),
        (
            ["train.hosts=2"],
            "ingest collect | train | evaluate promote collect | train | evaluate promote",
        ),
        (["cluster.collect.retries=7", "cluster.train.timeout_seconds=9"], WHOLE),
    ],
)
def test_a_stage_that_needs_something_else_has_its_own_pod(overrides, pods):
    assert layout(*overrides) == pods


@pytest.mark.parametrize(
    ("wish", "joins"),
    [
        ("memory=2048Mi", True),
        ("memory=2049Mi", False),
        ("cpu=1500m", True),
        ("cpu=2.5", False),
        ("image=reader:1", False),
        ("volumes=[{path: /data, claim: data}]", False),
        ("node_selector={near: data}", False),
        ("labels={identity: reader}", False),
    ],
)
def test_ingest_joins_only_a_pod_that_gives_it_what_it_asks_for(wish, joins):
    found = layout("cluster.defaults={cpu: 2, memory: 2Gi}", f"cluster.ingest.{wish}")
    assert found == (WHOLE if joins else WHOLE.replace("ingest", "ingest |"))


def test_a_layout_with_too_many_pods_is_packed_tighter_and_keeps_its_placements():
    assert not Graph.of(recipe_of("cluster.pack=stage")).crowded
    graph = Graph.of(
        recipe := recipe_of("cluster.pack=stage", "generations=100", profile="gke-gpu")
    )
    assert graph.crowded
    assert [(step.title(recipe), bool(step.pod(recipe).accelerator)) for step in graph.steps] == [
        ("ingest", False),
        ("generations 1 to 50 of 100", True),
        ("generations 51 to 100 of 100", True),
    ]


def test_a_layout_stays_as_asked_where_tighter_packing_would_save_little():
    settings = ["generations=100", "collect.shards=16", "collect.lag=1", "cluster.backend=argo"]
    assert not Graph.of(recipe_of(*settings)).crowded


def random_settings(draw):
    settings = [
        f"generations={draw.choice([1, 2, 3, 60])}",
        f"collect.shards={draw.choice([1, 2])}",
    ]
    settings.append(f"cluster.pack={draw.choice(['auto', 'auto', 'stage', 'generation', 'run'])}")
    settings.append(f"collect.lag={draw.randrange(2)}")
    settings += ["data.sources=gs://b/games"] * draw.randrange(2)
    for stage in ("collect", "train", "evaluate"):
        settings += draw.choice([[], [], [f"cluster.{stage}.{GPU}"], [f"cluster.{stage}.cpu=4"]])
    return settings + [
        f"cluster.{each}.cpu=2" for each in ("ingest", "promote") if draw.random() < 0.3
    ]


@pytest.mark.parametrize("seed", range(40))
def test_any_layout_does_each_step_once_after_all_that_it_needs(seed):
    recipe = recipe_of(*random_settings(random.Random(seed)))
    plain = {(s.stage, s.offset): s for s in Graph.of(recipe, packed=False).steps}
    done_by, outputs, seen = {}, {}, []
    for step in Graph.of(recipe).steps:
        done = set().union(*(done_by[name] for name in step.needs))
        assert all(output in outputs[maker] for maker, output in step.inputs.values())
        assert not step.inputs.keys() & step.outputs.keys()
        for part in step.parts or [step]:
            own = plain[part.stage, part.offset]
            assert done.issuperset(own.needs)
            done.add(own.name)
            seen.append(own.name)
            if part.stage != "promote":
                assert step.pod(recipe).accelerator == own.entry.pod(recipe).accelerator
        assert step.name not in done_by
        done_by[step.name], outputs[step.name] = done, step.outputs
    assert sorted(seen) == sorted(step.name for step in plain.values())
