"""The same rows in every format, and as spreadsheets save them."""

import bz2
import gzip
import io
import json
import lzma
import zipfile

import numpy as np
import pyarrow as pa
import pytest
import yaml
from pyarrow import parquet

from sparring.cli.data import inspect
from sparring.common.errors import InputError
from sparring.data.tables.settings import names_in
from tests.support.logs import COLUMNS, EPISODES, Logs, episode, places, taken

CLEAN = "a,b,offer,gain,p,note\n1234.5,-0.25,2,1,0.5,café\n1.234,7,0,-2000,1,x\n"


def zipped(data):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("log.csv", data)
    return buffer.getvalue()


FORMS = {
    "csv": CLEAN.encode(),
    "csv.gz": gzip.compress(CLEAN.encode()),
    "csv.bz2": bz2.compress(CLEAN.encode()),
    "csv.xz": lzma.compress(CLEAN.encode()),
    "csv.zst": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "csv.zip": zipped(CLEAN),
    "bom.CSV": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "mac.csv": CLEAN.replace("\n", "\r").encode("cp1252"),
    "unicode.tsv": CLEAN.replace(",", "\t").encode("utf-16"),
    "title.csv": f"Offers, by day,,,,\n\n{CLEAN},,,,,\n\n".encode(),
    "typed.csv": CLEAN.replace("offer", "Offer ").replace(",", ", ").replace("\n", ",\n").encode(),
    "joined.csv": CLEAN.replace("café\n", "café\na,b,offer,gain,p,note\n").encode(),
    "de.csv": "sep=;\na;b;offer;gain;p\n1.234,5;−0,25;2;TRUE;50%\n1,234;7;0;-2.000 €;1".encode(),
    "accounts.csv": b'a,b,offer,gain,p\n"1,234.5",(0.25),2.0,$1,5E-1\n1.234,7,0,"-$2,000",100%\n',
}


@pytest.mark.parametrize("form", FORMS)
def test_a_form_of_csv(form, tmp_path):
    logs = Logs(tmp_path)
    (logs.folder / f"log.{form}").write_bytes(FORMS[form])
    steps = logs.ingest(COLUMNS).newest(9)
    np.testing.assert_array_equal(steps.observation, np.float32([[1234.5, -0.25], [1.234, 7]]))
    assert (steps.action.tolist(), steps.reward.tolist()) == ([2, 0], [1, -2000])
    assert (steps.probability.tolist(), logs.skipped()) == ([0.5, 1], [])


def test_an_ambiguous_mark_is_not_guessed(tmp_path):
    logs = Logs(tmp_path)
    (logs.folder / "log.csv").write_text("a;b;offer;gain;p\n1;2;0;1,234;1\n")
    with pytest.raises(InputError, match=r"row 2, column 'gain'.*set data\.decimal"):
        logs.ingest(COLUMNS)
    assert logs.ingest(COLUMNS, decimal=",").newest(1).reward == np.float32(1.234)
    assert logs.ingest(COLUMNS, decimal=".").newest(1).reward == 1234


def write_each(folder, parts):
    (folder / "2.jsonl").write_text("".join(json.dumps(row) + "\n" for row in parts[0]))
    parquet.write_table(pa.Table.from_pylist(parts[1]), folder / "3.parquet")


def test_an_episode_spans_the_formats(tmp_path):
    logs, rows = Logs(tmp_path), episode(3, 9, name=2**60 + 1)
    logs.write("1.csv", rows[0::3])
    write_each(logs.folder, [rows[1::3], rows[2::3]])
    assert taken(logs.ingest()) == places(rows)
    assert (logs.total("episodes"), logs.total("steps"), logs.skipped()) == (1, 9, [])


@pytest.mark.parametrize("kept", ["1.csv", "2.jsonl", "3.parquet"])
def test_a_missing_column_is_an_error_and_a_missing_value_a_bad_row(kept, tmp_path):
    logs, rows = Logs(tmp_path), [episode(n, 1)[0] for n in range(20)]
    rows[3]["gain"] = None
    logs.write("1.csv", rows)
    write_each(logs.folder, [rows, rows])
    source = [str(logs.folder / kept)]
    with pytest.raises(InputError, match=f"{kept} has no column 'price'. It has 'id', 't'"):
        logs.ingest(EPISODES | {"reward": "price"}, sources=source)
    assert taken(logs.ingest(sources=source)) == places(rows[:3] + rows[4:])
    row = 4 + kept.endswith("csv")
    assert [each["reason"] for each in logs.skipped()] == [f"row {row}, column 'gain' is empty"]


def test_broken_lines(tmp_path):
    logs = Logs(tmp_path)
    head, good = "a,b,offer,gain,p\n", "1,2,0,1,1\n"
    (logs.folder / "1.csv").write_text(f"{head}1,2,0\n1,5,2,0,1,1\n{good * 30}")
    (logs.folder / "2.jsonl").write_text(f'[1]\n\n{{"a": 1,\n{json.dumps(episode(0, 1)[0])}\n' * 1)
    (logs.folder / "3.csv").write_text(f'{head}{good * 30}1,2,0,1,"1\n{good}')
    (logs.folder / "4.csv").write_text("")
    (logs.folder / "5.parquet").write_bytes(b"PAR1 cut off")
    assert len(logs.ingest(COLUMNS, max_bad_share=0.7)) == 31
    found = [(each["file"][len(str(logs.folder)) + 1], each.get("row")) for each in logs.skipped()]
    assert found == [("3", None), ("5", None), ("1", 2), ("1", 3), ("2", 1), ("2", 3)]


def test_inspect_suggests_columns_that_work(tmp_path, capsys):
    logs, names = Logs(tmp_path), {"id": "Episode ID", "gain": "reward", "b": "no"}
    rows = [{names.get(k, k): v for k, v in row.items()} for row in episode(2, 5)]
    logs.write("log.csv", [row | {"timestamp": 1e9, "note": "[red]"} for row in rows])
    inspect(str(logs.folder), as_json=True)
    found = json.loads(capsys.readouterr().out)
    assert (found["format"], found["rows"], found["columns"]["note"]) == (
        "csv",
        5,
        {"kind": "text"},
    )
    assert found["columns"]["reward"] == {"kind": "real", "size": 1, "min": 2, "max": 3, "other": 0}
    inspect(str(logs.folder / "log.csv"))
    data = yaml.safe_load(capsys.readouterr().out.partition("# For your recipe")[2])["data"]
    assert taken(logs.ingest(**data)) == places(episode(2, 5))


@pytest.mark.parametrize(
    ("header", "observed", "following"),
    [
        ("stock,day,offer,units_sold,reward", ["stock", "day"], None),
        ("offer,stock,reward,profit,done,stock_after,return", None, None),
        ("minute,inside,command,points,last", None, None),
        ("stock,points,action", None, None),
        ("stock,command,reward", None, None),
        ("obs,command,points", "obs", None),
        ("obs_0,obs_1,action,reward,obs_1_next,obs_0_next", ["obs_0", "obs_1"], [0, 1]),
    ],
)
def test_inspect_suggests_nothing_that_came_of_the_action(
    tmp_path, capsys, header, observed, following
):
    (tmp_path / "log.csv").write_text(f"{header}\n{'1,' * header.count(',')}1\n")
    inspect(str(tmp_path), as_json=True)
    said = json.loads(capsys.readouterr().out)
    found = said["data"]["columns"]
    assert sorted([*names_in(found), *said["unsorted"]]) == sorted(header.split(","))
    assert (f"left out: [{', '.join(said['unsorted'])}]" in said["recipe"]) == bool(
        said["unsorted"]
    )
    assert found["observation"] == observed
    assert found.get("next_observation") == (following and [f"obs_{n}_next" for n in following])
