"""Buckets that fail, answer late, or do not keep their promises."""

import io
import os
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from sparring.common.errors import InputError, StoreError
from sparring.store.objects import MissingError, PreconditionError
from sparring.store.objects.conditions import require_conditional_writes
from sparring.store.objects.uris import open_objects
from tests.support.gcs import BUCKET, Fault, one_in_five
from tests.support.s3 import closed_port


@pytest.fixture
def pauses():
    return []


@pytest.fixture
def objects(gs_uri, pauses):
    return open_objects(gs_uri, sleep=pauses.append)


def fail_next_write(gcs, fault):
    faults = [fault]
    gcs.fault = lambda method, path: faults.pop() if method == "POST" and faults else None


def append(objects, byte):
    data, version = objects.read("log")
    objects.replace("log", data + byte, version)


@pytest.mark.parametrize("condition", ["create", "replace"])
def test_a_server_that_ignores_a_condition_is_refused(gcs, objects, condition):
    gcs.ignores = {condition}
    with pytest.raises(
        StoreError, match=f"ignores conditional writes .it let Sparring {condition}"
    ):
        require_conditional_writes(objects)
    assert not gcs.objects


@pytest.mark.parametrize("status", [503, None])
def test_a_write_whose_answer_is_lost_has_succeeded(gcs, objects, pauses, status):
    fail_next_write(gcs, Fault(status, applied=True))
    objects.create("log", b"a")
    fail_next_write(gcs, Fault(status, applied=True))
    append(objects, b"b")
    assert (objects.read("log")[0], len(pauses)) == (b"ab", 2)


def test_it_has_succeeded_even_if_another_writer_came_after_it(gcs, gs_uri, objects):
    objects.create("log", b"")
    rival = open_objects(gs_uri)
    fail_next_write(gcs, Fault(applied=True, meanwhile=lambda: append(rival, b"R")))
    append(objects, b"a")
    assert objects.read("log")[0] == b"aR"


def test_a_write_that_never_arrived_loses_to_a_rival_with_equal_bytes(gcs, gs_uri, objects):
    objects.create("log", b"")
    rival = open_objects(gs_uri)
    fail_next_write(gcs, Fault(applied=False, meanwhile=lambda: append(rival, b"a")))
    with pytest.raises(PreconditionError):
        append(objects, b"a")


def test_an_outcome_that_cannot_be_known_is_not_guessed(gcs, gs_uri, objects, monkeypatch):
    monkeypatch.setattr("sparring.store.objects.bucket._WRITES_KEPT", 3)
    objects.create("log", b"")
    rival = open_objects(gs_uri)
    fail_next_write(
        gcs, Fault(applied=True, meanwhile=lambda: [append(rival, b"R") for _ in "123"])
    )
    with pytest.raises(StoreError, match="whether the write arrived") as caught:
        append(objects, b"a")
    assert not isinstance(caught.value, PreconditionError)


def test_racing_writers_apply_each_change_once_when_one_call_in_five_fails(gcs, objects, tmp_path):
    def write(number):
        objects.create(f"items/{number:02}", bytes([number]) * 100)
        while True:
            with suppress(PreconditionError):
                return append(objects, bytes([number]))

    objects.create("log", b"")
    gcs.fault = one_in_five(seed=0)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(40)))
    assert sorted(objects.read("log")[0]) == list(range(40))
    listed = [info.key for info in objects.list("items/")]
    assert listed == [f"items/{number:02}" for number in range(40)]
    for number, key in enumerate(listed):
        objects.download(key, tmp_path / "copy")
        assert (tmp_path / "copy").read_bytes() == bytes([number]) * 100
        objects.delete(key)
    assert list(objects.folders()) == []
    assert len(gcs.served) == 9, "every kind of fault, and sound requests"


def test_a_lasting_failure_ends_after_twenty_requests_with_growing_pauses(gcs, objects, pauses):
    gcs.fault = lambda method, path: Fault(503)
    with pytest.raises(StoreError, match=r"Cannot write gs://.*/key: 503.*20 times in a row"):
        objects.put("key", b"")
    assert gcs.served.total() == 20
    assert pauses[:7] == sorted(pauses[:7])
    assert 10 < sum(pauses) < 31


@pytest.mark.parametrize(("status", "fix"), [(401, "gcloud auth"), (403, "objectUser")])
def test_a_refusal_is_not_repeated_and_names_the_fix(gcs, objects, status, fix):
    gcs.fault = lambda method, path: Fault(status)
    with pytest.raises(StoreError, match=fix):
        objects.read("key")
    assert gcs.served.total() == 1


def test_a_server_that_hangs_times_out(gcs, objects, pauses, monkeypatch):
    from sparring.store.objects.gcs import _ONCE

    monkeypatch.setitem(_ONCE, "timeout", (10, 0.5))
    done = threading.Event()
    fail_next_write(gcs, Fault(None, meanwhile=done.wait))
    objects.create("key", b"arrived")
    done.set()
    assert pauses
    assert objects.read("key")[0] == b"arrived"


@pytest.mark.parametrize(("megabytes", "requests"), [(8, 1), (12, 3)])
def test_an_upload_may_take_longer_than_connecting(gcs, objects, monkeypatch, megabytes, requests):
    from sparring.store.objects.gcs import _ONCE

    monkeypatch.setitem(_ONCE, "timeout", (0.1, 60))
    gcs.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
    gcs.bytes_per_second, data = 12e6, os.urandom(megabytes << 20)
    objects.put("large", data)
    assert gcs.objects["team a/störe/large"][1] == data
    assert gcs.served.total() == requests, "no retry, and a start and two chunks above 8 MiB"


def test_a_missing_object_costs_one_request(gcs, objects):
    before = set(threading.enumerate())
    with pytest.raises(MissingError):
        objects.read("absent")
    for thread in set(threading.enumerate()) - before:
        thread.join(0.3)
    assert gcs.served.total() == 1


@pytest.mark.parametrize("scheme", ["gs", "s3"])
def test_a_missing_bucket_is_not_an_empty_store(request, scheme):
    request.getfixturevalue(f"{scheme}_uri")
    objects = open_objects(f"{scheme}://absent/store")
    # No write is tried: SeaweedFS would make the bucket.
    for call in (lambda: objects.read("a"), objects.folders):
        with pytest.raises(StoreError, match="no bucket 'absent'") as caught:
            call()
        assert not isinstance(caught.value, MissingError)


@pytest.mark.parametrize("scheme", ["gs", "s3"])
def test_a_dead_server_is_explained(request, scheme, pauses, monkeypatch):
    uri = request.getfixturevalue(f"{scheme}_uri")
    with closed_port() as port:
        for name in ("STORAGE_EMULATOR_HOST", "AWS_ENDPOINT_URL_S3"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{port}")
        with pytest.raises(StoreError, match=f"{port}.*Check the network"):
            open_objects(uri, sleep=pauses.append).read("key")
    assert len(pauses) == 19


def test_folder_markers_are_not_objects(gcs, objects):
    objects._client.blob("team a/störe/games/").upload_from_string(b"")
    objects.put("games/1.sgf", b"")
    assert [info.key for info in objects.list()] == ["games/1.sgf"]


def test_wrong_or_absent_s3_keys_are_explained(s3_uri, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistyped-secret")
    with pytest.raises(StoreError, match=r"SignatureDoesNotMatch.*AWS_SECRET_ACCESS_KEY") as caught:
        open_objects(s3_uri).read("key")
    assert "mistyped-secret" not in str(caught.value)
    for name in [name for name in os.environ if name.startswith(("AWS_CONTAINER", "AWS_WEB"))]:
        monkeypatch.delenv(name)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(StoreError, match=r"credentials.*AWS_ACCESS_KEY_ID"):
        open_objects(s3_uri).read("key")


def test_s3_listings_are_paged(s3_uri):
    objects = open_objects(s3_uri)
    pages = []

    def small_pages(params, **_):
        params["MaxKeys"] = 2
        pages.append(params)

    objects._client.meta.events.register("provide-client-params.s3.ListObjectsV2", small_pages)
    for name in "abcde":
        objects.put(f"{name}/key", b"")
    assert [info.key for info in objects.list()] == [f"{name}/key" for name in "abcde"]
    assert len(pages) == 3
    assert list(objects.folders()) == list("abcde")


def test_s3_conflicts_and_lost_answers_are_repeated(s3_uri, pauses):
    from botocore.awsrequest import AWSResponse
    from botocore.exceptions import ReadTimeoutError
    from urllib3 import HTTPResponse

    from sparring.store.objects import s3

    objects, rival = open_objects(s3_uri, sleep=pauses.append), open_objects(s3_uri)
    objects.create("log", b"")
    s3._client.cache_clear()  # The hooks below are for `objects` alone.

    def conflict(request, **_):
        body = io.BytesIO(b"<Error><Code>ConditionalRequestConflict</Code></Error>")
        raw = HTTPResponse(body, preload_content=False)
        return None if pauses else AWSResponse(request.url, 409, {}, raw)

    def lose_answer(http_response, **_):
        if http_response.status_code == 200:
            append(rival, b"R")
            raise ReadTimeoutError(endpoint_url=s3_uri)

    objects._client.meta.events.register("before-send.s3.PutObject", conflict)
    objects._client.meta.events.register("after-call.s3.PutObject", lose_answer)
    append(objects, b"a")
    assert (objects.read("log")[0], len(pauses)) == (b"aR", 2)


def test_a_large_s3_object_goes_up_in_parts(s3_uri, monkeypatch):
    monkeypatch.setattr("sparring.store.objects.s3._MULTIPART_BYTES", 2**20)
    monkeypatch.setattr("sparring.store.objects.s3._PART_BYTES", 5 * 2**20)
    objects, data = open_objects(s3_uri), os.urandom(9 * 2**20)
    objects.put("large", data)
    stored, version = objects.read("large")
    assert stored == data
    assert version.endswith('-2"'), "an ETag ends in the number of parts"


def test_s3_without_its_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    with pytest.raises(InputError, match=r"pip install '.\[s3\]'"):
        open_objects(f"s3://{BUCKET}")
