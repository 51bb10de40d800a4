"""The champion's scores, its alarms, and changes of the world, wherever they are shown."""

import os
import re
from itertools import groupby

import pytest

from sparring.cli.table import print_table
from sparring.common.errors import InputError, SparringError
from sparring.loop.generation import open_generation
from sparring.loop.run import Run, provenance
from sparring.loop.stages import report
from sparring.loop.stages.abandon import abandon
from sparring.loop.stages.promote import promote
from sparring.reporting.messages import message
from sparring.reporting.page import figures
from sparring.reporting.page.details import Details
from sparring.reporting.page.markdown import summary_markdown
from sparring.reporting.page.render import render_report
from sparring.reporting.page.several import render_lines
from sparring.reporting.worlds import world_changes
from sparring.store.leases import renew
from sparring.store.line import Line
from sparring.store.outcomes import record_failure
from sparring.store.store import Store
from sparring.store.upkeep import history
from sparring.tools.status import line_status, line_view
from tests.support import sparring
from tests.support.stored_lines import recipe_of, start, train

FLOOR = {"kind": "floor", "text": "The champion leaves <137> unserved."}
FALLEN = {"kind": "fallen", "text": "The champion has fallen."}
UNFIT = {"kind": "unfit", "text": "The challenger cannot be scored."}
KOMI = "env.komi=3.5"


@pytest.fixture
def line(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    line = start(tmp_path)
    night(line, passed=True)
    return line


def planned(line, *overrides, run=None):
    number = line.registry().latest + 1
    recipe = recipe_of(line.name, *overrides)
    return open_generation(Run(run or f"run-{number}", line.store.uri, recipe, number, []), 0)


def night(line, *overrides, run=None, passed=False, floors=(), **found):
    """A generation that scores ten times its number, against a champion that scores 7."""
    train(work := planned(line, *overrides, run=run))
    verdict = {"passed": passed, "champion": work.plan.champion, "reason": "", "floors": floors}
    summary = {"referee": "episode", "score": "return", "verdict": verdict}
    summary |= {"scores": {"return": 10.0 * work.number}, "champion_scores": {"return": 7.0}}
    work.commit(work.attempt("evaluate"), "evaluate", [work.id("train")], summary | found)
    promote(work)


def alarms(line):
    return [alarm["kind"] for alarm in line_status(line)["alarms"]]


def changes_of(line, *rows):
    blank = line_view(line).generations[0]
    return world_changes(blank.model_copy(update=row) for row in rows)


def told(line, run, monkeypatch):
    """The text of each event that the end of a run sends about the champion."""
    texts = {}

    def notify(settings, event, news):
        texts[event] = message("json", event, news)["text"]

    monkeypatch.setattr(report, "notify", notify)
    report.finish(line, recipe_of(line.name), run)
    return {event: text for event, text in texts.items() if event != "failure"}


def test_an_alarm_early_in_a_run_reaches_status_the_page_and_the_webhook(line, monkeypatch):
    night(line, run="tonight", alarms=[FLOOR])
    night(line, run="tonight", alarms=[FALLEN])
    night(line, run="tonight", alarms=[FALLEN], champion_scores={"return": 6.0})
    status = line_status(line)
    assert status["alarms"] == [FLOOR | {"generation": 2}, FALLEN | {"generation": 4}]
    assert (status["champion_scores"], status["champion_scored_in"]) == ({"return": 6}, 4)
    text = sparring("status", "line", "--store", line.store.uri).stdout
    assert f"alarm: {FLOOR['text']}" in text
    assert "generation 4's evaluation: return 6\n" in text
    assert re.search(r"\n +2 +20 +7\.000 +\w+ +rejected \(alarm: floor\)", text)
    assert "Alarm.</strong> The champion leaves &lt;137&gt;" in render_report(line)
    assert "**Alarm:** The champion has fallen." in summary_markdown(line_view(line))
    assert told(line, "tonight", monkeypatch) == {
        "alarm": "line has raised an alarm. The champion leaves &lt;137&gt; unserved. "
        "The champion has fallen."
    }


def test_status_gives_the_cause_if_the_very_first_ingest_failed(tmp_path):
    line, recipe = Line(Store.open(str(tmp_path)), "new"), recipe_of("new")
    renew(line, "run", "ingest")
    with pytest.raises(SparringError, match="no generation yet, and a run is under way: ingest"):
        line_view(line)
    record_failure(line, provenance(recipe, "run"), "ingest", "The disk is full.")
    report.finish(line, recipe, "run")
    with pytest.raises(SparringError, match=r"the last run failed .*ingest: The disk is full"):
        line_view(line)
    with pytest.raises(InputError, match=r"no generation yet.*sparring status new"):
        history.rollback(line, "")


def test_only_a_run_that_has_played_the_champion_clears_its_alarm(line):
    night(line, alarms=[FLOOR])
    abandon(planned(line), "no memory")
    night(line, alarms=[UNFIT], scores={}, champion_scores={})
    assert alarms(line) == ["floor", "unfit"]
    night(line)
    assert alarms(line) == []


def test_an_alarm_goes_with_its_champion_and_the_promotion_tells_of_it(line, monkeypatch):
    night(line, run="tonight", alarms=[FALLEN], passed=True)
    night(line, run="tonight")
    assert alarms(line) == []
    assert told(line, "tonight", monkeypatch) == {
        "promotion": "line has a new champion: generation 2. That ends this alarm: "
        "The champion has fallen."
    }
    history.rollback(line, "")
    assert alarms(line) == ["fallen"]


def test_a_new_champion_that_fails_a_floor_has_its_own_alarm(line):
    floor = {"score": "unserved", "value": 136, "held": False, "reason": "unserved is 136"}
    night(line, alarms=[FLOOR], floors=[floor])
    history.promote(line, 2, "")
    [alarm] = line_status(line)["alarms"]
    assert re.search("generation 2.*unserved is 136", alarm["text"])


@pytest.mark.parametrize("recorded", [True, False])
def test_scores_of_different_worlds_are_never_one_column_or_one_curve(line, recorded, capsys):
    """Earlier releases recorded no world. Generation 6 changes nothing of its parent's recipe."""
    first, second = ({"world": name} if recorded else {} for name in "ab")
    night(line, "train.learning_rate=0.5", **first)
    abandon(planned(line, KOMI), "no memory")
    night(line, KOMI, **second)
    night(line, KOMI, **second)
    assert line_status(line)["champion_scores_outdated"] is False
    history.rollback(line, "", head_only=True)
    night(line, **first)

    status = line_status(line)
    assert [(each["generation"], each["keys"]) for each in status["world_changes"]] == [
        (4, ["env.komi"]),
        (6, ["env.komi"]),
    ]
    print_table(line_view(line).generations)
    tables = capsys.readouterr().out.split("The world changed (env.komi)")
    assert [re.findall(r"(?m)^ +(\d) ", table) for table in tables] == [[*"0123"], [*"45"], ["6"]]
    chart = figures.progress_chart(Details(line))
    for curve in chart.curves:
        assert [[p.x for p in part.points] for part in chart.stretches(curve)] == [
            [1, 2],
            [4, 5],
            [6],
        ]
    assert render_report(line).count('<tr class="world">') == 2
    rows = summary_markdown(line_view(line)).splitlines()
    assert sum(is_table for is_table, _ in groupby(row.startswith("|") for row in rows)) == 3

    history.promote(line, 4, "")
    assert line_status(line)["champion_scores_outdated"] is True


@pytest.mark.parametrize(
    ("key", "score", "comparable"), [("code", 7, True), ("code", 8, False), ("params.x", 7, False)]
)
def test_the_champions_score_tells_whether_an_edit_of_the_code_moved_the_world(
    line, key, score, comparable
):
    before = {"generation": 1, "score": "return", "scores": {"return": 7}, "world": "a"}
    after = before | {"generation": 2, "world": "b", "changed": {key: [1, 2]}}
    after |= {"verdict": {"champion": 1}, "champion_scores": {"return": score}}
    [change] = changes_of(line, before, after)
    assert (change.keys, change.comparable) == ([key], comparable)


def test_only_the_keys_of_the_recipes_own_world_are_blamed(line):
    before = {"generation": 1, "scores": {"return": 7}, "world": "a"}
    changed = {"params.rate": [1, 2], "evaluate.params.demand": [1, 2], "data.sources": [[], ["a"]]}
    after = before | {"generation": 2, "world": "b", "changed": changed}
    [change] = changes_of(line, before, after | {"world_keys": ["code", "evaluate.params"]})
    assert change.keys == ["evaluate.params.demand"]


def test_lines_share_a_chart_only_within_one_world(line):
    for name, overrides in {"alike": [], "other": [KOMI]}.items():
        night(start(line.store.uri, name), *overrides)
    page = render_lines([Line(line.store, name) for name in ("line", "other", "alike")])
    figures = [re.findall(r"</i>(\w+)</li>", each) for each in page.split("<figure")[1:]]
    assert figures == [["line", "alike"], ["other"]]
    assert "in env.komi" in page


def test_the_page_holds_no_secret_even_where_a_text_is_cut(line, monkeypatch):
    secret = "k3y<&>" + "Zq7" * 40
    night(line, f"description='{secret}'", "mlflow.uri=http://private.example")
    history.promote(line, 2, f"with {secret}")
    monkeypatch.setenv("SHOP_TOKEN", secret)
    shown = render_report(line) + summary_markdown(line_view(line))
    assert "$SHOP_TOKEN" in shown
    assert "Zq7" not in shown
    assert "private.example" not in shown
