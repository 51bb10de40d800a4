"""The log's writer and its joining, against what the tests themselves sent."""

import random
import time

import numpy as np
import pytest

from sparring.common import clock
from sparring.common.errors import StoreError
from sparring.store.decisions import joining
from sparring.store.decisions import writer as writing
from sparring.store.decisions.head import find_head, read
from sparring.store.decisions.joining import PATIENCE_SECONDS, settle
from sparring.store.decisions.rows import is_decision_id, log_key
from sparring.store.decisions.upkeep import expire
from sparring.store.decisions.writer import Writer
from sparring.store.line import Line
from sparring.store.store import Store
from tests.support.decisions import DAY, advance, decide, settled, stopped_clock  # noqa: F401

pytestmark = pytest.mark.usefixtures("stopped_clock")
WAIT = 100


@pytest.fixture
def line(tmp_path):
    return Line(Store.open(str(tmp_path)), "shop")


def keys(line, folder=""):
    return [info.key for info in line.store.objects.list(log_key(line, folder))]


def unreliable(line, **options):
    """A writer, and its store's `faults`: `before` and `after` fail a write around its arrival."""
    own, faults = Line(Store.open(line.store.uri), line.name), set()
    put = own.store.objects.put

    def failing(key, data):
        if "before" not in faults:
            put(key, data)
        if faults:
            raise StoreError("The store is away.")

    own.store.objects.put = failing
    return Writer(own, WAIT, **options), faults


@pytest.mark.parametrize("seed", range(4))
def test_every_decision_is_settled_once_in_order_with_its_first_reward_in_time(
    line, seed, monkeypatch
):
    monkeypatch.setattr(joining, "_PASS_SEGMENTS", 3)
    rng, replicas = random.Random(seed), [unreliable(line) for _ in range(3)]
    for writer, _ in replicas:
        writer.flush()
    made, expected, late, repeated, seen = {}, {}, 0, 0, []
    for number in range(250):
        advance(rng.uniform(0.1, 3))
        writer, faults = rng.choice(replicas)
        if (draw := rng.random()) < 0.35:
            made[decide(writer, [number])[0]] = number, clock.now()
        elif draw < 0.7 and made:
            value, when = made[decision := rng.choice(list(made))]
            assert writer.reward([(decision, float(number), False)])
            if clock.now() > when + WAIT:
                late += 1
            else:
                repeated += expected.setdefault(value, number) != number
        elif draw < 0.9:
            faults.update(rng.choice([[], [], ["before"], ["after"]]))
            try:
                writer.flush()
            except StoreError:
                faults.clear()
        else:
            settle(line, WAIT, -1)
            seen += [x for page in read(line, len(seen)) for x in page["observation"][:, 0]]
            assert all(when + WAIT <= clock.now() for _, when in [*made.values()][: len(seen)])
    for writer, _ in replicas:
        writer.close()
    advance(8 * DAY)
    counts = settle(line, WAIT, -1).counts

    values = [value for value, _ in made.values()]
    assert 0 < len(seen) < len(values)
    assert seen == values[: len(seen)]
    assert settled(line, "observation", "reward", "missing") == [
        (value, expected.get(value, -1), value not in expected) for value in values
    ]
    assert (counts.decisions, counts.rewards, counts.late) == (len(made), len(expected), late)
    assert counts.repeated + counts.unmatched == repeated
    assert counts.missing == len(made) - len(expected)
    assert keys(line, "inbox/") == []
    assert len(keys(line, "pages/")) == len(find_head(line).names()) < 5


def test_decisions_and_rewards_are_counted_before_they_are_settled(line):
    writer = Writer(line, WAIT)
    first, second, _ = decide(writer, [1, 2, 3])
    assert is_decision_id(first)
    assert not any(map(is_decision_id, [first + "\n", first[1:], 7]))
    writer.reward([(first, 1, False), (first, 0, False), (second, 1, True), ("0" * 30, 1, True)])
    writer.flush()

    head = settle(line, WAIT, 0)

    assert (head.end, head.counts.decisions, head.counts.rewards) == (0, 3, 2)
    assert settle(line, WAIT, 0) == head


def test_an_outage_of_the_store_loses_no_reward_whoever_is_back_first(line):
    (one, _), (other, faults) = unreliable(line), unreliable(line)
    decisions = decide(one, [1, 2])
    one.flush(), other.flush()
    other.reward([(decisions[0], 1, True)])
    faults.add("before")
    advance(DAY)
    with pytest.raises(StoreError):
        other.flush()
    one.flush()
    assert settle(line, WAIT, 0).end == 0

    faults.clear()
    other.flush()
    settle(line, WAIT, 0)

    assert settled(line, "reward", "missing") == [(1, False), (0, True)]


def test_a_silent_replica_is_given_up_and_its_late_segment_still_counts(line):
    silent, other = Writer(line, WAIT), Writer(line, WAIT)
    silent.flush()
    advance(1)
    other.reward([(decide(silent, [1])[0], 0.5, True)])
    advance(1)
    decide(other, [2])
    for _ in range(2):
        advance(PATIENCE_SECONDS)
        other.flush()
    assert settle(line, WAIT, 0).counts.rewards == 0

    silent.close()

    assert settle(line, WAIT, 0).counts.rewards == 1
    assert settled(line, "observation", "reward") == [(2, 0), (1, 0.5)]


def test_a_full_buffer_drops_and_counts_and_then_has_room_again(line):
    writer, faults = unreliable(line, most_bytes=5000)
    faults.add("before")
    decisions = [decide(writer, [number])[0] for number in range(10)]
    with pytest.raises(StoreError):
        writer.flush()
    assert not writer.reward([(decisions[0], 1, True)] * 2)
    faults.clear()
    writer.flush()
    decide(writer, [10])
    writer.close()

    counts = settle(line, WAIT, 0).counts

    assert len(set(decisions)) == 10
    assert writer.dropped == {"decisions": 6, "rewards": 2}
    assert (counts.decisions, counts.dropped, writer.held) == (5, 8, 0)


def test_steps_are_numbered_across_replicas_and_passes_and_names_may_be_used_again(line):
    writers = Writer(line, WAIT), Writer(line, WAIT)
    for step, pause in enumerate([WAIT] * 4 + [2 * DAY, WAIT]):
        decisions = decide(writers[step % 2], [step] * 3, episodes=["a", b"b", None])
        writers[0].reward([(decisions[0], 1, step == 1)])
        advance(pause + 1)
        for writer in writers:
            writer.flush()
        settle(line, WAIT, 0)

    rows = np.concatenate(list(read(line)))

    assert rows["step"].reshape(-1, 3).T.tolist() == [
        [0, 1, 0, 1, 2, 0],
        [0, 1, 2, 3, 4, 0],
        [0] * 6,
    ]
    assert rows["done"][2::3].all()
    assert len(set(rows["episode"].tolist())) == 3 + 2 + 6


def test_a_pass_that_loses_to_another_changes_nothing(line, monkeypatch):
    writer = Writer(line, WAIT)
    decide(writer, [1, 2])
    writer.close()
    advance(WAIT)
    put = line.store.objects.put

    def overtaken(key, data):
        settle(Line(Store.open(line.store.uri), line.name), WAIT, 0)
        put(key, data)

    monkeypatch.setattr(line.store.objects, "put", overtaken)

    assert settle(line, WAIT, 0).counts.decisions == 2
    assert settled(line, "observation") == [(1,), (2,)]
    assert len(keys(line, "pages/")) == 1


def test_damage_is_set_aside_and_counted_and_the_rest_is_read(line):
    writer, objects = Writer(line, WAIT), line.store.objects
    for value in range(3):
        decide(writer, [value])
        writer.flush()
    objects.put(keys(line, "inbox/")[1], b"torn")
    writer.close()
    advance(WAIT)
    settle(line, WAIT, 0)
    objects.put(log_key(line, "head"), b"torn")

    assert settle(line, WAIT, 0).counts.damaged == 1
    assert settled(line, "observation") == [(0,), (2,)]
    assert objects.read(log_key(line, "head"))[0] == objects.read(log_key(line, "head-copy"))[0]
    assert len(list(objects.list("damaged/"))) == 1


def test_a_started_writer_stores_by_itself_and_outlasts_an_outage(line, monkeypatch):
    monkeypatch.setattr(writing, "FLUSH_SECONDS", 0.01)
    writer, faults = unreliable(line)
    faults.add("after")
    writer.start()
    decide(writer, [1])
    while not writer.failure:
        time.sleep(0.01)
    faults.clear()
    while writer.held or writer.failure:
        time.sleep(0.01)

    assert settle(line, WAIT, 0).counts.decisions == 1
    writer.close()


def joined(line):
    """The pairs of observations that a learner would take for neighbouring steps."""
    rows = {(e, step): seen for e, step, seen in settled(line, "episode", "step", "observation")}
    return sorted((seen, rows[e, n + 1]) for (e, n), seen in rows.items() if (e, n + 1) in rows)


@pytest.mark.parametrize("loss", ["kill", "full buffer", "damaged segment", "damaged page"])
def test_no_steps_are_joined_across_lost_decisions(line, loss):
    writer = Writer(line, WAIT, most_bytes=2000)
    for step in range(6):
        advance(1)
        if step == 2 and loss == "full buffer":
            decide(writer, [9])
        decide(writer, [step], episodes=["a"])
        advance(1)
        if step == 2 and loss == "kill":
            advance(60)
            writer = Writer(line, WAIT)
        writer.flush()
        if step == 2 and loss == "damaged segment":
            line.store.objects.put(keys(line, "inbox/")[-1], b"torn")
        if step in (1, 2) and loss == "damaged page":
            advance(WAIT * (step == 1))
            writer.flush()
            for page in settle(line, WAIT, 0).waiting:
                line.store.objects.put(log_key(line, page.name), b"torn")
    writer.close()
    advance(DAY)
    settle(line, WAIT, 0)

    assert {(0, 1), (4, 5)} <= set(joined(line)) <= {(0, 1), (3, 4), (4, 5)}


def test_no_steps_are_joined_across_those_of_a_replica_that_is_cut_off(line):
    sound, cut_off = Writer(line, WAIT), Writer(line, WAIT)
    cut_off.flush()
    for step in range(8):
        advance(400)
        [made] = decide(cut_off if step in (1, 3, 5) else sound, [step], episodes=["a"])
        sound.reward([(made, 1, step == 7)])
        sound.flush()
    sound.close()
    advance(WAIT)
    settle(line, WAIT, 0)
    cut_off.close()

    assert settle(line, WAIT, 0).counts.rewards == 8
    assert joined(line) == [(6, 7)]
    assert settled(line, "step").count((0,)) == 1


def test_retention_also_deletes_what_nothing_has_settled(line):
    writer = Writer(line, WAIT)
    for settles in (True, False):
        decide(writer, [1])
        writer.flush()
        assert not settles or settle(line, WAIT, 0).waiting
    assert not expire(line, None)
    advance(92 * DAY)

    expire(line, None)

    assert keys(line, "inbox/") == keys(line, "pages/") == []
