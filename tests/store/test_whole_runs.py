"""`sparring run` on each kind of store, and what becomes of the line it leaves."""

import json
import os
import random
import shutil
import sys
from pathlib import Path

import pytest

from benchmarks import tiny
from sparring.common.errors import CorruptError
from sparring.loop.agents import load_reference
from sparring.store.line import Line
from sparring.store.records.checksummed_json import Document
from sparring.store.store import Store
from sparring.store.upkeep.verify import verify
from tests.support import sparring, sparring_json
from tests.support.gcs import BUCKET, Fault, one_in_five
from tests.support.stored_lines import files

pytestmark = pytest.mark.slow

LINE = "tiny"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The command, less its store. The method has every stage, and needs no JAX."""
    folder = tmp_path_factory.mktemp("tiny")
    (folder / "tiny.yaml").write_text(json.dumps(tiny.SETTINGS))
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(sys, "path", list(sys.path))
        monkeypatch.setenv("PYTHONPATH", os.environ.get("PYTHONPATH", ""))
        tiny.install(folder)
        yield "run", folder / "tiny.yaml", "--store"


@pytest.fixture(scope="module")
def original(run, tmp_path_factory):
    """The line in a folder, and its status."""
    folder = tmp_path_factory.mktemp("store")
    return Line(Store.open(str(folder)), LINE), sparring_json(*run, folder)


def weights(status):
    return [row["params_sha256"] for row in status["generations"]]


def require_same_line(uri, status, original):
    assert len(set(weights(status))) == 2
    assert weights(status) == weights(original[1])
    found = verify(Line(Store.open(uri), LINE))
    assert found.problems == {}
    assert found.objects > 20


def test_a_run_on_s3_gives_the_same_weights(run, s3_uri, original):
    require_same_line(s3_uri, sparring_json(*run, s3_uri), original)


def test_a_lasting_error_fails_a_run_and_one_call_in_five_changes_nothing(
    run, gcs, gs_uri, original
):
    flaky = one_in_five(seed=0)

    def no_shards(method, path):
        return Fault(403) if "/collect-" in path else flaky(method, path)

    gcs.fault = no_shards
    failed = sparring(*run, gs_uri, code=1)
    assert "403" in failed.stderr
    assert "/collect-" in failed.stderr

    gcs.fault = flaky
    gcs.served.clear()
    status = sparring_json(*run, gs_uri)
    assert 0.1 < 1 - gcs.served[None] / gcs.served.total() < 0.3
    gcs.fault = lambda method, path: None
    require_same_line(gs_uri, status, original)


def test_a_store_copied_through_both_buckets_opens_whole(s3_uri, gcs, original, tmp_path):
    """The copies are made with the clouds' own clients."""
    import boto3
    from google.auth.credentials import AnonymousCredentials
    from google.cloud.storage import Client

    line, prefix = original[0], s3_uri.removeprefix(f"s3://{BUCKET}/")
    s3 = boto3.Session().resource("s3").Bucket(BUCKET)
    gs = Client(project=None, credentials=AnonymousCredentials()).bucket(BUCKET)
    for path, data in files(line).items():
        s3.put_object(Key=f"{prefix}/{path.relative_to(line.store.uri)}", Body=data)
    for item in s3.objects.filter(Prefix=prefix):
        gs.blob(item.key.removeprefix(f"{prefix}/")).upload_from_string(item.get()["Body"].read())
    for blob in gs.list_blobs():
        (tmp_path / blob.name).parent.mkdir(parents=True, exist_ok=True)
        blob.download_to_filename(tmp_path / blob.name)

    lineage = sparring_json("lineage", f"{LINE}@1", "--store", line.store.uri)
    for uri in (s3_uri, f"gs://{BUCKET}", tmp_path.as_uri()):
        found = verify(Line(Store.open(uri), LINE))
        assert (found.problems, found.objects) == ({}, len(files(line)))
        assert sparring_json("lineage", f"{LINE}@1", "--store", uri) == lineage
        assert sparring_json("pin", LINE, "--store", uri)["pinned"]


def test_one_flipped_byte_in_any_object_is_named_by_verify_and_refused_on_load(original, tmp_path):
    store = Store.open(str(shutil.copytree(original[0].store.uri, tmp_path / "copy")))
    line, rng = Line(store, LINE), random.Random(0)

    def load(path):
        """With the loader that the stages use for this kind of object."""
        _, _, folder, *rest = path.relative_to(store.uri).parts
        if not rest:
            return store.load(str(path.relative_to(store.uri)), Document)
        manifest = store.manifest(f"{LINE}/{folder}/{rest[0].removesuffix('.json')}")
        if "files" in rest:
            return load_reference(store, f"{LINE}@{manifest.generation}")
        return store.read(manifest, Path(*rest[2:]).as_posix())

    stored = {path: data for path, data in files(line).items() if data}
    assert len(stored) > 20
    for path, data in stored.items():
        flipped = bytearray(data)
        flipped[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        path.write_bytes(flipped)
        assert list(verify(line).problems) == [str(path.relative_to(store.uri))]
        with pytest.raises(CorruptError) as caught:
            load(path)
        assert str(path) in str(caught.value)
        path.write_bytes(data)
    assert verify(line).problems == {}
