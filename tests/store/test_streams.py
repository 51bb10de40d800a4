"""Blobs of any size, and folders as they were written."""

import hashlib
import os
import time
import tracemalloc
from types import SimpleNamespace

import pytest

from sparring.methods.external.reader import FileReader
from sparring.store.folders import entries, unpack, write_folder
from sparring.store.records.manifests import Provenance
from sparring.store.store import DamagedError, Store, blob_key
from tests.support.gcs import Fault

ORIGIN = Provenance(recipe={}, recipe_sha256="", seed=0, code_version="", image=None, run_id="r")


def stored(store, folder):
    out = store.attempt("line/000001/train")
    write_folder(out, folder, entries(folder))
    return out.commit(ORIGIN, "train", 1, [], {})


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "written").mkdir()
    return folder


def test_a_large_file_is_stored_copied_and_unpacked_whole(uri, folder, tmp_path, monkeypatch):
    monkeypatch.setattr("sparring.store.objects.s3._PART_BYTES", 5 << 20)
    (folder / "big").write_bytes(data := os.urandom(16 << 20))
    store = Store.open(uri)
    manifest = stored(store, folder)
    out = store.attempt("line/000002/train")
    assert out.copy(manifest, "files/big").sha256 == hashlib.sha256(data).hexdigest()
    copy = unpack(store, out.commit(ORIGIN, "train", 2, [], {}), tmp_path / "back")
    assert (copy / "big").read_bytes() == data


@pytest.mark.parametrize("backend", ["folder", "s3"])  # The GCS stand-in shares this process.
def test_memory_does_not_grow_with_a_file(backend, request, folder, tmp_path, monkeypatch):
    monkeypatch.setattr("sparring.store.objects.s3._PART_BYTES", 5 << 20)
    store = Store.open(request.getfixturevalue(f"{backend}_uri"))
    store.line_names()  # It connects.
    with (folder / "big").open("wb") as file:
        file.truncate(40 << 20)
    tracemalloc.start()
    try:
        manifest = stored(store, folder)
        store.attempt("line/000002/train").copy(manifest, "files/big")
        unpack(store, manifest, tmp_path / "back")
        assert tracemalloc.get_traced_memory()[1] < 25 << 20
    finally:
        tracemalloc.stop()


def test_a_cut_transfer_starts_again_with_its_hash(gcs, gs_uri, folder, tmp_path):
    (folder / "big").write_bytes(data := os.urandom(9 << 20))
    faults = {"PUT": [Fault(503), None], "GET": []}
    gcs.fault = lambda method, path: faults[method].pop() if faults.get(method) else None
    manifest = stored(store := Store.open(gs_uri), folder)
    faults["GET"] = [Fault(None, applied=True), None]
    assert (unpack(store, manifest, tmp_path / "back") / "big").read_bytes() == data
    assert faults == {"PUT": [], "GET": []}


def test_damage_is_found_while_streaming(folder_uri, folder, tmp_path):
    (folder / "a").write_text("whole")
    manifest = stored(store := Store.open(folder_uri), folder)
    store.objects.put(blob_key(manifest.id, manifest.blobs["files/a"]), b"wrong")
    with pytest.raises(DamagedError, match="checksum"):
        unpack(store, manifest, tmp_path / "back")


def test_a_folder_comes_back_with_its_times_run_bits_links_and_empty_folders(
    folder_uri, folder, tmp_path
):
    for name in ("step_9", "step_10"):
        (folder / name / "empty").mkdir(parents=True)
        (folder / name / "run").write_text(name)
        time.sleep(0.02)
    (folder / "step_9/run").chmod(0o755)
    (folder / "latest").symlink_to(folder / "step_10")
    (tmp_path / "elsewhere").write_text("outside")
    (folder / "outside").symlink_to(tmp_path / "elsewhere")
    manifest = stored(store := Store.open(folder_uri), folder)

    def facts(root):
        found = {path.relative_to(root): path.stat() for path in entries(root)}
        return {name: (each.st_mtime_ns, each.st_mode & 0o170100) for name, each in found.items()}

    back = unpack(store, manifest, tmp_path / "back", links=True)
    copies = unpack(store, manifest, tmp_path / "copies")
    assert facts(back) == facts(copies) == facts(folder)
    assert max(back.glob("step_*"), key=os.path.getctime).name == "step_10"
    assert [str(path.readlink()) for path in back.rglob("*") if path.is_symlink()] == ["step_10"]
    assert not any(path.is_symlink() for path in copies.rglob("*"))


def test_links_come_back_as_they_were_written(folder_uri, folder, tmp_path):
    (folder / "s/2").mkdir(parents=True)
    (folder / "s/2/m\u202fx").write_text("weights")
    links = {"self": ".", "s/up": "..", "latest": "s/2", "best": "latest", "m": "best/m\u202fx"}
    for name, target in links.items():
        (folder / name).symlink_to(target)
    manifest = stored(store := Store.open(folder_uri), folder)
    back = unpack(store, manifest, tmp_path / "back", links=True)
    assert {name: str((back / name).readlink()) for name in links} == links
    assert (unpack(store, manifest, tmp_path / "copies") / "m").read_text() == "weights"


def test_data_files_keep_their_run_bits(folder_uri, folder, tmp_path):
    recipe = SimpleNamespace(data=SimpleNamespace(sources=[str(folder)]))
    reader, store = FileReader(recipe), Store.open(folder_uri)
    for name in ("sim", "table"):
        (folder / name).write_text(name)
    before = {file.fingerprint for file in reader.find(tmp_path, "")[str(folder)]}
    (folder / "sim").chmod(0o755)
    [files] = reader.find(tmp_path, "").values()
    assert [file.name for file in files if file.fingerprint not in before] == ["sim"]
    reader.ingest(files, out := store.attempt("line/000001/train"))
    back = unpack(store, out.commit(ORIGIN, "train", 1, [], {}), tmp_path / "back")
    assert [path.name for path in back.iterdir() if path.stat().st_mode & 0o100] == ["sim"]
