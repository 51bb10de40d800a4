"""What every backend promises: a folder, the GCS client on a stand-in, and a real S3 server."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from sparring.common.errors import StoreError
from sparring.store.objects import MissingError, PreconditionError
from sparring.store.objects.conditions import require_conditional_writes
from sparring.store.objects.uris import open_objects


@pytest.fixture
def objects(uri):
    return open_objects(uri)


def keys(objects, prefix=""):
    return [info.key for info in objects.list(prefix)]


def test_a_new_store_is_empty(objects, tmp_path):
    assert keys(objects) == list(objects.folders()) == list(objects.folders("lines/")) == []
    objects.delete("lines/absent")
    with pytest.raises(MissingError, match="störe/lines/absent"):
        objects.read("lines/absent")
    with pytest.raises(MissingError):
        objects.download("lines/absent", tmp_path / "copy")
    assert list(tmp_path.iterdir()) == []


# Past 8 MiB the GCS client changes to a resumable upload.
@pytest.mark.parametrize("size", [0, 1000, 9 * 2**20])
def test_bytes_come_back(objects, tmp_path, size):
    data = random.Random(size).randbytes(size)
    objects.put("a/b", data)
    objects.download("a/b", tmp_path / "copy")
    assert objects.read("a/b")[0] == (tmp_path / "copy").read_bytes() == data


def test_awkward_keys_stay_as_they_are(objects):
    names = ["100%25 a+b", "a?b#c&d=e", "it's <1>", "碁/é.sgf", ".hidden"]
    for name in names:
        objects.create(name, name.encode())
    assert keys(objects) == sorted(names)
    assert [objects.read(name)[0].decode() for name in names] == names


def test_no_key_leads_out_of_the_store(objects):
    for key in ["../out", "/out", "a//b", "a/./b", ""]:
        with pytest.raises(StoreError, match="not the key"):
            objects.put(key, b"x")


def test_an_object_is_created_once_even_with_equal_bytes(objects):
    objects.create("key", b"first")
    for data in (b"second", b"first"):
        with pytest.raises(PreconditionError):
            objects.create("key", data)
    assert objects.read("key")[0] == b"first"
    objects.delete("key")
    objects.create("key", b"third")
    assert objects.read("key")[0] == b"third"


def test_only_the_version_that_was_read_is_replaced(objects):
    objects.put("key", b"1")
    _, first = objects.read("key")
    objects.replace("key", b"2", first)
    with pytest.raises(PreconditionError):
        objects.replace("key", b"3", first)
    data, second = objects.read("key")
    assert data == b"2"
    objects.delete("key")
    with pytest.raises(PreconditionError):
        objects.replace("key", b"4", second)
    assert keys(objects) == []


def test_a_listing_describes_the_object(objects):
    objects.put("key", b"12345")
    [info] = objects.list()
    assert (info.key, info.size, info.version) == ("key", 5, objects.read("key")[1])
    assert abs(info.modified - time.time()) < 60


def test_listings_agree_with_a_sorted_set(objects, uri):
    open_objects(uri + "2").put("neighbour", b"")
    # '-' and '.' sort before '/', and '0' after it.
    folders = ["a", "a-1", "a.b", "a0", "a/train", "b/c/d", *(f"n{i}" for i in range(8))]
    stored = sorted(f"{folder}/{name}" for folder in folders for name in ("train.json", "z"))
    for key in stored:
        objects.put(key, b"")
    for prefix in ["", "a", "a/", "a/tr", "a/train/", "b/c", "a/z", "a/z/", "none/"]:
        assert keys(objects, prefix) == [key for key in stored if key.startswith(prefix)]
    assert list(objects.folders()) == sorted({key.split("/")[0] for key in stored})
    assert list(objects.folders("a/")) == ["train"]
    objects.delete("b/c/d/z")
    objects.delete("b/c/d/train.json")
    assert "b" not in objects.folders()


def test_one_of_eight_racing_creators_wins(objects):
    def create(key, writer):
        try:
            objects.create(key, bytes([writer]) * 1000)
        except PreconditionError:
            return False
        return True

    with ThreadPoolExecutor(8) as pool:
        for key in "abcde":
            won = list(pool.map(create, [key] * 8, range(8)))
            assert sum(won) == 1
            assert objects.read(key)[0] == bytes([won.index(True)]) * 1000


def test_eight_racing_writers_lose_no_increment(objects):
    def increment(_):
        while True:
            data, version = objects.read("counter")
            try:
                return objects.replace("counter", b"%d" % (int(data) + 1), version)
            except PreconditionError:
                time.sleep(random.uniform(0, 0.05))

    objects.create("counter", b"0")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(increment, range(40)))
    assert objects.read("counter")[0] == b"40"


def test_the_probe_passes_and_leaves_nothing(objects):
    require_conditional_writes(objects)
    assert keys(objects) == list(objects.folders()) == []
