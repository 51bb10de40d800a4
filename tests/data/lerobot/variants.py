"""Copies of the two datasets, changed as converters and editing scripts change real ones."""

import json
import shutil
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

HERE = Path(__file__).parent
FIRST, SECOND = "data/chunk-000/file-000.parquet", "data/chunk-000/file-001.parquet"
EPISODES = "meta/episodes/chunk-000/file-000.parquet"


def edit_info(folder, **values):
    file = folder / "meta/info.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | values))


def _edit_rows(file, change, to=None):
    table = parquet.read_table(file)
    parquet.write_table(pa.Table.from_pylist(change(table.to_pylist()), table.schema), to or file)


def _keep(folder, wanted):
    for file in folder.glob("data/*/*.parquet"):
        _edit_rows(file, lambda rows: [row for row in rows if wanted(row["frame_index"])])


def _trim(folder):
    _keep(folder, lambda step: step >= 2)
    if (file := folder / "meta/episodes.jsonl").exists():
        listed = map(json.loads, file.read_text().splitlines())
        file.write_text("\n".join(json.dumps(e | {"length": e["length"] - 2}) for e in listed))
    else:
        _edit_rows(folder / EPISODES, lambda rows: [e | {"length": e["length"] - 2} for e in rows])


def _divide(folder, row, file_indices):
    _edit_rows(folder / FIRST, lambda rows: rows[row:], folder / SECOND)
    _edit_rows(folder / FIRST, lambda rows: rows[:row])
    _edit_rows(
        folder / EPISODES,
        lambda rows: [e | {"data/file_index": n} for e, n in zip(rows, file_indices, strict=True)],
    )


def _retime(folder, frame):
    _edit_rows(
        folder / FIRST,
        lambda rows: [row | {"timestamp": frame(row["frame_index"]) / 30} for row in rows],
    )


def _reorder(folder, key):
    _edit_rows(folder / FIRST, lambda rows: sorted(rows, key=key))


_BOTH = {
    "as written": lambda folder: None,
    "splits name too few": lambda folder: edit_info(folder, splits={"train": "0:2"}),
    "splits name too many": lambda folder: edit_info(folder, splits={"train": "0:100"}),
    "splits are no ranges": lambda folder: edit_info(folder, splits={"train": "100%"}),
    "total_episodes is too low": lambda folder: edit_info(folder, total_episodes=2),
    "idle start trimmed": _trim,
}
VARIANTS = {
    "v2": _BOTH,
    "v3": _BOTH
    | {
        "lengths are stale": lambda folder: _keep(folder, lambda step: step < 4),
        "every second row": lambda folder: _keep(folder, lambda step: step % 2),
        "frames are repeated": lambda folder: _retime(folder, lambda step: step // 2),
        "time runs back": lambda folder: _retime(folder, lambda step: -step % 5),
        "episodes out of order": lambda folder: _reorder(folder, lambda r: -r["episode_index"]),
        "episodes interleaved": lambda folder: _reorder(folder, lambda r: r["frame_index"]),
        "listed under the table before": lambda folder: _divide(folder, 5, [0, 0, 1]),
        "last table is not listed": lambda folder: _divide(folder, 12, [0, 0, 0]),
        "an episode in two tables": lambda folder: _divide(folder, 8, [0, 0, 1]),
    },
}


def make(version, variant, folder):
    shutil.copytree(HERE / version, folder)
    VARIANTS[version][variant](folder)
    return folder
