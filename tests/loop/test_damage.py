"""Any one object of a line is harmed. `benchmarks.damage` has the checks, and tries them all."""

import os
import random
import sys
from unittest import mock

import pytest

import sparring
from benchmarks import nights, tiny
from benchmarks.damage import HARMS, Subject
from benchmarks.rig import Memory, using
from sparring.loop.generation import open_generation
from sparring.loop.stages import abandon, promote
from sparring.loop.stages.ingest import begin
from sparring.recipe.loading import recipe_from_json
from sparring.reporting.page.details import Details
from sparring.reporting.page.render import render_page
from sparring.store.line import Line
from sparring.store.store import Store

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _tiny_method(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("PYTHONPATH", os.environ.get("PYTHONPATH", ""))
    tiny.install(tmp_path)


@pytest.mark.parametrize(
    ("kind", "count"),
    [
        ("tiny", 6),
        ("unfinished", 3),
        ("external", 3),
        pytest.param("onpolicy", 6, marks=pytest.mark.slow),
    ],
)
def test_one_repair_leaves_a_line_that_verifies_serves_and_trains(tmp_path, kind, count):
    subject, draw = Subject(kind, tmp_path / kind), random.Random(0)
    for index, key in enumerate(draw.sample(sorted(subject.objects.data), count)):
        harms = {key: draw.choice(HARMS)}
        cheap = not subject.recipe.runs_in_process
        subject.check_repair(subject.harmed(harms, draw), harms, train=cheap or not index)
        if cheap:
            subject.check_unattended(subject.harmed(harms, draw), harms)
    for name in ("000003/train.json", "registry.json"):  # Those that serving cannot do without.
        harms = {f"lines/{subject.recipe.name}/{name}": draw.choice(HARMS)}
        subject.check_repair(subject.harmed(harms, draw), harms, train=False)


@pytest.mark.parametrize("killed_before", ["promote", "_record"])
def test_a_run_goes_on_after_an_abandon_that_was_killed(tmp_path, killed_before):
    recipe, module = recipe_from_json(tiny.SETTINGS), {"promote": abandon, "_record": promote}
    with using(Memory()) as objects:
        work = open_generation(begin(recipe, objects.uri, "given-up"), 0)
        kill = mock.patch.object(module[killed_before], killed_before, side_effect=SystemExit)
        with kill, pytest.raises(SystemExit):
            abandon.abandon(work, "no reason")
        rows = sparring.run(recipe, objects.uri)["generations"]
    assert [row["state"] == "abandoned" for row in rows] == [False, True, False]


def test_summaries_keep_an_older_line_as_cheap_and_change_nothing_that_is_shown(tmp_path):
    objects, calls = Memory(), []
    for night in nights.live(objects, tmp_path, 22, keep=2):
        calls.append((night.calls, nights.calls_of_commands(objects)[0]))
    # Both nights come just before datasets are merged.
    assert calls[21][0] < 1.3 * calls[11][0]
    assert calls[21][1] == calls[1][1] < 30

    def page(most=100):
        return render_page(Details(Line(Store(objects), "tiny")), {}, most)

    summarised = page()
    assert len(page(5)) < 0.8 * len(summarised)
    for name in ("rows", "page"):
        objects.delete(f"lines/tiny/summary-{name}.json")
    assert page() == summarised
