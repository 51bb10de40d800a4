import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from sparring.common import clock
from sparring.loop.monitor import watching
from sparring.loop.stages.report import finish
from sparring.reporting.page.render import render_report
from sparring.store.decisions.writer import Writer
from sparring.store.line import Line
from sparring.store.lineage import trace
from sparring.store.upkeep import history
from sparring.store.upkeep.prune import prune
from sparring.store.watched import watched_key
from tests.support import in_process, in_process_json, sparring
from tests.support.decisions import DAY, advance
from tests.support.watched import Shop


def events(posted):
    return [json.loads(body)["event"] for body in posted]


def test_a_better_one_is_promoted_once_however_many_monitors_race(shop, posted, tmp_path):
    shop.challenge(0.9)
    assert (shop.states(), shop.line.registry().champion) == (["canary"], 0)
    shop.serve(300)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: shop.monitor(), range(4)))
    found = in_process_json("monitor", "shop", "--once", "--store", tmp_path)
    canary = found["canary"]
    assert (found["decisions"], found["rewards"], found["champion"]) == (300, 300, 1)
    assert (canary["generation"], canary["state"]) == (1, "promoted")
    assert canary["episodes"] + canary["champion_episodes"] == 300
    assert 0 < canary["interval"][0] < 0.4 < canary["interval"][1]
    assert [each.action for each in shop.line.registry().history] == ["start", "canary", "promote"]
    assert events(posted) == ["promotion"]
    assert trace(shop.line, 1).checkpoints[0]["canary"]["gain"] == canary["gain"]
    assert (
        "is better than generation 0" in in_process("lineage", "shop", "--store", tmp_path).stdout
    )


def test_a_verdict_is_announced_though_the_first_pass_of_all_dies_after_it(
    shop, posted, monkeypatch
):
    shop.challenge(0.9)
    shop.serve(300)
    with monkeypatch.context() as patched:
        patched.setattr(watching._Pass, "_tell_of", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            shop.monitor()
    assert (shop.line.registry().champion, posted) == (1, [])
    shop.monitor()
    assert events(posted) == ["promotion"]


def test_a_harmful_one_goes_and_the_next_takes_its_turn(shop, posted, tmp_path):
    shop.challenge(0.0)
    shop.challenge(passed=True, unjudged=False)
    shop.challenge(passed=True, unjudged=False)
    shop.challenge(unjudged=False)
    assert shop.states() == ["canary", "passed", "queued", "rejected"]
    assert shop.serve(150).monitor()["canary"]["state"] == "withdrawn"
    assert shop.states() == ["rejected", "passed", "canary", "rejected"]
    assert events(posted) == ["withdrawal"]
    shown = in_process("status", "shop", "--store", tmp_path).stdout
    assert "canary: generation 3 gets 30% of the episodes" in shown
    assert in_process_json("status", "shop", "--store", tmp_path)["rejections_in_a_row"] == 1
    page = render_report(shop.line)
    assert all(text in page for text in ("In production", "Canaries", 'id="canary"'))


def test_an_undecided_one_gives_way_unless_it_is_promising_and_never_stays_for_ever(shop):
    shop.challenge(0.42)
    shop.serve(100).monitor()
    assert shop.states() == ["canary"]
    shop.challenge(0.7)
    shop.monitor()
    assert shop.states() == ["undecided", "canary"]
    shop.challenge()
    shop.serve(80).monitor()
    assert shop.states() == ["undecided", "canary", "queued"]
    advance(7 * DAY)
    shop.monitor()
    assert shop.states() == ["undecided", "undecided", "canary"]
    shop.challenge()
    advance(60)
    shop.monitor()  # Nobody has asked generation 3.
    assert shop.states()[2:] == ["undecided", "canary"]


def test_a_trial_that_begins_after_a_fall_gets_a_larger_share(shop):
    shop.serve(80, hours=30).challenge()
    assert shop.serve(10).monitor()["canary"]["share"] == 0.3
    shop.pays = {0: 0.1, 1: 0.1}
    assert shop.serve(100, hours=3).monitor()["canary"]["share"] == 0.3
    shop.challenge(0.9)
    shop.monitor()
    assert (shop.line.registry().canary.generation, shop.line.registry().canary.share) == (2, 0.5)
    found = shop.serve(100).monitor()
    assert (found["champion"], found["canary"]["share"]) == (2, 0.5)


def test_with_manual_approval_the_winner_waits(tmp_path):
    shop = Shop(tmp_path, promotion={"approval": "manual"})
    shop.challenge(1.0)
    assert shop.serve(200).monitor()["canary"]["state"] == "waiting"
    assert (shop.states(), shop.line.registry().canary) == (["waiting"], None)
    history.approve(shop.line, None, "")
    assert shop.monitor()["canary"]["state"] == "promoted"


def test_a_pin_ends_the_trial_and_holds_back_the_next(shop):
    shop.challenge(1.0)
    shop.serve(200)
    history.set_pinned(shop.line, True, "")
    shop.challenge()
    assert (shop.monitor()["champion"], shop.states()) == (0, ["undecided", "queued"])
    history.set_pinned(shop.line, False, "")
    assert shop.monitor()["canary"]["episodes"] == 0
    assert shop.states() == ["undecided", "canary"]


@pytest.mark.parametrize(
    ("move", "states"),
    [
        (lambda line: history.promote(line, 1, ""), ["promoted", "unjudged"]),
        (lambda line: history.rollback(line, "", 2, head_only=True), ["undecided", "unjudged"]),
    ],
)
def test_a_person_overrules_the_trial_and_prune_does_not(shop, move, states):
    shop.challenge()
    shop.challenge()
    assert prune(shop.line, 1, apply=True).kept["shop/000001/train"] == "canary"
    move(shop.line)
    assert (shop.states(), shop.line.registry().on_trial()) == (states, [])


def test_a_run_monitors_and_ends_the_trials_that_its_recipe_no_longer_asks_for(shop, posted):
    shop.challenge(1.0)
    shop.challenge()
    shop.serve(200)
    finish(shop.line, shop.run(2).recipe, "run-2")
    assert (shop.states(), events(posted).count("promotion")) == (["promoted", "canary"], 1)
    shop.settings["production"] = None
    shop.challenge()
    finish(shop.line, shop.run(3).recipe, "run-3")
    assert shop.states() == ["promoted", "undecided", "unjudged"]
    refused = in_process("monitor", "shop", "--once", "--store", shop.line.store.uri, code=2)
    assert "no `production` section" in refused.stderr


def test_quick_ends_wait_for_older_episodes_and_a_silent_one_counts_as_it_stands(shop):
    shop.challenge()
    writer = Writer(shop.line, 60)

    def step(name, generation, reward, done):
        seen, one = {"observation": np.zeros((1, 2), np.float32)}, np.ones(1)
        ids = writer.decide(seen, one, one, generation, episodes=[name], canary=1, share=0.3)
        writer.reward([(ids[0], reward, done)])

    def counted(seconds):
        advance(seconds)
        writer.flush()
        canary = shop.monitor()["canary"]
        return canary["episodes"], canary["champion_episodes"], canary["gain"]

    step("long", 1, 1.0, False)
    step("quick", 1, 0.0, True)
    step("silent", 0, 0.25, False)
    step("other", 0, 0.75, True)
    assert counted(100) == (0, 0, None)
    step("long", 1, 1.0, True)
    assert counted(100) == (2, 0, None)
    assert counted(1000) == (2, 2, 0.5)


@pytest.mark.parametrize(("pays", "found"), [(1.0, None), (0.0, "worse")])
def test_a_name_that_is_used_again_shows_harm_but_no_gain(shop, pays, found):
    """Only device 0 has the canary, so what it earns may be the device's doing."""
    shop.challenge()
    writer, seen, one = Writer(shop.line, 60), {"observation": np.zeros((1, 2))}, np.ones(1)
    for number in range(600):
        tried, name = int(number % 3 == 0), f"device {number % 3}"
        ids = writer.decide(seen, one, one, tried, episodes=[name], canary=1, share=0.3)
        writer.reward([(ids[0], pays if tried else number % 2, True)])
    writer.close()
    advance(8 * DAY)

    canary = shop.monitor()["canary"]

    assert (canary["state"], canary["found"]) == ("withdrawn", found)
    assert canary["episodes"] == (200 if found else 1)
    assert found or "give each a new name" in canary["reason"]


def test_an_unjudged_challenger_is_neither_promoted_nor_tried_while_nothing_is_served(
    shop, monkeypatch
):
    monkeypatch.setattr(Line, "is_untrained", lambda line, generation: not generation)
    shop.challenge(unjudged=False)
    shop.challenge()
    registry = shop.line.registry()
    assert (registry.champion, registry.decision.canary_share) == (0, None)
    assert f"sparring promote {shop.line.name}@2" in registry.decision.reason


def test_a_pass_reads_only_new_rows_and_a_damaged_state_is_rebuilt(shop, monkeypatch):
    shop.challenge()
    shop.serve(20, hours=2).monitor()
    sizes, read = [], watching.read

    def counting(*arguments):
        for rows in read(*arguments):
            sizes.append(len(rows))
            yield rows

    monkeypatch.setattr(watching, "read", counting)
    before = shop.serve(10).monitor()["canary"]
    assert sizes == [10]
    shop.line.store.objects.put(watched_key(shop.line), b"torn")
    assert shop.monitor()["canary"]["gain"] == pytest.approx(before["gain"])


@pytest.mark.slow
def test_the_command_imports_no_jax(shop, tmp_path):
    clock.set_to(None)
    shop.challenge()
    env = {"PYTHONPROFILEIMPORTTIME": "1"}
    imports = sparring("monitor", "shop", "--once", "--store", tmp_path, env=env).stderr
    assert "sparring.loop.monitor" in imports
    assert " jax\n" not in imports
