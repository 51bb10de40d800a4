"""A log whose rows do not join is refused with the cause, and nothing of it is stored."""

import pytest

from sparring.common.errors import InputError
from sparring.reporting.narration import narrate
from tests.support.logs import EPISODES, Logs, episode, places, taken

UNNUMBERED = {key: name for key, name in EPISODES.items() if key != "step"}
CUT_OFF = EPISODES | {"terminated": None, "truncated": "done"}


def days(numbers=range(12)):
    return [row for number in numbers for row in episode(number, 6)]


def stored(logs):
    return {info.key for info in logs.line.store.objects.list("lines/")}


@pytest.mark.parametrize("columns", [EPISODES, CUT_OFF])
@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (lambda t: 360 + 60 * t, "rises by 60, not by 1"),
        (lambda t: 10**9 + t * t, "rises by 3 to 9, not by 1"),
        (lambda t: 7, "has the same value in different rows of one 'id'"),
        (lambda t: 5 - t, "count down"),
    ],
)
def test_a_step_that_does_not_rise_by_one_is_refused(tmp_path, columns, step, cause):
    logs = Logs(tmp_path)
    logs.write("log.csv", [row | {"t": step(row["t"])} for row in days()])
    with pytest.raises(InputError, match=rf"'t' \(data.columns.step\).*{cause}.*Or remove"):
        logs.ingest(columns)
    assert not stored(logs)
    assert taken(logs.ingest(UNNUMBERED)) == places(days())


def test_a_night_that_changes_the_numbering_is_refused_until_it_is_mended(tmp_path):
    logs = Logs(tmp_path)
    logs.write("old.csv", days(range(100)))
    logs.ingest()
    before, new = stored(logs), days(range(100, 120))
    logs.write("new.csv", [row | {"t": 60 * row["t"]} for row in new])
    for _ in range(2):
        with pytest.raises(InputError, match=r"100 of 100 rows .* row 2 of .*new.csv"):
            logs.ingest()
    assert stored(logs) == before
    (logs.folder / "new.csv").unlink()
    logs.write("new.csv", new)
    assert taken(logs.ingest()) == places(days(range(120)))


@pytest.mark.parametrize(
    ("columns", "edit"),
    [
        (UNNUMBERED, lambda row: {"id": f"{row['id']}-{row['t']}"}),
        (CUT_OFF, lambda row: {"id": f"{row['id']}-{row['t']}"}),
        (EPISODES, lambda row: {"id": f"{row['id']}-{row['t']}"}),
        (CUT_OFF, lambda row: {"done": True}),
    ],
)
def test_episodes_of_one_row_are_refused(tmp_path, columns, edit):
    logs = Logs(tmp_path)
    logs.write("log.csv", [row | edit(row) for row in days()])
    with pytest.raises(InputError, match=r"agree in 'id' \(data.columns.episode\)"):
        logs.ingest(columns)
    assert not stored(logs)


def test_rows_that_wait_for_the_next_night_are_no_fault(tmp_path):
    logs, rows = Logs(tmp_path), days(range(120))
    for night in ([0, 1], [2], [3], [4], [5]):
        logs.write(f"{night[0]}.csv", [row for row in rows if row["t"] in night])
        logged = logs.ingest()
    assert taken(logged) == places(rows)


@pytest.mark.parametrize("are_row_ids", [False, True])
def test_the_second_night_shows_whether_single_rows_were_waiting(tmp_path, are_row_ids):
    logs = Logs(tmp_path)
    rows = [row for number in range(120) for row in episode(number, 1 if number < 5 else 3)]
    rows = [row | {"id": f"{row['id']}-{row['t'] * are_row_ids}"} for row in rows]
    logs.write("0.csv", [row for row in rows if row["t"] == 0])
    logs.ingest()
    logs.write("1.csv", [row for row in rows if row["t"] == 1])
    if are_row_ids:
        with pytest.raises(InputError, match=r"115 of 115 rows .* have no row before them"):
            logs.ingest()
    else:
        assert len(taken(logs.ingest())) == 120


def test_a_log_may_begin_in_the_middle_of_its_episodes(tmp_path):
    logs, episodes = Logs(tmp_path), [episode(number, 6)[number % 6 :] for number in range(120)]
    logs.write("0.csv", [rows[0] for rows in episodes])
    with pytest.raises(InputError, match="add its next file"):
        logs.ingest()
    logs.write("1.csv", [rows[1] for rows in episodes if rows[1:]])
    assert len(taken(logs.ingest())) == 140


def test_rows_may_join_those_of_an_earlier_night(tmp_path):
    logs, rows = Logs(tmp_path), days(range(40))
    logs.write("odd.csv", [row for row in rows if row["t"] % 2])
    logs.ingest(max_bad_share=1)
    logs.write("even.csv", [row for row in rows if not row["t"] % 2])
    assert taken(logs.ingest()) == places(rows)


def test_rows_that_all_wait_are_not_called_files():
    totals = {"episodes": 250, "steps": 0, "rows": 250, "skipped": 0}
    said = narrate({"event": "begun", "data": totals, "skipped": []})
    assert said == "data: 250 records with 0 steps; 0 skipped"
