import json

from sparring.loop.stages.report import finish
from sparring.reporting import webhook
from tests.support import in_process_json
from tests.support.decisions import DAY, advance


def told(posted):
    bodies = map(json.loads, posted)
    return [(b["event"], alarm["kind"]) for b in bodies for alarm in b.get("alarms", ())]


def test_a_fall_is_told_once_clears_and_is_found_again(shop, posted, tmp_path):
    assert shop.serve(80, hours=30).alarms() == []
    for _ in range(2):
        shop.pays[0] = 0.1
        assert shop.serve(80, hours=3).alarms() == ["falling-rewards"]
        assert shop.serve(80).alarms() == ["falling-rewards"]
        status = in_process_json("status", "shop", "--store", tmp_path)
        assert status["alarms"][0]["text"].startswith("Rewards have fallen")
        shop.pays[0] = 0.5
        assert shop.serve(80, hours=12).alarms() == []
    assert told(posted) == [("alarm", "falling-rewards"), ("cleared", "falling-rewards")] * 2


def test_a_further_fall_is_told_while_the_first_stands_and_a_week_ends_both(shop, posted):
    for pays in (1.0, 0.7, 0.0):
        shop.pays[0] = pays
        shop.serve(300, hours=2).monitor()
    advance(7 * DAY)
    assert shop.serve(10).alarms() == []
    assert [event for event, _ in told(posted)] == ["alarm", "alarm", "cleared"]


def test_changed_inputs_stand_until_a_champion_has_trained_on_them(shop, posted):
    shop.serve(500).monitor()
    found = shop.serve(200, shift=0.5).monitor()["alarms"]
    assert [alarm["kind"] for alarm in found] == ["changed-inputs", "outside-space"]
    assert "observation[0] was 1." in found[1]["text"]
    shop.challenge(1.0)
    finish(shop.line, shop.run(1).recipe, "run-1")
    assert [event for event, _ in told(posted)].count("alarm") == 2
    assert shop.serve(200, shift=0.5).alarms() == ["outside-space"]
    advance(DAY)
    assert shop.serve(10).alarms() == []


def test_missing_rewards_are_laid_to_the_generation_that_loses_them(shop):
    shop.serve(200).monitor()
    shop.pays[0] = 0.0
    shop.challenge()
    found = shop.serve(60, lose=[1]).monitor()["alarms"]
    assert [each["generation"] for each in found if each["kind"] == "missing-rewards"] == [1]


def test_a_client_that_never_sends_rewards_raises_an_alarm(shop):
    assert shop.serve(200, lose=[0]).alarms() == ["missing-rewards"]


def test_a_silence_is_an_alarm_only_where_there_used_to_be_traffic(shop):
    for _ in range(2):
        shop.serve(10, hours=8)
        advance(16 * 3600)
    assert shop.alarms() == []
    advance(4 * 3600)
    assert shop.alarms() == ["stopped"]
    assert shop.serve(1).alarms() == []


def test_a_message_that_fails_is_sent_by_a_later_pass(shop, posted, monkeypatch, capsys):
    with monkeypatch.context() as broken:
        broken.setattr(webhook, "_post", lambda *_: webhook._PostError("no connection"))
        shop.serve(1, shift=2).monitor()
    assert "tries again" in capsys.readouterr().err
    for _ in range(2):
        advance(600)
        shop.monitor()
    assert told(posted) == [("alarm", "outside-space")]
