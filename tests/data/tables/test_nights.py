"""However rows are spread over files and nights, each step is taken once, with its successor."""

import random
import shutil
import zlib

import numpy as np
import pytest

from sparring.common.errors import InputError
from sparring.data import sources
from sparring.data.tables import reader
from sparring.data.tables.cells import identifiers
from sparring.data.tables.links import hashed
from sparring.store import data_files
from sparring.store.objects.uris import open_objects
from tests.support import gcs
from tests.support.logs import COLUMNS, EPISODES, Logs, episode, places, taken


@pytest.fixture
def logs(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "CHUNK_BYTES", 1000)
    monkeypatch.setattr(reader, "_ROWS_SORTED_AT_ONCE", 20)
    return Logs(tmp_path)


def without(*keys):
    return {key: name for key, name in EPISODES.items() if key not in keys}


@pytest.mark.parametrize("seed", range(4))
def test_shuffled_rows_in_files_that_come_grow_and_go(logs, seed):
    rng = random.Random(seed)
    rows = [row for number in range(12) for row in episode(number, rng.randint(1, 20))]
    rng.shuffle(rows)
    files = {}
    for night in range(6):
        for row in rows[night::6]:
            logs.write(name := f"{rng.randrange(3 + night)}.csv", [row])
            files.setdefault(name, []).append(row)
        if night == 4:
            (logs.folder / (name := rng.choice(sorted(files)))).unlink()
            del files[name]
        there = [row for each in files.values() for row in each]
        known = set(places(there))
        whole = [row for row in there if row["done"] or (row["a"], row["b"] + 1) in known]
        assert taken(logged := logs.ingest(max_bad_share=1)) == places(whole)
        assert len(logged) == len(there)


def test_a_grown_file_adds_only_its_new_rows_and_a_copy_adds_none(logs):
    rows = episode(0, 30)
    logs.write("log.csv", rows[:20])
    assert taken(logs.ingest()) == places(rows[:19])
    (first,) = logs.datasets
    logs.write("log.csv", [*rows[20:], episode(1, 1)[0] | {"offer": 3}])
    shutil.copy(logs.folder / "log.csv", logs.folder / "backup.csv")
    assert taken(logs.ingest()) == places(rows)
    assert first in logs.datasets
    assert sorted(each.summary["steps"] for each in logs.datasets) == [10, 20]
    assert [(each["row"], each["column"]) for each in logs.skipped()] == [(32, "offer")]
    (logs.folder / "backup.csv").unlink()
    (logs.folder / "log.csv").rename(logs.folder / "log-1.csv")
    assert (taken(logs.ingest()), logs.files_read) == (places(rows), 0)


def test_a_half_written_row_waits_and_an_edited_one_is_read_again(logs):
    (file := logs.folder / "log.csv").write_text("a,b,offer,p,gain\n1,0,0,1,1\n")
    logs.ingest(COLUMNS)
    for text, rewards in [
        ("1,0,0,1,1\n2,0,0,1,2", [1]),
        ("1,0,0,1,1\n2,0,0,1,25\n3,0,0,1,3\n", [1, 25, 3]),
        ("1,0,0,1,7\n2,0,0,1,25\n3,0,0,1,3\n4,0,0,1,4\n", [7, 25, 3, 4]),
    ]:
        file.write_text(f"a,b,offer,p,gain\n{text}")
        assert logs.ingest(COLUMNS).newest(9).reward.tolist() == rewards


@pytest.mark.parametrize("columns", [EPISODES, without("step")])
@pytest.mark.parametrize("seed", range(2))
def test_a_log_that_is_met_at_any_byte_gives_its_whole_lines(logs, columns, seed):
    rows = [row for each in zip(*(episode(n, 8) for n in (1, 2, 3)), strict=True) for row in each]
    logs.write(
        "log.csv", [dict(sorted(row.items(), key=lambda it: it[0] == "gain")) for row in rows]
    )
    text = (file := logs.folder / "log.csv").read_bytes()
    first = len(b"".join(text.splitlines(keepends=True)[:5]))
    for end in [first, *sorted(random.Random(seed).sample(range(first, len(text)), 7)), len(text)]:
        file.write_bytes(text[:end])
        known = set(places(there := rows[: text[:end].count(b"\n") - 1]))
        whole = [row for row in there if row["done"] or (row["a"], row["b"] + 1) in known]
        assert taken(logs.ingest(columns)) == places(whole)


def test_a_writer_that_never_ends_its_last_line_loses_no_row(logs):
    text = "a,b,offer,p,gain"
    for night in range(1, 4):
        text += f"\r\n0,0,9,1,0\r\n0,0,0,1,{night}"
        (logs.folder / "log.csv").write_bytes(text.encode())
        logged = logs.ingest(COLUMNS, max_bad_share=0.5)
        assert logged.newest(9).reward.tolist() == [1, 2, 3][:night]
    assert (len(logs.datasets), sorted(each["row"] for each in logs.skipped())) == (3, [2, 4, 6])


@pytest.mark.parametrize("name", ["log.csv.1", "log.csv.2026-03-01", "log.csv-20260301", "old.csv"])
def test_a_rotated_log_keeps_its_rows_and_their_age(logs, name):
    logs.write("log.csv", episode(0, 2))
    logs.ingest()
    (first,) = logs.datasets
    logs.write("log.csv", episode(1, 2))
    (logs.folder / "log.csv").rename(logs.folder / name)
    logs.write("log.csv", episode(2, 2))
    assert taken(logs.ingest()) == places([row for n in range(3) for row in episode(n, 2)])
    assert first in logs.datasets


def test_an_episode_over_midnight_is_not_joined_to_yesterdays_of_that_name(logs):
    days = [episode(n, 9, "night shift") for n in range(3)]
    logs.write("1.csv", days[0][:4])
    logs.write("2.csv", days[0][4:] + days[1][:4])
    logs.write("3.csv", days[1][4:] + days[2][:4])
    rows = days[0] + days[1] + days[2][:4]
    assert taken(logs.ingest()) == places(row for row in rows if row["t"] != 3)


@pytest.mark.parametrize("missing", ["step", "terminated"])
def test_a_last_row_that_nothing_ends_is_counted(logs, missing):
    logs.write("log.csv", episode(1, 4)[:3])
    assert len(taken(logs.ingest(without(missing)))) == logs.total("steps") == 2
    assert [(each["row"], "not terminated" in each["reason"]) for each in logs.skipped()] == [
        (4, 1)
    ]


def test_an_id_is_the_same_with_a_point_and_is_refused_once_rounded(logs):
    logs.write("1.csv", episode(1, 4, "7")[:2])
    logs.write("2.csv", episode(1, 4, "7.0")[2:])
    logs.write("3.csv", episode(2, 4, "1.23457E+17")[:2] + episode(3, 4, "1.23457E+17")[2:])
    assert taken(logs.ingest()) == places(episode(1, 4))
    assert "rounded" in logs.skipped()[0]["reason"]
    assert identifiers(np.float64([2**60, 2**30, np.nan])) == ["", str(2**30), ""]
    assert identifiers(np.float32([2**30, 5])) == ["", "5"]


def test_equal_rows_are_all_kept(logs):
    logs.write("one.csv", episode(0, 1) * 3)
    logs.write("two.csv", episode(0, 1) * 2)
    steps = logs.ingest(COLUMNS).newest(9)
    assert (steps.terminated.tolist(), logs.total("episodes")) == ([True] * 5, 5)
    logs.write("three.csv", episode(1, 3) * 2)
    assert taken(logs.ingest()) == places(episode(0, 1) * 5 + episode(1, 3) * 2)


@pytest.mark.parametrize("columns", [EPISODES, without("step")])
def test_days_that_reuse_an_episodes_name_are_not_mixed(logs, columns):
    short, long = episode(1, 9, "0")[:4], episode(2, 9, "0")
    logs.write("monday.csv", short)
    logs.write("tuesday.csv", long)
    assert taken(logs.ingest(columns)) == places(short[:3] + long)


def test_without_steps_the_order_counts_and_no_step_skips_a_bad_row(logs):
    rows = [row for pair in zip(episode(0, 12), episode(1, 12), strict=True) for row in pair]
    rows[6] |= {"gain": "lost"}
    rows[15] |= {"id": ""}
    logs.write("log.csv", rows)
    lost = {(0, 2), (0, 3), (1, 6), (1, 7), (0, 7)}
    assert taken(logs.ingest(without("step"))) == sorted(set(places(rows)) - lost)


def test_a_time_limit_is_no_true_end(logs):
    rows = episode(0, 3)
    logs.write("log.csv", [row | {"next_a": 0, "next_b": row["b"] + 1} for row in rows])
    columns = without("terminated") | {"truncated": "done"}
    assert taken(logs.ingest(columns)) == places(rows[:2])
    logged = logs.ingest(columns | {"next_observation": ["next_a", "next_b"]})
    assert taken(logged) == places(rows)
    assert logged.newest(9).truncated.tolist() == [False, False, True]
    assert not logged.newest(9).terminated.any()


def test_bad_rows_and_gaps_are_named_once(logs):
    rows = episode(0, 100)
    faults = {5: {"b": 2e7}, 15: {"offer": 1.5}, 25: {"p": 0}, 35: {"p": 1.2}, 45: {"gain": "inf"}}
    faults |= {55: {"a": ""}, 65: {"done": "perhaps"}}
    logs.write("log.csv", [row | faults.get(row["t"], {}) for row in rows if row["t"] != 80])
    lost = {t - back for t in (*faults, 80) for back in (0, 1)}
    assert taken(logs.ingest()) == places(row for row in rows if row["t"] not in lost)
    named = [(each["file"], each["row"], each["column"]) for each in logs.skipped()]
    expected = [(t + 2, *fault) for t, fault in faults.items()] + [(79 + 2, "t")]
    assert named == [(str(logs.folder / "log.csv"), *each) for each in expected]
    assert (logs.total("skipped"), logs.total("steps")) == (8, 100 - len(lost))


def test_a_bad_file_is_refused_whole_and_later_nights_go_on(logs, monkeypatch):
    monkeypatch.setattr(reader, "MOST_LISTED", 2)
    logs.write("2.csv", [row | {"offer": 7} if row["t"] < 3 else row for row in episode(2, 20)])
    with pytest.raises(InputError, match=r"3 of 20 rows are bad.*row 2, column 'offer'"):
        logs.ingest()
    logs.write("1.csv", episode(1, 5))
    (logs.folder / "3.csv.gz").write_bytes(zlib.compress(b"a,b\n" * 99, wbits=31)[:-9])
    each_file = [str(file) for file in logs.folder.iterdir()]
    assert taken(logs.ingest(sources=each_file)) == places(episode(1, 5))
    assert logs.total("skipped") == 20 + 1
    logs.write("4.csv", episode(4, 5))
    logs.write("5.csv", [episode(5, 1)[0] | {"p": 2}])
    assert (taken(logs.ingest()), logs.files_read) == (places(episode(1, 5) + episode(4, 5)), 2)
    assert logs.total("skipped") == 20 + 1 + 1


def test_a_night_reads_neither_old_files_nor_old_rows(logs, monkeypatch):
    monkeypatch.setattr(sources, "_COARSEST_TICK", -1)
    for night in range(30):  # Names fall, so only the order of arrival tells what is new.
        logs.write(f"{99 - night}.csv", episode(night, 10))
        logs.ingest()
    assert len(logs.datasets) <= 12
    digested, read = [], []
    fingerprint, blob = sources.SourceFile.fingerprint.func, logs.line.store.read_blob
    monkeypatch.setattr(
        sources.SourceFile.fingerprint, "func", lambda f: digested.append(f.name) or fingerprint(f)
    )
    logs.write("0.csv", episode(30, 10))
    logged = logs.ingest()
    assert digested == [str(logs.folder / "0.csv")]
    monkeypatch.setattr(logs.line.store, "read_blob", lambda *it: read.append(it) or blob(*it))
    assert logged.newest(25).observation.tolist() == [[n // 10, n % 10] for n in range(285, 310)]
    assert len(read) <= 20
    drawn = logged.sample(200, np.random.default_rng(0))
    assert len(np.unique(drawn.observation, axis=0)) == 200
    assert abs(drawn.observation[:, 0].mean() - 15) < 1.5
    assert ((drawn.next_observation - drawn.observation)[~drawn.terminated] == [0, 1]).all()


def test_only_the_dataset_that_names_a_file_holds_its_rows(logs):
    rows = episode(7654321, 6)
    for name, part in {"1.csv": rows[:2], "2.csv": rows[2:4], "3.csv": rows[4:]}.items():
        logs.write(name, part)
        logs.ingest()
    second = np.float32([7654321, 2]).tobytes()
    for dataset in logs.datasets:
        stored = zlib.decompress(logs.line.store.read(dataset, "rows/000000"))
        assert (second in stored) == (b"2.csv" in logs.line.store.read(dataset, data_files.INDEX))


def test_logs_in_a_bucket(logs, monkeypatch):
    with gcs.gcs_server() as server:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
        rows, bucket = episode(0, 8), open_objects(uri := f"gs://{gcs.BUCKET}/logs")
        for part in (rows[:4], rows[4:]):
            logs.write("log.csv", part)
            bucket.put("log.csv", (logs.folder / "log.csv").read_bytes())
            logged = logs.ingest(sources=[uri])
    assert taken(logged) == places(rows)
    assert [each.summary["steps"] for each in logs.datasets] == [4, 4]


def test_episodes_with_similar_names_are_told_apart():
    names = [f"{a}{mark}{b}" for a in range(150) for b in range(150) for mark in "\0-é"]
    assert len(np.unique(found := hashed(names))) == len(names)
    assert hashed(["", names[7]])[1] == found[7]


@pytest.mark.parametrize("lost", ["summary-logs", "datasets/"])
def test_what_is_lost_is_read_again_in_the_same_order(logs, lost):
    for night in range(3):
        logs.write(f"{9 - night}.csv", episode(night, 2))
        logs.ingest()
    for info in list(logs.line.store.objects.list(f"lines/shop/{lost}")):
        logs.line.store.objects.delete(info.key)
    logs.write("0.csv", episode(3, 2))
    assert logs.ingest().newest(9).observation[::2, 0].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("columns", [EPISODES, EPISODES | {"next_observation": ["a", "next"]}])
def test_overlapping_exports_count_their_common_rows_once(logs, columns):
    rows = [row | {"next": row["b"] + 1} for n in range(40) for row in episode(n, 5)]
    for name, part in (("c", rows[:83]), ("b", rows[42:151]), ("a", rows[61:] + rows[-7:])):
        logs.write(f"{name}.csv", random.Random(0).sample(part, len(part)))
        logged = logs.ingest(columns)

    assert taken(logged) == places(rows)
    assert len(np.unique(logged.sample(150, np.random.default_rng(0)).observation, axis=0)) == 150


def test_a_decision_counts_once_with_its_newest_reward(logs):
    rows = [{"id": n, "a": n % 2, "b": 0, "offer": 1, "p": 0.5, "gain": 0} for n in range(90)]
    logs.write("day-1.csv", rows[:60])
    logs.write("day-2.csv", [row | {"gain": 1} for row in rows[30:]])

    assert (
        logs.ingest(COLUMNS | {"decision": "id"}).newest(999).reward.tolist() == [0] * 30 + [1] * 60
    )
    assert len(logs.ingest(COLUMNS).newest(999).reward) == 120


@pytest.mark.parametrize(
    ("columns", "is_same_customer"),
    [(EPISODES, False), (EPISODES, True), (COLUMNS | {"decision": "id"}, False)],
)
def test_namesakes_that_are_equal_by_chance_are_all_kept(logs, columns, is_same_customer):
    rng = random.Random(0)
    for day in range(3):
        rows = [episode(n, 1)[0] | {"gain": int(rng.random() < 0.05)} for n in range(150)]
        seen = [{} if is_same_customer else {"a": int(rng.random() < 0.1)} for _ in rows]
        logs.write(f"day-{day}.csv", [row | own for row, own in zip(rows, seen, strict=True)])

    assert len(logs.ingest(columns).newest(9999).reward) == 450


@pytest.mark.parametrize("columns", [EPISODES, COLUMNS | {"decision": "id"}])
def test_exports_may_overlap_although_each_day_uses_the_names_anew(logs, columns):
    days = [[episode(100 * day + n, 1, n)[0] for n in range(60)] for day in range(3)]
    for day, rows in enumerate(days):
        logs.write(f"day-{day}.csv", rows)
    logs.write("day-1-noon.csv", days[1][:40])

    assert taken(logs.ingest(columns)) == places([row for rows in days for row in rows])


def measured(numbers, digits=""):
    """Rows of real numbers, as a program with this format would save them."""
    rows = []
    for number in numbers:
        rng = random.Random(number)
        real = {"a": rng.gauss(0, 3), "b": rng.uniform(0, 1e4), "gain": rng.random(), "p": 1 / 3}
        own = {key: format(value, digits) for key, value in real.items()}
        rows.append(own | {"id": number, "t": 0, "done": True, "offer": number % 3})
    return rows


@pytest.mark.parametrize("columns", [EPISODES, COLUMNS | {"decision": "id"}])
@pytest.mark.parametrize("digits", [".1f", ".2f", ".3g", ".5g"])
def test_an_export_that_rounds_counts_its_rows_once(logs, columns, digits):
    logs.write("day-1.csv", measured(range(100)))
    logs.ingest(columns)
    logs.write("day-2.csv", measured(range(40, 140), digits))

    kept = measured(range(40)) + measured(range(40, 140), digits)
    found = logs.ingest(columns).newest(999).observation[:, 0]
    np.testing.assert_array_equal(found, np.float32([row["a"] for row in kept]))


def test_the_same_customers_with_slightly_other_numbers_are_other_rows(logs):
    for day in range(3):
        rows = [row | {"a": f"{float(row['a']) + day / 50:.2f}"} for row in measured(range(100))]
        logs.write(f"day-{day}.csv", rows)

    assert len(logs.ingest(COLUMNS | {"decision": "id"}).newest(999).reward) == 300


def customers(rewards):
    return [{"id": n, "a": n, "b": 0, "offer": 1, "p": 1, "gain": r} for n, r in enumerate(rewards)]


@pytest.mark.parametrize("share", [0.1, 0.5, None])
def test_ids_that_come_back_with_rewards_of_their_own_are_refused(logs, share):
    rng = np.random.default_rng(0)
    for day in (1, 2):
        rewards = 1 * (rng.random(300) < share) if share else rng.normal(size=300)
        logs.write(f"day-{day}.csv", [row | {"day": day} for row in customers(rewards)])

    with pytest.raises(InputError, match=r"day-2.csv .*day-1.csv.*data.columns.decision"):
        logs.ingest(COLUMNS | {"decision": "id"})
    assert len(logs.ingest(COLUMNS | {"decision": ["day", "id"]}).newest(999).reward) == 600


@pytest.mark.parametrize("way", ["late", "growing", "revised", "a few mended"])
def test_rewards_that_are_brought_up_to_date_replace_the_older(logs, way):
    first, more = np.random.default_rng(0).normal(size=(2, 200))
    before, after = {
        "late": (0 * first, more),
        "growing": (first, first + abs(more)),
        "revised": (first, first + more / 10),
        "a few mended": (first, np.where(np.arange(200) < 20, more, first)),
    }[way]
    logs.write("day-1.csv", customers(before))
    logs.write("day-2.csv", customers(after))

    found = logs.ingest(COLUMNS | {"decision": "id"}).newest(999).reward
    np.testing.assert_allclose(found, after, rtol=1e-6)
