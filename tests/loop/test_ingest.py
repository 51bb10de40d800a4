"""Ingest holds exactly what the sources hold now, and reads nothing twice."""

import json
import os
from collections import Counter

import pytest

from sparring.common.errors import InputError
from sparring.data.sources import list_source
from sparring.games.chunks import GameChunk
from sparring.games.go.sgf.reader import SgfReader
from sparring.games.record import BLACK, WHITE
from sparring.loop.datasets import check_sources, ingest
from sparring.loop.run import provenance
from sparring.recipe.loading import load_recipe
from sparring.store.line import Line
from sparring.store.objects.uris import open_objects
from sparring.store.store import LINES, Store, blob_key
from tests.support import gcs


def game(komi, size=9):
    """Games are told apart by their komi."""
    return f"(;SZ[{size}]KM[{komi}]RE[B+R];B[ee];W[];B[cc])"


class Desk:
    """A folder of games and a line to ingest them into."""

    def __init__(self, root):
        self.data = root / "data"
        self.data.mkdir()
        self.line = Line(Store.open(str(root / "store")), "go")

    def put(self, **files):
        for name, komi in files.items():
            (self.data / f"{name}.sgf").write_text(game(komi))

    def ingest(self, *sources, size=9):
        listed = json.dumps([str(source) for source in sources or [self.data]])
        recipe = load_recipe("go-9x9", [f"data.sources={listed}", f"env.size={size}"])
        self.files_read = 0
        self.datasets = ingest(self.line, recipe, provenance(recipe, "test"), self._count)
        return sorted(komi for games in self.games() for komi in games.komi.tolist())

    def games(self):
        store = self.line.store
        chunks = GameChunk.listed(store, self.datasets)
        return [chunk.read(store) for chunk in chunks]

    def stored(self):
        return [info.key for info in self.line.store.objects.list(LINES)]

    def _count(self, done, total):
        self.files_read = done


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


def test_a_file_added_between_equal_runs_is_ingested_alone(desk):
    desk.put(a=1, b=2)
    assert desk.ingest() == [1, 2]
    (first,) = desk.datasets
    assert (first.stage, first.generation, first.summary["steps"]) == ("ingest", None, 6)
    desk.put(c=3)
    assert (desk.ingest(), desk.files_read) == ([1, 2, 3], 1)
    assert first in desk.datasets


def test_touching_renaming_copying_and_listing_twice_change_nothing(desk):
    desk.put(a=1, b=2, twin=2)
    assert desk.ingest() == [1, 2]
    stored = desk.stored()
    os.utime(desk.data / "a.sgf", (1, 1))
    (desk.data / "b.sgf").rename(desk.data / "z.sgf")
    desk.put(copy=1)
    assert desk.ingest(desk.data, desk.data / "a.sgf", f"{desk.data}/") == [1, 2]
    assert (desk.files_read, desk.stored()) == (0, stored)


def test_a_file_that_keeps_changing_is_soon_the_only_one_read(desk):
    desk.put(a=1, b=2, log=3)
    desk.ingest()
    reads = []
    for komi in (4, 5, 6):
        before = (desk.data / "log.sgf").stat()
        desk.put(log=komi)
        os.utime(desk.data / "log.sgf", ns=(before.st_atime_ns, before.st_mtime_ns))
        assert desk.ingest() == [1, 2, komi]
        reads.append(desk.files_read)
    assert reads == [3, 1, 1]


def test_a_removed_file_leaves_and_comes_back_without_doubling_the_rest(desk):
    desk.put(a=1, b=2)
    desk.ingest()
    (desk.data / "b.sgf").unlink()
    assert desk.ingest() == [1]
    desk.put(b=2)
    assert (desk.ingest(), desk.files_read) == ([1, 2], 0)


def test_a_file_a_night_leaves_few_datasets_and_is_seldom_read_again(desk):
    reads = 0
    for night in range(40):
        desk.put(**{f"night{night}": night})
        assert desk.ingest() == list(range(night + 1))
        reads, datasets = reads + desk.files_read, desk.datasets
        assert len(datasets) <= 12
        if night in (11, 12, 39):  # A run that is repeated must train on the same data.
            desk.ingest()
            assert (desk.datasets, desk.files_read) == (datasets, 0)
    assert 40 < reads < 3 * 40
    desk.line.store.objects.delete(f"{LINES}go/summary-datasets.json")
    desk.ingest()
    assert (desk.datasets, desk.files_read) == (datasets, 0)


def test_a_pruned_dataset_is_read_again(desk):
    desk.put(a=1)
    desk.ingest()
    (pruned,) = desk.datasets
    desk.line.store.objects.delete(blob_key(pruned.id, pruned.blobs["games-00000.npz"]))
    assert (desk.ingest(), desk.files_read) == ([1], 1)
    assert (desk.ingest(), desk.files_read) == ([1], 0)


def test_other_board_sizes_are_skipped_until_the_recipe_wants_them(desk):
    desk.put(a=1)
    (desk.data / "big.sgf").write_text(game(2, size=13))
    assert desk.ingest() == [1]
    assert desk.datasets[0].summary["first_skipped"] == [
        {"file": f"{desk.data}/big.sgf", "reason": "its board is 13×13, and env.size is 9"}
    ]
    assert desk.ingest(size=13) == [2]


def test_a_source_with_nothing_usable_marks_nothing_ingested(desk, tmp_path):
    desk.put(a=1)
    (junk := tmp_path / "junk").mkdir()
    with pytest.raises(InputError, match=r"junk holds nothing usable: it has no \.sgf"):
        desk.ingest(desk.data, junk)
    (junk / "cut.sgf").write_text("(;SZ[9];B[e")
    with pytest.raises(InputError, match=r"cut\.sgf: it is cut short"):
        desk.ingest(desk.data, junk)
    assert desk.stored() == []


def test_a_failure_in_a_later_dataset_marks_nothing_ingested(desk, monkeypatch):
    desk.put(a=1, b=2)
    monkeypatch.setattr(SgfReader, "files_per_dataset", 1)
    desk._count = lambda done, total: (desk.data / "b.sgf").unlink()
    with pytest.raises(InputError, match=r"b\.sgf cannot be read"):
        desk.ingest()
    assert desk.stored() == []


def test_sources_are_checked_before_any_work(desk):
    for source, hint in [("gone", "no file"), ("*.sgf", "patterns"), ("ftp://x/y", "Download")]:
        with pytest.raises(InputError, match=f"data.sources: .*{hint}"):
            check_sources(load_recipe("go-9x9", [f"data.sources='{source}'"]))
    recipe = load_recipe("go-9x9")
    assert ingest(desk.line, recipe, provenance(recipe, "test"), print) == []


def test_the_winner_is_stored_so_that_each_mover_sees_its_own_result(desk):
    for name, text in {
        "a": "RE[B+R];B[ee];W[];B[cc]",
        "b": "RE[B+R];W[ee];B[];W[cc]",
        "c": "RE[0];B[ee];W[];B[cc]",
    }.items():
        (desk.data / f"{name}.sgf").write_text(f"(;SZ[9]{text})")
    desk.ingest()
    (games,) = desk.games()
    colours = games.colours.reshape(3, 3)
    assert colours[:, 0].tolist() == [BLACK, WHITE, BLACK]
    signs = (games.winner[:, None] * colours).tolist()
    assert signs == [[1, -1, 1], [-1, 1, -1], [0, 0, 0]]


def test_ten_thousand_files_leave_small_manifests(desk):
    for number in range(10_000):
        text = game(number / 1000) if number % 2 else f"junk {number}"
        (desk.data / f"{'x' * 200}{number}.sgf").write_text(text)
    assert len(desk.ingest()) == 5000
    assert sum(len(dataset.id) for dataset in desk.datasets) < 500
    assert max(len(json.dumps(dataset.summary)) for dataset in desk.datasets) < 2000
    skipped = [json.loads(desk.line.store.read(each, "skipped.json")) for each in desk.datasets]
    assert sum(map(len, skipped)) == sum(each.summary["skipped"] for each in desk.datasets) == 5000


def test_a_folder_is_walked_without_loops_pipes_hidden_files_or_the_store(desk):
    desk.put(a=1)
    (desk.data / "loop").symlink_to(desk.data)
    os.mkfifo(desk.data / "pipe.sgf")
    for name in (".git/b.sgf", "._a.sgf", "store/games.sgf", "deep/" + os.fsdecode(b"\xe9.sgf")):
        (desk.data / name).parent.mkdir(exist_ok=True)
        (desk.data / name).write_text(game(2))
    files = list_source(str(desk.data), lambda name: True, exclude=str(desk.data / "store"))
    assert [file.name for file in files] == [f"{desk.data}/a.sgf", f"{desk.data}/deep/\\xe9.sgf"]


def test_an_unchanged_object_is_downloaded_once(desk, monkeypatch):
    with gcs.gcs_server() as server:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
        bucket = f"gs://{gcs.BUCKET}"
        objects = open_objects(bucket)
        for key, komi in {"go/a.sgf": 1, "go/new/b.sgf": 2, "gone/c.sgf": 3}.items():
            objects.put(key, game(komi).encode())
        downloads = Counter()
        download = type(objects).download

        def counted(self, key, path):
            downloads[key] += 1
            download(self, key, path)

        monkeypatch.setattr(type(objects), "download", counted)
        assert desk.ingest(f"{bucket}/go", f"{bucket}/go/a.sgf") == [1, 2]
        assert desk.ingest(f"{bucket}/go/") == [1, 2]
        assert downloads == {"go/a.sgf": 1, "go/new/b.sgf": 1}

        objects.put("go/a.sgf", game(1).encode())  # written again, with the same content
        for _ in range(2):
            assert (desk.ingest(f"{bucket}/go"), desk.files_read) == ([1, 2], 0)
        assert downloads == {"go/a.sgf": 2, "go/new/b.sgf": 1}
        with pytest.raises(InputError, match="no object at or under"):
            desk.ingest(f"{bucket}/g")
