"""`forget`, on real ingests of logs and made-up generations, and on whole runs of a program."""

import gzip
import json
import shutil
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import sparring
from benchmarks.rig import using
from sparring.common.errors import InputError
from sparring.loop.datasets import ingest, settled
from sparring.loop.repair import repair_line
from sparring.loop.run import provenance
from sparring.recipe.loading import load_recipe
from sparring.store.forgotten import forgotten
from sparring.store.generations import read_rows
from sparring.store.leases import release, renew
from sparring.store.line import Line
from sparring.store.objects.folder import Folder
from sparring.store.outcomes import record_failure
from sparring.store.records.checksummed_json import sha256
from sparring.store.store import Store, manifest_key
from sparring.store.upkeep import history
from sparring.store.upkeep.forget import Forgetting, finish_forgetting
from sparring.store.upkeep.gone import by_hand, pruned_ids
from sparring.store.upkeep.prune import prune
from sparring.store.upkeep.verify import verify
from tests.support import in_process, in_process_json
from tests.support.counter import counter, write_project
from tests.support.logs import COLUMNS, EPISODES, Logs, episode, places, taken
from tests.support.loop import run_generations
from tests.support.stored_lines import grow, plan_next, start, train

POISON = 666_666
QUOTED = "cyanide"


class Shop(Logs):
    def __init__(self, root, store=None):
        super().__init__(root)
        self.store = store or self.line.store.uri
        self.line = start(self.store, "shop")

    def night(self, verdict, *overrides, **files):
        for name, rows in files.items():
            self.write(f"{name}.csv", rows)
        steps = taken(self.ingest())
        grow(self.line, verdict, *overrides, datasets=[each.id for each in self.datasets])
        return steps

    def forget(self, *arguments):
        return in_process_json("forget", "shop", *arguments, "--store", self.store)

    def refusal(self, *arguments, code=2):
        return in_process("forget", "shop", *arguments, "--store", self.store, code=code).stderr


def poison():
    """One of its rows is bad, so that the ingest tells of it."""
    rows = episode(POISON, 14)
    return [*rows, episode(POISON + 1, 1)[0] | {"gain": QUOTED}]


def contents(store):
    return {path: path.read_bytes() for path in Path(store).rglob("*") if path.is_file()}


def traces(store):
    found = []
    for path, data in contents(store).items():
        data = zlib.decompress(data) if path.parent.name == "rows" else data
        if np.float32(POISON).tobytes() in data or QUOTED.encode() in data:
            found.append(path.name)
    return sorted(found)


@pytest.fixture
def shop(tmp_path):
    """Generation 1 is clean, and 2 has read the poison along with a good file."""
    shop = Shop(tmp_path)
    shop.night("+", mon=episode(1, 3))
    shop.night("+", tue=poison(), tue2=episode(2, 3))
    shop.night("-", wed=episode(3, 3))
    return shop


GOOD = places([*episode(1, 3), *episode(2, 3), *episode(3, 3)])


def test_lineage_names_each_file_and_the_checkpoints_that_read_it(shop):
    (shop.folder / "mon.csv").unlink()
    shop.night("-")
    prune(shop.line, 1, apply=True)
    files = in_process_json("lineage", "shop@4", "--store", shop.store)["files"]
    assert [(Path(f["name"]).name, f["first"], f["last"]) for f in files] == [
        ("mon.csv", "shop@1", "shop@3"),
        ("tue.csv", "shop@2", "shop@4"),
        ("tue2.csv", "shop@2", "shop@4"),
        ("wed.csv", "shop@3", "shop@4"),
    ]
    text = in_process("lineage", "shop@1", "--store", shop.store).stdout
    assert ("mon.csv" in text, "tue.csv" in text) == (True, False)


def test_it_shows_first_and_then_leaves_no_row_and_a_line_that_goes_on(shop):
    line = shop.line
    record_failure(line, by_hand(line.manifest(3, "plan")), "train", f"cannot read {QUOTED}")
    release(line, "manual")
    line.store.keep_damaged("lines/shop/000002/train.json", QUOTED.encode())
    line.store.attempt("shop/datasets/killed").write("part", QUOTED.encode())
    out = line.store.attempt(line.id(2, "export-onnx"))
    out.write("files/policy.onnx", QUOTED.encode())
    out.commit(by_hand(line.manifest(2, "plan")), "export", 2, [], {})
    before = contents(shop.store)
    assert len(traces(shop.store)) == 5
    text = in_process("forget", "shop", "tue.csv", "--store", shop.store).stdout
    assert text.startswith("This takes the champion, shop@2. shop@1 takes its place.")
    shown = shop.forget("tue.csv")
    assert (shown["generations"], shown["champion"], shown["head"]) == ([2, 3], 1, 1)
    assert contents(shop.store) == before

    assert shop.forget("tue.csv", "--yes") == shown | {"applied": True}
    assert traces(shop.store) == []
    left = b"".join(contents(shop.store).values())
    assert [f"shop/{n:06d}/train weights".encode() in left for n in range(4)] == [1, 1, 0, 0]
    assert b"is no number" in b"".join(before.values())
    assert b"is no number" not in left
    assert [f"games {n} 0".encode() in left for n in (1, 2, 3)] == [1, 0, 0]
    assert (verify(line).problems, repair_line(line, apply=True)) == ({}, [])
    rows = read_rows(line, line.registry())
    assert [row.state for row in rows] == ["first", "promoted", "withdrawn", "withdrawn"]
    for command in (
        ["rollback", "shop", "--to", 2],
        ["promote", "shop@3"],
        ["reproduce", "shop@2"],
    ):
        assert "was withdrawn" in in_process(*command, "--store", shop.store, code=2).stderr
    after = contents(shop.store)
    assert shop.forget("tue.csv", "--yes")["generations"] == []
    assert contents(shop.store) == after

    assert shop.night("+") == GOOD
    plan = line.manifest(4, "plan").summary
    assert (plan["parent"], plan["champion"], plan["replay"]) == ("shop/000001/train", 1, [1, 4])
    prune(line, 1, apply=True)
    assert (verify(line).problems, traces(shop.store)) == ({}, [])


@pytest.mark.parametrize("fate", ["deleted", "copied", "renamed", "grown", "copy grown", "mended"])
@pytest.mark.parametrize("summaries", ["kept", "lost"])
def test_whatever_becomes_of_the_file_its_rows_stay_out(shop, fate, summaries):
    shop.forget("tue.csv", "--yes")
    file, added = shop.folder / "tue.csv", []
    if fate in ("copied", "copy grown", "renamed"):
        shutil.copy(file, shop.folder / "other.csv")
    if fate in ("deleted", "renamed", "mended"):
        file.unlink()
    if fate in ("grown", "copy grown", "mended"):
        shop.write("other.csv" if fate == "copy grown" else "tue.csv", added := episode(4, 2))
    for each in Path(shop.store).rglob("summary-*") if summaries == "lost" else ():
        each.unlink()
    assert shop.night("-") == shop.night("-") == sorted(GOOD + places(added))
    assert traces(shop.store) == []


def save_again(shop, form):
    """Returns the good rows that the other file has too."""
    text, around = (shop.folder / "tue.csv").read_bytes(), [episode(4, 2), episode(5, 2)]
    if form == "compressed":
        (shop.folder / "tue.csv.1.gz").write_bytes(gzip.compress(text))
    elif form == "spreadsheet":
        (shop.folder / "copy.csv").write_text(text.decode().replace(",", ";"), "utf-8-sig")
    elif form == "sorted":
        shop.write("sorted.csv", around[0] + poison()[-2:0:-1])
        return around[0]
    elif form == "edited":
        shop.write("edited.csv", [poison()[0] | {"p": 0.25}, *poison()[1:-1]])
    elif form == "grown":
        (shop.folder / "later.csv").write_bytes(text)
        shop.write("later.csv", around[0])
        return around[0]
    else:
        table = pa.Table.from_pylist(around[0] + poison()[:-1] + around[1])
        parquet.write_table(table, shop.folder / "week.parquet")
        return around[0] + around[1]
    return []


@pytest.mark.parametrize(
    "form", ["compressed", "spreadsheet", "grown", "among others", "sorted", "edited"]
)
@pytest.mark.parametrize("when", ["before", "after"])
def test_the_rows_go_from_any_file_in_which_they_are_saved_again(shop, form, when):
    if when == "before":
        added = save_again(shop, form)
        shop.night("-")
    done = shop.forget("tue.csv", "--yes")
    assert (len(done["repeated_in"]), traces(shop.store)) == (when == "before", [])
    if when == "after":
        added = save_again(shop, form)
    assert shop.night("-") == shop.night("-") == sorted(GOOD + places(added))
    assert (shop.forget("tue.csv")["generations"], traces(shop.store)) == ([], [])


@pytest.mark.parametrize("change", [{"p": 0.25}, {"id": "mended"}, {"done": True}])
def test_a_file_that_is_mended_in_any_column_is_read(shop, change):
    shop.forget("tue.csv", "--yes")
    (shop.folder / "tue.csv").unlink()
    rows = [row | change for row in poison()[:-1]]
    assert shop.night("-", tue=rows) == sorted(GOOD + places(rows))


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_log_that_names_no_rows_is_known_in_any_order(tmp_path, when):
    shop, rows = Shop(tmp_path), [episode(POISON + n, 1)[0] for n in range(50)]
    shop.write("mon.csv", episode(1, 1))
    shop.write("tue.csv", rows)
    if when == "before":
        shop.write("sorted.csv", rows[::-1])
    shop.ingest(COLUMNS)
    assert len(shop.forget("tue.csv", "--yes")["repeated_in"]) == (when == "before")
    if when == "after":
        shop.write("sorted.csv", rows[::-1])
    assert (taken(shop.ingest(COLUMNS)), traces(shop.store)) == ([(1, 0)], [])


def test_an_export_takes_only_the_rows_that_it_brought(tmp_path):
    shop, good, bad = Shop(tmp_path), episode(1, 20), episode(POISON, 20)
    shop.night("+", mon=good)
    shop.night("+", all=good + bad)
    assert shop.forget("all.csv", "--yes")["generations"] == [2]
    (shop.folder / "mon.csv").unlink()
    assert shop.night("-", again=(good + bad[1:])[::-1]) == places(good)


def test_a_version_that_was_mended_in_a_few_rows_stays(tmp_path):
    shop, rows = Shop(tmp_path), episode(1, 30)
    shop.night("+", mon=episode(2, 1))
    shop.night("+", tue=[rows[0] | {"p": 0.1}, *rows[1:]])
    version = sha256((shop.folder / "tue.csv").read_bytes())
    (shop.folder / "tue.csv").unlink()
    shop.night("+", tue=rows)
    assert shop.forget("tue.csv", "--version", version, "--yes")["repeated_in"] == []
    assert shop.night("-", wed=episode(3, 1)) == [*places(rows), (2, 0), (3, 0)]


def test_days_that_reuse_names_lose_no_rows(tmp_path):
    shop, rng = Shop(tmp_path), np.random.default_rng(0)
    for day in ("mon", "tue", "wed"):
        shop.write(f"{day}.csv", [episode(rng.integers(2), 1, n)[0] for n in range(200)])
        logged = shop.ingest()
        if day == "tue":
            assert shop.forget("tue.csv", "--yes")["repeated_in"] == []
    assert len(taken(logged)) == 400


def test_a_copy_that_goes_on_with_the_same_names_keeps_its_other_rows(tmp_path):
    shop, today = Shop(tmp_path), [episode(n, 1, n)[0] for n in range(1, 9)]
    shop.write("mon.csv", episode(0, 1))
    shop.write("tue.csv", bad := [episode(POISON + n, 1, n)[0] for n in range(60)])
    shop.ingest()
    shop.forget("tue.csv", "--yes")
    shop.write("all.csv", bad[1:] + today)
    assert taken(shop.ingest()) == [(0, 0), *places(today)]


def test_rows_that_honest_logs_repeat_are_not_taken_from_them(tmp_path):
    shop, (row,) = Shop(tmp_path), episode(1, 1)
    shop.write("mon.csv", [row | {"note": "mon"}] * 200)
    shop.write("tue.csv", [row | {"note": "tue"}] * 100)
    shop.ingest(COLUMNS)
    assert shop.forget("tue.csv", "--yes")["repeated_in"] == []
    assert len(shop.ingest(COLUMNS)) == 200


def test_rows_with_their_next_observations_are_left_out_whole(tmp_path):
    shop, columns = Shop(tmp_path), EPISODES | {"next_observation": ["a", "next"]}
    good, bad = ([row | {"next": row["b"] + 1} for row in episode(n, 14)] for n in (1, POISON))
    shop.write("tue.csv", bad)
    shop.ingest(columns)
    shop.forget("tue.csv", "--yes")
    shop.write("week.csv", good[:5] + bad + good[5:])
    assert (taken(shop.ingest(columns)), traces(shop.store)) == (places(good), [])


@pytest.mark.parametrize("cut", [2, 12])
def test_lines_stay_out_though_the_last_was_unended_or_half_written(tmp_path, cut):
    shop = Shop(tmp_path)
    shop.write("tue.csv", episode(POISON, 11))
    text = (file := shop.folder / "tue.csv").read_bytes()
    file.write_bytes(text[:-cut])
    shop.night("+")
    shop.forget("tue.csv", "--yes")
    file.write_bytes(text)
    assert shop.night("-", tue=episode(4, 2)) == places(episode(4, 2))
    assert (shop.skipped(), traces(shop.store)) == ([], [])


def test_a_log_that_was_first_met_with_only_its_header_takes_no_earlier_night(tmp_path):
    shop, header = Shop(tmp_path), ",".join(episode(1, 1)[0]) + "\r\n"
    (shop.folder / "tue.csv").write_bytes(header.encode())
    shop.night("+", mon=episode(1, 3))
    assert "kept no row" in shop.refusal("tue.csv")
    shop.night("+", tue=poison())
    assert shop.forget("tue.csv", "--yes")["generations"] == [2]
    assert shop.night("-") == places(episode(1, 3))


def test_a_file_that_was_deleted_and_pruned_long_ago_is_still_traced(tmp_path):
    shop = Shop(tmp_path)
    for verdict in "+--":
        shop.night(verdict, mon=episode(1, 3) if verdict == "+" else episode(ord(verdict), 1))
    shop.night("-", tue=poison())
    (shop.folder / "tue.csv").unlink()
    shop.night("-"), shop.night("-")
    prune(shop.line, 1, apply=True)
    assert "shop/000003/train" in pruned_ids(shop.line)
    done = shop.forget("tue.csv", "--yes")
    assert (done["generations"], done["head"], done["takes_champion"]) == ([4, 5, 6], 1, False)
    assert (verify(shop.line).problems, traces(shop.store)) == ({}, [])


@pytest.mark.slow
def test_it_works_in_a_bucket(tmp_path, gs_uri):
    shop = Shop(tmp_path, gs_uri)
    shop.night("+", tue=poison(), mon=episode(1, 3))
    [dataset] = shop.forget("tue.csv", "--yes")["datasets"]
    left = shop.line.store.objects.list(f"lines/{dataset}/")
    assert [Path(info.key).name for info in left] == ["files.json"]
    assert (taken(shop.ingest()), verify(shop.line).problems) == (places(episode(1, 3)), {})


def test_of_several_versions_the_user_chooses(shop):
    (shop.folder / "tue.csv").unlink()
    shop.night("-", tue=episode(4, 2))
    listed = shop.refusal("tue.csv", "--yes").splitlines()[1:]
    assert len(listed) == 2
    assert "is not one of those" in shop.refusal("tue.csv", "--version", "xyz")
    files = in_process_json("lineage", "shop@3", "--store", shop.store)["files"]
    [spoilt] = [each["version"][:12] for each in files if each["name"].endswith("tue.csv")]
    assert len(shop.forget("tue.csv", "--version", "all")["files"]) == 2
    assert shop.forget("tue.csv", "--version", spoilt, "--yes")["generations"] == [2, 3, 4]
    assert shop.night("-") == sorted(GOOD + places(episode(4, 2)))


def test_one_day_of_a_growing_log_can_go_alone(tmp_path):
    shop = Shop(tmp_path)
    for rows in (episode(1, 3), poison(), episode(2, 3)):
        shop.night("+", log=rows)
    (shop.folder / "log.csv").rename(shop.folder / "rotated.csv")
    whole = shop.forget(shop.folder / "rotated.csv")
    assert (whole["generations"], len(whole["files"])) == ([1, 2, 3], 3)
    files = in_process_json("lineage", "shop", "--store", shop.store)["files"]
    done = shop.forget("log.csv", "--version", files[1]["version"], "--yes")
    assert done["generations"] == [2, 3]
    assert shop.night("-", rotated=episode(3, 3)) == GOOD
    assert traces(shop.store) == []


def test_a_merged_dataset_goes_too_and_its_other_files_are_read_again(tmp_path):
    shop, good = Shop(tmp_path), []
    shop.night("+", tue=poison())
    for number in range(13):
        shop.write(f"{number}.csv", rows := episode(number, 2))
        good += rows
        shop.ingest()
    assert len(shop.forget("tue.csv", "--yes")["datasets"]) == 2
    assert (shop.night("-"), traces(shop.store)) == (places(good), [])


def test_episodes_that_a_tainted_champion_gathered_taint_a_clean_head(shop):
    (shop.folder / "tue.csv").unlink()
    history.rollback(shop.line, "", 1, head_only=True)
    shop.night("-", "collect.player=challenger")
    shop.night("-", "collect.player=champion")
    shown = shop.forget("tue.csv")
    assert (shown["generations"], shown["head"]) == ([2, 3, 5], 4)


def test_a_pin_or_a_live_run_stops_it_and_an_unfinished_generation_goes(shop):
    line = shop.line
    train(plan_next(line, datasets=[each.id for each in shop.datasets]))
    history.set_pinned(line, True, "")
    assert "sparring unpin shop" in shop.refusal("tue.csv", "--yes")
    history.set_pinned(line, False, "")
    renew(line, "tonight", "train")
    assert "is under way" in shop.refusal("tue.csv", "--yes", code=1)
    assert forgotten(line) == []
    release(line, "tonight")
    assert shop.forget("tue.csv", "--yes")["generations"] == [2, 3, 4]
    assert not any(line.store.objects.list("lines/shop/000004/"))


def test_a_wrong_name_is_refused_with_the_right_ones(shop):
    assert "tue.csv" in shop.refusal("tues.csv").partition("closest")[2]
    for folder in ("a", "b"):
        (shop.folder / folder).mkdir()
        shop.write(f"{folder}/day.csv", episode(ord(folder), 2))
    shop.night("-")
    assert "Give more of its path" in shop.refusal("day.csv")
    assert shop.forget("b/day.csv")["files"] == shop.forget("logs/b/")["files"]
    assert "no line 'shp'" in in_process("forget", "shp", "a", "--store", shop.store, code=2).stderr


@pytest.mark.parametrize("origin_first", [True, False])
def test_a_fork_is_named_and_begins_again_when_it_forgets(shop, origin_first):
    fork = grow(start(shop.store, "fork", "shop/000002/train"), "+")
    start(shop.store, "early", "shop/000001/train")
    assert shop.forget("tue.csv", *["--yes"] * origin_first)["other_lines"] == ["fork"]
    assert verify(fork).problems == {}
    done = in_process_json("forget", "fork", "tue.csv", "--yes", "--store", shop.store)
    assert (done["generations"], done["head"], fork.find_registry()) == ([0, 1], None, None)
    assert shop.forget("tue.csv")["other_lines"] == []


class Killed(BaseException):
    pass


class Mortal(Folder):
    """It dies before its write or deletion number `life`."""

    life = 0

    def _tick(self):
        if (life := self.life - 1) < 0:
            raise Killed
        self.life = life


for _name in ("create", "replace", "put", "delete"):

    def _mortal(self, *arguments, name=_name):
        self._tick()
        return getattr(Folder, name)(self, *arguments)

    setattr(Mortal, _name, _mortal)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["shop", "fork"])
def test_a_kill_at_any_write_is_finished_by_the_command_a_repair_or_a_run(shop, tmp_path, name):
    grow(start(shop.store, "fork", "shop/000002/train"), "+")
    train(plan_next(shop.line, datasets=[each.id for each in shop.datasets]))

    def again(line):
        in_process("forget", name, "tue.csv", "--yes", "--store", line.store.uri)

    def end(line):
        keys = [info.key for info in line.store.objects.list(f"lines/{name}/")]
        registry = line.find_registry()
        state = registry and (registry.champion, registry.head, len(registry.history))
        return [key for key in keys if not ("/forgets/" in key or "/prunes/" in key)], state

    whole = Line(Store.open(str(shutil.copytree(shop.store, tmp_path / "whole"))), name)
    again(whole)
    finishers = [again, lambda line: repair_line(line, apply=True), finish_forgetting]
    for life in range(1000):
        folder = shutil.copytree(shop.store, tmp_path / str(life))
        (objects := Mortal(folder)).life = life
        try:
            Forgetting.of(Line(Store(objects), name), "tue.csv").apply("")
            break
        except Killed:
            line = Line(Store.open(str(folder)), name)
        if name == "shop":
            assert all("/forgets/" in key for key in verify(line).problems)
        (finishers[life % 3] if forgotten(line) else again)(line)
        assert (end(line), verify(line).problems) == (end(whole), {}), life
        assert name == "fork" or traces(folder) == []
    assert life > 20


def test_either_copy_of_the_order_stands_in_for_the_other(shop):
    shop.forget("tue.csv", "--yes")
    for each in shop.line.store.ids_under("shop/forgets/"):
        shop.line.store.objects.put(manifest_key(each), b"torn")
        assert taken(shop.ingest()) == GOOD
        repair_line(shop.line, apply=True)
        assert verify(shop.line).problems == {}
        assert len(shop.line.store.ids_under("shop/forgets/")) == 2


LEARN = """
import pathlib
seen = pathlib.Path(parent, "seen")
texts = {p.read_text() for p in pathlib.Path(os.environ["SPARRING_DATA"]).rglob("*.txt")}
texts |= set(seen.read_text().split() if seen.exists() else ())
pathlib.Path(out, "seen").write_text(" ".join(sorted(texts)))
"""


class Program:
    """Its checkpoints hold all the text that they and their ancestors have read."""

    def __init__(self, root):
        self.path, self.data, self.store = write_project(root / "code"), root / "data", root / "s"

    def night(self, files, *overrides):
        for name, text in files.items():
            (self.data / name).parent.mkdir(parents=True, exist_ok=True)
            (self.data / name).write_text(text)
        recipe = counter(self.path, f"data.sources=[{self.data}]", *overrides, train=LEARN)
        self.line = line = run_generations(recipe, self.store)
        return line.store.read(line.manifest(line.registry().latest, "train"), "files/seen").split()

    def forget(self, *arguments, line="counter"):
        return in_process_json("forget", line, *arguments, "--yes", "--store", self.store)


@pytest.mark.slow
def test_a_programs_folder_goes_with_its_copies_but_not_with_what_every_day_has(
    tmp_path, monkeypatch
):
    # All nights fall within one second.
    monkeypatch.setattr("sparring.store.store.timestamp", lambda: "2026-01-01T00:00:00+00:00")
    own, common = Program(tmp_path), {"schema.json": "{}", "_SUCCESS": ""}
    own.night({f"mon/{name}": text for name, text in (common | {"a.txt": "good"}).items()})
    own.night({f"tue/{name}": text for name, text in (common | {"a.txt": QUOTED}).items()})
    (tmp_path / "code/sample.txt").write_text(QUOTED)
    assert own.night({"copy.txt": QUOTED, "wed/a.txt": "fine"}) == [b"cyanide", b"fine", b"good"]
    done = own.forget(own.data / "tue")
    assert (done["generations"], done["copies_in_code"]) == ([2, 3], ["sample.txt"])
    assert own.night({"another.txt": QUOTED}) == [b"fine", b"good"]
    assert (traces(own.store), verify(own.line).problems) == ([], {})
    assert in_process_json("reproduce", "counter@4", "--store", own.store)["identical"]


@pytest.mark.slow
def test_a_line_whose_first_checkpoint_read_the_file_begins_again(tmp_path):
    own = Program(tmp_path)
    own.night({"a.txt": "good", "b.txt": QUOTED})
    fork = ["name=fork", "start_from=counter@1"]
    own.night({}, *fork)
    assert own.forget("b.txt", line="fork")["other_lines"] == ["counter"]
    with pytest.raises(InputError, match="has learned from a file that 'fork' has forgotten"):
        own.night({}, *fork)
    (objects := Mortal(own.store)).life = 8
    own.line = Line(own.line.store, "counter")
    with pytest.raises(Killed):
        Forgetting.of(Line(Store(objects), "counter"), "b.txt").apply("")
    with using(Folder(own.store)):
        sparring.run(counter(own.path, f"data.sources=[{own.data}]", train=LEARN), own.store)
    assert own.line.store.read(own.line.manifest(1, "train"), "files/seen") == b"good"
    assert traces(own.store) == []
    assert (own.line.registry().latest, verify(own.line).problems) == (1, {})
    own.forget("a.txt")
    with pytest.raises(InputError, match="hold only what 'counter' has forgotten"):
        own.night({})


def nights_of(recipe, store):
    """Each call ingests, adds a made-up generation, and gives the names of the files in use."""
    line = start(store, recipe.name)

    def night():
        datasets = ingest(line, recipe, provenance(recipe, "run"), lambda *_: None)
        grow(line, "+", datasets=[each.id for each in datasets])
        lists = (json.loads(line.store.read(each, "files.json")) for each in datasets)
        return sorted(Path(entry["name"]).name for own in lists for entry in own.values())

    return night


def test_a_go_record_is_forgotten_under_any_name(tmp_path):
    (games := tmp_path / "games").mkdir()
    night = nights_of(load_recipe("go-small", [f"data.sources=[{games}]"]), tmp_path / "s")
    for name, move in {"a": "cc", "b": "aa"}.items():
        (games / f"{name}.sgf").write_text(f"(;SZ[5]RE[B+R];B[{move}];W[bb])")
        night()
    (games / "b.sgf").rename(games / "c.sgf")
    done = in_process_json(
        "forget", "go-small", games / "c.sgf", "--yes", "--store", tmp_path / "s"
    )
    assert (done["generations"], night()) == ([2], ["a.sgf"])


@pytest.mark.slow
def test_an_rlds_shard_stays_forgotten_when_it_would_be_read_another_way(tmp_path):
    from tests.support import goal, rlds

    episodes = [rlds.numbered(number, 5) for number in range(3)]
    splits, store = {"train": episodes[:2], "val": episodes[2:]}, tmp_path / "s"
    folder = rlds.write_dataset(tmp_path / "data", "arm", splits, per_shard=1)
    night = nights_of(goal.recipe([folder]), store)
    first, *others = night()
    done = in_process_json("forget", "test", first, "--yes", "--store", store)
    assert (done["generations"], night()) == ([1], others)
    features = {"arm": {"image": "goal"}}
    experience = goal.ingested(goal.recipe([folder], data={"features": features}), store)
    assert sum(each.summary["files"] for each in experience.datasets) == 2


@pytest.mark.parametrize("version", ["v2", "v3"])
def test_a_lerobot_dataset_is_forgotten_by_its_folder(tmp_path, version, monkeypatch):
    from tests.support import ROOT, goal

    # These datasets are too small to hold an episode out.
    monkeypatch.setattr("sparring.methods.goal.reader.RldsReader.require_enough", lambda *_: None)

    other = "v3" if version == "v2" else "v2"
    sources = [ROOT / "tests/data/lerobot" / each for each in (version, other)]
    data = {"sources": list(map(str, sources)), "validation": 0.5, "image_size": 8}
    recipe = goal.recipe_from_json({"name": "test", "method": "goal", "data": data})
    night = nights_of(settled(recipe, Store.open(str(tmp_path))), tmp_path)
    before = night()
    done = in_process_json("forget", "test", sources[0], "--yes", "--store", tmp_path)
    gone = [Path(each["name"]).name for each in done["files"]]
    assert gone
    assert sorted(gone + night()) == before
    files = in_process_json("lineage", "test", "--store", tmp_path)["files"]
    assert all(f"/{other}/" in each["name"] for each in files)
