"""The decision log as a line's source: what trains, what is held out, and the log's upkeep."""

import json

import numpy as np
import pytest

from sparring.experience.logged import LoggedSteps, held_out_rows
from sparring.loop.outcome import has_succeeded
from sparring.store.decisions.head import find_head
from sparring.store.decisions.rows import log_key
from sparring.store.decisions.writer import Writer
from sparring.store.line import Line
from sparring.store.store import Store
from tests.support import counter, in_process, in_process_json
from tests.support.decisions import DAY, advance, decide, settled, stopped_clock  # noqa: F401
from tests.support.logs import Nights
from tests.support.loop import run_generations, start

pytestmark = pytest.mark.usefixtures("stopped_clock")
WAIT = 3600


def serve(line, episodes, steps, last=None, first=0):
    """Episodes side by side. An observation is (episode, step), so any wrong join shows."""
    writer = Writer(line, WAIT)
    for step in range(first, first + steps):
        seen = np.array([[number, step] for number in episodes], np.float32)
        names = None if last == 0 else list(map(str, episodes))
        actions, chances = np.full(len(seen), step % 3), np.full(len(seen), 0.5)
        ids = writer.decide({"observation": seen}, actions, chances, 0, episodes=names, explore=0.2)
        writer.reward([(i, n + step / 4, step == last) for i, n in zip(ids, episodes, strict=True)])
        advance(1)
    writer.close()
    advance(WAIT)


def pairs(observations):
    return list(map(tuple, observations.astype(int).tolist()))


def trained(experience):
    steps = LoggedSteps(experience).newest(10**6)
    number, step = steps.observation.T
    np.testing.assert_array_equal(steps.action, step % 3)
    np.testing.assert_array_equal(steps.reward, number + step / 4)
    assert ((steps.next_observation - steps.observation)[~steps.terminated] == [0, 1]).all()
    joins = ~(steps.terminated | steps.truncated)
    assert not joins[-1]
    np.testing.assert_array_equal(steps.next_observation[joins], steps.observation[1:][joins[:-1]])
    return pairs(steps.observation)


def test_half_of_the_new_episodes_go_whole_to_the_gate_and_to_training_a_night_later(tmp_path):
    nights, seen, judged = Nights(tmp_path, production={}), set(), set()
    made, arrival = set(), ()
    for night in range(3):
        whole, running = (
            range(1000 * night, 1000 * night + 100),
            range(1000 * night + 500, 1000 * night + 540),
        )
        if night:
            serve(nights.line, [number - 1000 for number in running], 2, last=3, first=2)
            made |= {(number - 1000, step) for number in running for step in (2, 3)}
        serve(nights.line, whole, 3, last=2)
        serve(nights.line, running, 2)
        made |= {(number, step) for number in whole for step in range(3)}
        made |= {(number, step) for number in running for step in range(2)}

        experience = nights.run()

        rows, learned = held_out_rows(experience), trained(experience)
        held = pairs(rows["observation"])
        numbers = list(dict.fromkeys(number for number, _ in held))
        assert held == [(n, step) for n in numbers for step in range(3 if n in whole else 2)]
        assert rows["ends"].sum() == len(numbers) == pytest.approx(70, abs=30)
        assert set(numbers) & set(running)
        assert (rows["explore"] == 0.2).all()
        seen |= set(learned)
        assert not set(held) & (seen | judged)
        assert sorted(learned) == sorted(made - set(held) - {(number, 1) for number in running})
        logged, judged = LoggedSteps(experience), judged | set(held)
        assert logged.rows_after(arrival) == len(made) - len(held) - (arrival or [0])[-1]
        arrival = logged.arrival


def test_the_gate_leaves_out_episodes_from_before_a_change(tmp_path):
    nights = Nights(tmp_path, production={})
    serve(nights.line, range(60), 3, last=2)
    serve(nights.line, range(100, 160), 3, last=2)
    experience = nights.run()
    learned, held = trained(experience), pairs(held_out_rows(experience)["observation"])
    late = [each for each in learned if each[0] >= 100]

    judged = pairs(held_out_rows(experience, len(late))["observation"])

    assert judged == [each for each in held if each > late[0]] != []


def test_a_night_reads_only_the_newest_pages_and_can_draw_from_all(tmp_path, monkeypatch):
    nights = Nights(tmp_path, production={})
    for night in range(30):
        serve(nights.line, range(100 * night, 100 * night + 20), 1, last=0)
        advance(DAY)
        experience = nights.run()
    objects, read = experience.store.objects, []
    monkeypatch.setattr(objects, "read", lambda k, real=objects.read: read.append(k) or real(k))
    everything, logged = trained(experience), LoggedSteps(experience)
    read.clear()

    assert pairs(logged.newest(25).observation) == everything[-25:]
    assert sum("/pages/" in key for key in read) <= 3
    assert pairs(logged.newest(25, among=7).observation) == everything[-7:]
    assert len(experience.datasets) == 1
    drawn = pairs(logged.sample(200, np.random.default_rng(0)).observation)
    assert len(set(drawn) & set(everything)) == 200
    assert len({number // 100 for number, _ in drawn}) > 25


def test_bad_rows_are_counted_once_and_no_step_reaches_across_one(tmp_path):
    nights = Nights(tmp_path, production={}, holds=False)
    writer = Writer(nights.line, WAIT)
    for step, value in enumerate([0, 0, np.nan, 0, 1e8, 0]):
        seen, chance = np.array([[value, step]], np.float32), np.array([0.5])
        ids = writer.decide({"observation": seen}, np.array([step % 3]), chance, 0, episodes=["a"])
        writer.reward([(ids[0], step / 4, step == 5)])
    writer.close()
    advance(WAIT)

    first, again = nights.run(), nights.run()

    assert trained(first) == trained(again) == [(0, 0), (0, 5)]
    assert held_out_rows(first) is None
    assert [each.datasets[0].summary["skipped"] for each in (first, again)] == [2, 2]
    assert {each["reason"] for each in first.datasets[0].summary["first_skipped"]} == {
        "in 1 rows, observation is not finite",
        "in 1 rows, observation is outside its space",
    }


TRAINER = "import shutil; shutil.copy(os.environ['SPARRING_LOG'], out + '/log.jsonl')"


@pytest.fixture
def shop(tmp_path):
    """An external line, and `night(values)`, which logs those decisions and runs a day later."""
    path, store = counter.write_project(tmp_path / "code"), tmp_path / "store"
    section = "production={action: {discrete: 3}, retention: 3d}"
    recipe = counter.counter(path, section, gain=1, train=TRAINER)
    line = Line(Store.open(str(store)), recipe.name)

    def night(*values):
        writer = Writer(line, WAIT)
        writer.reward([(decide(writer, [value], action=2)[0], 1, False) for value in values])
        writer.close()
        advance(DAY)
        run_generations(recipe, store)
        train = line.manifest(line.registry().latest, "train")
        return list(map(json.loads, line.store.read(train, "files/log.jsonl").splitlines()))

    return line, night, recipe, ("--store", store)


def observations(rows):
    return [row["observation"][0] for row in rows]


@pytest.mark.slow
def test_a_trainer_gets_the_log_within_its_retention_and_no_run_repeats_old_rows(shop):
    line, night, recipe, store = shop
    assert night() == []
    [row] = night(1)
    assert (row["action"], row["probability"], row["reward"], row["done"]) == (2, 0.5, 1, True)

    assert observations(night()) == [1]
    assert line.registry().latest == 2
    (run := start(recipe, line.store.uri)).save()
    assert has_succeeded(line, run.id)

    advance(1)
    assert observations(night(2)) == [2]
    assert settled(line, "observation") == [(2,)]
    advance(3 * DAY)
    assert "decisions" in in_process("prune", line.name, *store).stdout
    assert settled(line, "observation") == [(2,)]
    in_process("prune", line.name, "--yes", *store)
    assert not any(line.store.objects.list(log_key(line, "pages/")))
    assert (find_head(line).counts.decisions, find_head(line).counts.rewards) == (2, 2)
    in_process("verify", line.name, *store)


@pytest.mark.slow
def test_reproduce_refuses_once_the_rows_that_training_read_have_expired(shop):
    line, night, _, store = shop
    night(1)
    assert in_process_json("reproduce", f"{line.name}@latest", *store)["identical"]
    advance(3 * DAY)
    in_process("prune", line.name, "--yes", *store)

    refused = in_process("reproduce", f"{line.name}@latest", *store, code=2)

    assert "log/2024-10-04" in refused.stderr


@pytest.mark.slow
def test_a_day_of_the_log_is_in_the_lineage_and_can_be_forgotten(shop):
    line, night, _, store = shop
    night(1), night(2)
    assert "log/2024-10-05" in in_process("lineage", f"{line.name}@latest", *store).stdout

    done = in_process_json("forget", line.name, "log/2024-10-05", "--yes", *store)

    assert (done["generations"], done["head"]) == ([2], 1)
    assert settled(line, "observation") == [(1,)]
    assert observations(night(3)) == [1, 3]
    in_process("verify", line.name, *store)


@pytest.mark.slow
@pytest.mark.parametrize("harmed", [["page"], ["head"], ["head", "head-copy"]])
def test_verify_finds_damage_in_the_log_and_repair_keeps_the_rest(shop, harmed):
    line, night, _, store = shop
    night(1), night(2)
    for name in harmed:
        key = log_key(line, find_head(line).pages[0].name if name == "page" else name)
        line.store.objects.put(key, line.store.objects.read(key)[0][:-9])

    in_process("verify", line.name, *store, code=1)
    in_process("repair", line.name, "--yes", *store)
    in_process("verify", line.name, *store)

    assert observations(night(3)) == [1, 2, 3][harmed == ["page"] :]
    assert find_head(line).counts.decisions == 3


def answer(line, first, answered, steps=1):
    """Episodes side by side, of which `answered` says by number and step whether a reward comes."""
    writer, numbers = Writer(line, WAIT), range(first, first + 400)
    for step in range(steps):
        seen = np.array([[number, step] for number in numbers], np.float32)
        names = list(map(str, numbers)) if steps > 1 else None
        actions, chances = np.zeros(len(seen), int), np.full(len(seen), 0.5)
        ids = []
        for row in range(0, len(seen), 4):
            part = slice(row, row + 4)
            given = {"observation": seen[part]}, actions[part], chances[part], 0
            ids += writer.decide(*given, episodes=names and names[part], explore=0.2)
            advance(0.01)
        paid = [i for i, number in zip(ids, numbers, strict=True) if answered(number, step)]
        writer.reward([(each, 1.0, step == steps - 1) for each in paid])
    writer.close()
    advance(WAIT)


@pytest.mark.parametrize(
    ("steps", "usual"),
    [
        pytest.param(1, lambda number, step: True, id="all rewards"),
        pytest.param(1, lambda number, step: number % 3 == 0, id="only purchases"),
        pytest.param(2, lambda number, step: True, id="episodes"),
        pytest.param(2, lambda number, step: step == 1, id="paid at the end"),
    ],
)
def test_a_night_of_lost_rewards_is_not_learned_from(tmp_path, steps, usual):
    nights = Nights(tmp_path, production={}, holds=False)
    for night, answered in enumerate([usual, lambda *_: False, usual]):
        answer(nights.line, 1200 * night, answered, steps)
        logged = LoggedSteps(nights.run())
        for found in (logged.newest(10**6), logged.sample(10**6, np.random.default_rng(0))):
            counts = np.bincount(found.observation[:, 0].astype(int) // 1200, minlength=3)
            # Decisions at the edge of an outage may go with it.
            np.testing.assert_allclose(counts, [400 * steps, 0, 400 * steps * (night == 2)], atol=6)
