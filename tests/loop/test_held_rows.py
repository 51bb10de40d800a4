"""Rows of users' own logs that are held out for the off-policy gate."""

import random

import pytest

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
