import json
import math
import re
import subprocess
import sys
import time
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt

from sparring.loop.stages.abandon import abandon
from sparring.reporting.page import replays
from sparring.reporting.page.charts import Chart, Curve, Point
from sparring.reporting.page.markdown import summary_markdown
from sparring.reporting.page.render import render_report
from sparring.reporting.page.series import MAX_POINTS, join_series, read_series
from sparring.store.records.checksummed_json import seal
from sparring.store.store import blob_key, manifest_key
from sparring.store.upkeep import history
from sparring.store.upkeep.prune import prune
from sparring.tools.status import line_view
from tests.support import sparring, sparring_json
from tests.support.browser import chromium, opened
from tests.support.dial import Dial

pytestmark = pytest.mark.usefixtures("dial_method")

SCRIPT = "<script>alert(1)</script>"
HOSTILE = f"{SCRIPT}'\"><img src=x onerror=alert(2)> | *a* [b](c) `d` &amp; {{{{7*7}}}}"
WEBHOOK = "http://127.0.0.1/hook/s3cret"


@pytest.fixture(scope="module")
def games(dial_method, tmp_path_factory):
    """Promotions, a rollback, a diverged and an abandoned generation, and a stall."""
    settings = {"opponents": ["random", "greedy", f"gtp:{HOSTILE}"], "stall_after": 3}
    dial = Dial(tmp_path_factory.mktemp("games"), description=SCRIPT, evaluate=settings)
    line = dial.grow(300, 600, 900)
    dial.settings["notify"] = {"url": WEBHOOK}
    history.rollback(line, HOSTILE)
    dial.grow(300, math.nan)
    abandon(dial.train(0), HOSTILE)
    return dial.grow(300)


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


def saved(line, folder):
    path = folder / "report.html"
    path.write_text(render_report(line), encoding="utf-8")
    return path


def test_the_page_opens_cleanly_and_shows_users_text_as_text(games, browser, tmp_path):
    path = tmp_path / "new" / "page.html"
    result = sparring_json("report", "dial", "-o", path, "--store", games.store.uri)
    assert result["report"] == str(path)
    with opened(browser, path) as page:
        assert page.inner_text("#description") == SCRIPT
        assert "generation 2" in page.inner_text("#champion")
        assert HOSTILE in page.inner_text("#champion")
        assert HOSTILE in page.inner_text("#history")
        assert "last 4 challengers" in page.inner_text("#stall")
        assert re.findall(r"dial@\d", page.inner_text("#lineage")) == ["dial@2", "dial@1", "dial@0"]
        assert page.get_attribute(".large line.rollback", "x1") == "50.0%"  # between 3 and 4 of 7
        assert page.get_attribute(".large path.promoted", "d").count("M") == 4
        assert page.get_attribute(".large path.rejected", "d").count("M") == 2
        assert {"loss", "entropy", "discount"} < set(page.locator("h3").all_inner_texts())
        page.hover(".large .plot", position={"x": 3, "y": 50})
        assert page.inner_text(".tip").startswith("Generation 0\nElo: ")
        page.set_viewport_size({"width": 360, "height": 700})
        page.mouse.move(0, 0)
        assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert WEBHOOK not in path.read_text(encoding="utf-8")


def test_a_game_is_stepped_through(games, browser, tmp_path):
    with opened(browser, saved(games, tmp_path), color_scheme="dark") as page:
        assert page.inner_text("#commentary").startswith("Move 1 of 4: Black C3\nC3 70% · C2 30%")
        assert page.locator("#stage .heat").count() == 2
        page.click("#forward")
        page.click("#forward")
        assert "Black pass" in page.inner_text("#commentary")
        white = page.locator("#stage .O")
        assert (white.get_attribute("cx"), white.get_attribute("cy")) == ("2", "1")
        page.click("#play")
        page.get_by_text("Final position: B+1").wait_for()
        assert page.inner_text("#play") == "Play"


def test_an_episode_is_watched(browser, tmp_path):
    line = Dial(tmp_path, judge="episode", description=HOSTILE).grow(2, 1)
    with opened(browser, saved(line, tmp_path)) as page:
        page.wait_for_selector("#stage img")
        assert (
            page.locator("#stage img").evaluate("img => img.decode().then(() => img.naturalWidth)")
            == 6
        )
        page.click("#forward")
        assert page.inner_text("#stage") == HOSTILE
        assert "return so far 1.5" in page.inner_text("#commentary")


@pytest.mark.parametrize("judge", ["match", "episode", "metric"])
@pytest.mark.parametrize("strengths", [(), (math.nan,), (0,)])
def test_a_line_that_has_barely_begun_has_a_page(tmp_path, judge, strengths):
    line = Dial(tmp_path, judge=judge).grow(*strengths)
    page = render_report(line)
    assert "</span> generation 0" in page
    assert not re.search(r"\b(nan|inf|None)\b", page.partition("</style>")[2])
    assert "generation 0" in summary_markdown(line_view(line))


def test_pruning_costs_the_page_nothing_and_damage_is_named(tmp_path):
    line = Dial(tmp_path).grow(0, 0, 0, 400)
    before = render_report(line)
    assert prune(line, 1, apply=True).deletions
    after = render_report(line)
    assert after != before == after.replace(' <span class="pill">pruned</span>', "")
    train = line.manifest(2, "train")
    line.store.objects.put(blob_key(train.id, train.blobs["metrics.jsonl"]), b"{}")
    assert "altered:</strong> dial/000002/train/metrics.jsonl" in render_report(line)


def lengthen(line, latest):
    """Repeats generation 1 as a chain of promotions, without the stages' cost."""
    steps = [line.manifest(1, step) for step in ("plan", "train", "evaluate", "promote")]
    blobs = {
        blob.path: line.store.read(step, n) for step in steps for n, blob in step.blobs.items()
    }
    gate, *fixed = steps[2].summary["matches"]
    registry = line.registry()
    events = list(registry.history)
    for number in range(2, latest + 1):
        events.append(events[-1].model_copy(update={"champion": number, "previous": number - 1}))
        changes = {"generation": number, "parent": line.id(number - 1, "train")}
        changes["matches"] = [gate | {"opponent": number - 1}, *fixed]
        for step in steps:
            name = line.id(number, step.stage)
            update = {"id": name, "generation": number, "summary": step.summary | changes}
            files = {blob_key(name, blob): blobs[blob.path] for blob in step.blobs.values()}
            files[manifest_key(name)] = seal(step.model_copy(update=update))
            for key, data in files.items():
                path = Path(line.store.objects.location(key))
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
    decision = registry.decision.model_copy(update={"generation": latest})
    update = {"champion": latest, "head": latest, "decision": decision, "history": events}
    line.update(lambda now: now.model_copy(update=update))


@pytest.mark.slow
def test_a_thousand_generations_make_a_small_page_quickly(tmp_path):
    line = Dial(tmp_path, evaluate={"opponents": ["random"]}).grow(200)
    lengthen(line, 1000)
    started = time.process_time()
    page = render_report(line)
    assert time.process_time() - started < 5
    assert "</span> generation 1000" in page
    assert len(page) < 1_500_000
    assert len(summary_markdown(line_view(line))) < 4_000


def test_the_report_needs_neither_jax_nor_the_method(games):
    code = (
        "import sys; from sparring.reporting.page.render import *;"
        "from sparring.store.store import *;"
        "render_report(Line(Store.open(sys.argv[1]), 'dial'));"
        "assert not {'jax', 'kfp', 'tests'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, games.store.uri], check=True)


def test_bad_arguments_are_explained(games, tmp_path):
    store = ("--store", games.store.uri)
    assert "it has: dial" in sparring("report", "nothing", *store, code=2).stderr
    assert "Cannot write" in sparring("report", "dial", "-o", tmp_path, *store, code=2).stderr


def test_markdown_keeps_users_text_as_text(games):
    tags, texts = set(), []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.add(tag)
    parser.handle_data = texts.append
    parser.feed(MarkdownIt().enable("table").render(summary_markdown(line_view(games))))
    assert tags == {"h2", "p", "strong", "table", "thead", "tbody", "tr", "th", "td"}
    assert f"abandoned: {HOSTILE}" in texts
    assert "Stalled:" in texts


def test_long_logs_are_averaged_and_sparse_series_survive():
    rows = [{"update": index, "loss": index % 2} for index in range(100 * MAX_POINTS)]
    rows[-1]["validation_loss"] = 7
    series = join_series([read_series(1, "\n".join(map(json.dumps, rows)).encode())], 1)
    assert [point.y for point in series["loss"]] == [0.5] * MAX_POINTS
    assert series["validation_loss"] == [Point(1, 7)]
    assert "update" not in series


@pytest.mark.parametrize(
    "values", [(0, 0), (5, 5), (-3, 1e9), (1e-30, 2e-30), (0.99991, 0.99998), (0, 5e-324)]
)
def test_any_values_fit_their_chart_and_its_labels_differ(values):
    chart = Chart("", [Curve("", [Point(*point) for point in enumerate(values)])], 1)
    assert all(0 < chart.y(value) < 100 for value in values)
    labels = [label for _, label in chart.y_ticks()]
    assert len(set(labels)) == len(labels) >= 2


def test_a_replay_loses_its_secrets_and_keeps_its_frames(monkeypatch):
    frame = replays.Step(np.zeros((4, 4, 3), np.uint8))
    shown = replays.episode([frame, replays.Step("password=hunter2hunter2")])
    monkeypatch.setenv("API_TOKEN", shown["steps"][0]["png"][4:30])
    first, second = replays.redacted(shown)["steps"]
    assert (first, second["text"]) == (shown["steps"][0], "password=***")


def test_a_replay_is_bounded_and_is_json_whatever_it_is_given():
    frame = np.random.default_rng(0).integers(256, size=(300, 300, 3))
    shown = replays.episode([replays.Step(frame, np.zeros(9999), math.nan)] * 5000)
    assert 0 < len(shown["steps"]) < shown["length"] == 5000
    assert len(json.dumps(shown, allow_nan=False)) < replays.MAX_BYTES + 1000
