"""Rows of users' own logs that are held out for the off-policy gate."""

import random

import numpy as np
import pytest

from sparring.data.tables import decided
from sparring.experience.logged import LoggedSteps, held_out_rows
from sparring.experience.tables import Tables
from tests.support.logs import COLUMNS, EPISODES, Nights, episode, places, taken


def held(experience):
    rows = held_out_rows(experience)
    return list(map(tuple, rows["observation"].astype(int).tolist())) if rows else []


@pytest.mark.parametrize("columns", [EPISODES, EPISODES | {"step": None}])
def test_whole_new_episodes_are_held_out_for_one_run(tmp_path, columns):
    nights, rows = Nights(tmp_path, columns), []
    for night in range(3):
        numbers = range(100 * night, 100 * night + 60)
        new = [row for number in numbers for row in episode(number, 3, name=number % 100)]
        nights.write(f"day-{night}.csv", sorted(new, key=lambda row: row["t"]))
        rows += new

        experience = nights.run()

        own = held(experience)
        assert own == [(n, t) for n in numbers if (n, 0) in own for t in range(3)]
        assert held_out_rows(experience)["ends"].sum() == len(own) / 3 == pytest.approx(30, abs=20)
        assert sorted(taken(LoggedSteps(experience)) + own) == places(rows)
    assert held(last := nights.run()) == []
    assert taken(LoggedSteps(last)) == places(rows)


def test_the_gate_leaves_out_files_from_before_a_change(tmp_path):
    nights = Nights(tmp_path, EPISODES)
    for hour in range(3):
        nights.write(f"{hour}.csv", [row for n in range(40) for row in episode(100 * hour + n, 3)])
    experience = nights.run()
    newest = sum(number >= 200 for number, _ in taken(LoggedSteps(experience)))

    for among, first in ((newest - 3, 200), (newest, 200), (newest + 3, 100)):
        rows = held_out_rows(experience, among)["observation"].astype(int).tolist()
        assert list(map(tuple, rows)) == [each for each in held(experience) if each[0] >= first]


def test_an_episode_that_training_has_seen_begin_is_not_held_out(tmp_path):
    nights, episodes = Nights(tmp_path, EPISODES), [episode(number, 4) for number in range(80)]
    nights.write("log.csv", [row for rows in episodes[:40] for row in rows[:2]])
    nights.run()
    nights.write("log.csv", [row for rows in episodes[:40] for row in rows[2:]])
    nights.write("log.csv", [row for rows in episodes[40:] for row in rows])

    assert min(held(nights.run())) >= (40, 0)


@pytest.mark.parametrize("distinct", [True, False])
@pytest.mark.parametrize("kept", [400, 150, 0])
def test_rows_that_a_new_export_repeats_are_not_held_out(tmp_path, distinct, kept):
    nights, rng = Nights(tmp_path, COLUMNS), random.Random(0)
    rows = [
        {
            "a": n if distinct else rng.randrange(3),
            "b": 0,
            "offer": rng.randrange(3),
            "gain": 0,
            "p": 0.5,
        }
        for n in range(800)
    ]
    nights.write("monday.csv", rows[:400])
    nights.run()
    (nights.folder / "monday.csv").unlink()
    nights.write("tuesday.csv", [row | {"note": "x"} for row in rows[400 - kept :]])

    experience = nights.run()

    split = Tables(experience).held
    assert split["place"].min() >= kept
    assert len(split["place"]) == pytest.approx(200, abs=50)


def test_an_export_that_repeats_rows_in_another_order_has_nothing_held_out(tmp_path):
    nights = Nights(tmp_path, COLUMNS)
    rows = [row for number in range(400) for row in episode(number, 1)]
    nights.write("monday.csv", rows[:200])
    nights.run()
    nights.write("all.csv", random.Random(0).sample(rows, len(rows)))

    assert held(nights.run()) == []


def test_a_file_that_comes_back_is_not_new(tmp_path):
    nights = Nights(tmp_path, COLUMNS)
    for name, first in (("monday.csv", 0), ("tuesday.csv", 100)):
        nights.write(name, [row for n in range(first, first + 50) for row in episode(n, 1)])
        nights.run()
    (nights.folder / "monday.csv").rename(tmp_path / "away.csv")
    nights.run()
    (tmp_path / "away.csv").rename(nights.folder / "monday.csv")

    assert held(nights.run()) == []


def decisions(seed, count, contexts=None):
    """The controller favours action 0. `contexts` gives the rows' `a`, or else each is distinct."""
    rng = np.random.default_rng(seed)
    seen = rng.random((count, 2)) if contexts is None else np.c_[contexts, np.zeros(count)]
    offers = rng.choice(3, count, p=[0.8, 0.1, 0.1]).tolist()
    return [
        {
            "a": a,
            "b": b,
            "offer": offer,
            "gain": int(rng.random() < 0.3),
            "p": 0.1 if offer else 0.8,
        }
        for (a, b), offer in zip(seen.tolist(), offers, strict=True)
    ]


def among(experience, rows):
    """How many held-out rows are among these, which must have distinct observations."""
    if not (own := held_out_rows(experience)):
        return 0
    seen = np.array([[row["a"], row["b"]] for row in rows])
    return int((abs(own["observation"][:, None] - seen).max(-1) < 1e-4).any(1).sum())


def replaced(nights, name, rows):
    for file in nights.folder.iterdir():
        file.unlink()
    nights.write(name, rows)


@pytest.mark.parametrize(
    "edit",
    [
        lambda row: {"gain": 100 * row["gain"] + 1},
        lambda row: {"p": row["p"] * 0.99},
        lambda row: {"a": f"{row['a']:.7f}", "b": f"{row['b']:.7f}"},
        lambda row: {"a": f"{row['a']:.4f}", "b": f"{row['b']:.4f}"},
    ],
)
def test_rows_whose_other_cells_were_mended_or_rounded_are_not_new(tmp_path, edit):
    nights, old = Nights(tmp_path, COLUMNS), decisions(0, 600)
    nights.write("log.csv", old)
    nights.run()
    replaced(nights, "log.csv", [row | edit(row) for row in old] + decisions(1, 600))

    assert among(nights.run(), old) <= 1


@pytest.mark.parametrize("order", [1, -1])
def test_rows_that_only_an_ancestor_had_are_not_new(tmp_path, order):
    nights, days = Nights(tmp_path, COLUMNS), [decisions(day, 300) for day in range(4)]
    for day in days[:3]:
        replaced(nights, "today.csv", day)
        nights.run()
    replaced(nights, "all.csv", [row for day in [days[0], days[3]][::order] for row in day])

    experience = nights.run()

    assert (among(experience, days[0]), among(experience, days[3])) == (0, pytest.approx(150, 0.2))


def test_a_file_that_comes_back_without_its_neighbours_is_not_new(tmp_path):
    for kept in (0, 1):
        nights, days = Nights(tmp_path / str(kept), COLUMNS), [decisions(n, 200) for n in range(3)]
        nights.write("a.csv", days[0]), nights.write("b.csv", days[1])
        nights.run()
        replaced(nights, "c.csv", days[2])
        nights.run()
        nights.write("back.csv", days[kept])
        assert held(nights.run()) == []


@pytest.mark.parametrize("shared", [30, 500])
def test_rows_that_two_new_files_share_are_not_held_out(tmp_path, shared):
    nights, rows = Nights(tmp_path, COLUMNS), decisions(0, 1500)
    nights.write("monday.csv", rows[: 500 + shared])
    nights.write("tuesday.csv", rows[500:])

    experience = nights.run()

    assert among(experience, rows[500 : 500 + shared]) == 0
    assert len(held(experience)) == pytest.approx((1500 - shared) / 2, 0.1)


def test_rows_that_one_file_has_twice_are_not_held_out(tmp_path):
    nights, rows = Nights(tmp_path, COLUMNS), decisions(0, 1000)
    nights.write("log.csv", random.Random(0).sample(rows + rows[:200], 1200))

    experience = nights.run()

    assert (among(experience, rows[:200]), len(held(experience))) == (0, pytest.approx(400, 0.15))


@pytest.mark.parametrize("key", [None, "offer", "gain"])
@pytest.mark.parametrize("kinds", [3, 2000])
def test_the_same_customers_each_day_are_new_decisions(tmp_path, kinds, key):
    nights = Nights(tmp_path, COLUMNS)
    for day in range(4):
        rows = decisions(day, 2000, np.arange(2000) % kinds)
        nights.write(f"{day}.csv", sorted(rows, key=lambda row: row.get(key, 0)))
        assert len(held(nights.run())) == pytest.approx(1000, 0.1)


@pytest.mark.parametrize("contexts", [None, np.arange(2000) % 7])
def test_no_end_of_an_export_that_is_sorted_by_reward_is_judged(tmp_path, contexts):
    nights, rows = Nights(tmp_path, COLUMNS), decisions(0, 2000, contexts)
    for count in (1000, 2000):
        replaced(nights, "all.csv", sorted(rows[:count], key=lambda row: row["gain"]))
        experience = nights.run()

    assert held(experience) == []


def test_a_long_sorted_file_is_sampled_throughout(tmp_path, monkeypatch):
    monkeypatch.setattr(decided, "_MOST_ROWS", 800)
    nights = Nights(tmp_path, COLUMNS)
    nights.write("all.csv", sorted(decisions(0, 3000), key=lambda row: row["gain"]))

    rewards = held_out_rows(nights.run())["reward"]

    assert (len(rewards), rewards.mean()) == pytest.approx((400, 0.3), 0.2)


def test_rows_without_a_reward_are_counted_for_the_gate(tmp_path):
    nights, rows = Nights(tmp_path, COLUMNS), decisions(0, 1000)
    faults = [{"gain": ""}] * 60 + [{"a": ""}] * 20 + [{}] * 920
    nights.write("log.csv", [row | fault for row, fault in zip(rows, faults, strict=True)])

    assert held_out_rows(nights.run())["lost"].sum() == 30


def test_named_rows_that_an_export_rounds_are_not_held_out_again(tmp_path):
    nights, rng = Nights(tmp_path, COLUMNS | {"decision": "id"}), random.Random(0)
    rows = [
        {"id": n, "a": n, "b": rng.random(), "offer": rng.randrange(3), "gain": 0, "p": 1 / 3}
        for n in range(400)
    ]
    nights.write("monday.csv", rows[:200])
    nights.run()
    nights.write("tuesday.csv", [row | {"b": round(row["b"], 1)} for row in rows])

    own = held(nights.run())
    assert min(own) >= (200, 0)
    assert len(own) > 70


def test_copies_are_sought_in_the_newest_files_also_if_all_came_in_one_second(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("sparring.store.store.timestamp", lambda: "2026-01-01T00:00:00+00:00")
    monkeypatch.setattr("sparring.loop.held_rows._MOST_COMPARED", 100)
    nights, rng, rows = Nights(tmp_path, COLUMNS), random.Random(0), []
    for night in range(6):
        numbers = range(100 * night, 100 * night + 100)
        new = [{"a": n, "b": 0, "offer": rng.randrange(3), "gain": 0, "p": 1 / 3} for n in numbers]
        nights.write(f"{9 - night}.csv", [row | {"gain": 1} for row in rows[-80:]] + new)
        rows += new

        assert min(held(nights.run())) >= (100 * night, 0)
