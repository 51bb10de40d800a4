"""URIs, and what is particular to a folder."""

import errno
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sparring.common.errors import InputError, StoreError
from sparring.store.objects.uris import open_objects


def test_every_spelling_of_a_folder_gives_its_absolute_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    path = tmp_path / "é 100%41 #1?"
    uri = path.as_uri()
    spellings = [path.name, f"./{path.name}/", f"~/{path.name}", str(path), uri]
    spellings += [uri.replace("file://", start) for start in ("file://localhost", "file:")]
    assert {open_objects(spelling).uri for spelling in spellings} == {str(path)}
    assert not path.exists()


@pytest.mark.parametrize(
    "uri",
    ["", "az://a/b", "gs://", "gs:/a", "GS://a", "s3://a b", "s3://a/../b", "file://a/b", "a\0b"],
)
def test_a_place_that_cannot_be_opened_is_bad_input(uri):
    with pytest.raises(InputError, match="gs://BUCKET/PREFIX"):
        open_objects(uri)


def test_a_folder_imports_no_cloud_library(tmp_path):
    code = (
        "import sys; from sparring.store.store import Store; Store.open('.').line_names();"
        "assert not {'boto3', 'google.cloud.storage'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_versions_do_not_repeat_when_the_clock_stands_still(tmp_path, monkeypatch):
    monkeypatch.setattr("time.time_ns", lambda: 10**18)
    objects, versions = open_objects(str(tmp_path)), set()
    for data in (b"A", b"B") * 5:
        objects.put("key", data)
        versions.add(objects.read("key")[1])
    assert len(versions) == 10


def test_a_writer_killed_inside_the_lock_leaves_the_old_object_and_no_lock(tmp_path):
    objects = open_objects(str(tmp_path))
    objects.put("line/key", b"old")
    code = (
        "import os; from sparring.store.objects.uris import open_objects;"
        "os.utime = lambda *_, **__: os.kill(os.getpid(), 9);"
        "open_objects('.').put('line/key', b'new')"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == -signal.SIGKILL
    assert [info.key for info in objects.list()] == ["line/key"]
    data, version = objects.read("line/key")
    assert data == b"old"
    objects.replace("line/key", b"next", version)


def test_writers_survive_neighbours_that_remove_the_empty_folder(tmp_path):
    objects = open_objects(str(tmp_path))

    def churn(name):
        for _ in range(50):
            objects.create(f"a/b/{name}", b"")
            assert f"a/b/{name}" in [info.key for info in objects.list()]
            objects.delete(f"a/b/{name}")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(churn, "wxyz"))
    assert list(tmp_path.iterdir()) == []


def test_a_listing_opens_only_the_folders_that_match(tmp_path, monkeypatch):
    objects = open_objects(str(tmp_path))
    for key in ("a/collect-0/x", "a/train/x", "b/x"):
        objects.put(key, b"")
    opened, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: opened.append(Path(path)) or scandir(path))
    assert [info.key for info in objects.list("a/col")] == ["a/collect-0/x"]
    assert opened == [tmp_path / "a", tmp_path / "a/collect-0"]


@pytest.mark.parametrize(
    ("number", "advice"), [(errno.ENOSPC, "No space left.*prune"), (errno.EACCES, "denied.*access")]
)
def test_a_failed_write_names_cause_and_fix_and_loses_nothing(
    tmp_path, monkeypatch, number, advice
):
    def fail(descriptor):
        raise OSError(number, os.strerror(number))

    objects = open_objects(str(tmp_path))
    objects.put("key", b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(StoreError, match=f"Cannot write {tmp_path}/key: .*{advice}"):
        objects.put("key", b"new")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"key": b"old"}


def test_a_file_is_not_a_store(tmp_path):
    (tmp_path / "file").write_text("precious")
    objects = open_objects(str(tmp_path / "file"))
    for call in (lambda: objects.read("a/b"), lambda: objects.put("a/b", b""), objects.folders):
        with pytest.raises(StoreError, match="A file stands where a folder is needed"):
            call()
    assert (tmp_path / "file").read_text() == "precious"
