"""Sealed documents, attempts, the registry and references."""

import hashlib
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from sparring.common.errors import CorruptError, InputError, StoreError
from sparring.store.line import Line, resolve
from sparring.store.records.checksummed_json import seal, unseal
from sparring.store.records.manifests import Provenance
from sparring.store.records.registry import Decision
from sparring.store.store import Store, choose_store
from sparring.store.upkeep import history
from tests.support.gcs import Fault
from tests.support.stored_lines import grow, start

DECISION = Decision(generation=3, promoted=True, reason='"碁"\n', run_id="run")
ORIGIN = Provenance(recipe={}, recipe_sha256="", seed=0, code_version="", image=None, run_id="run")


def sealed_by_hand(fields):
    """The frame as docs/store.md describes it."""
    body = json.dumps(fields)
    return (
        f'{{"sha256":"{hashlib.sha256(body.encode()).hexdigest()}","document":{body}}}\n'.encode()
    )


def test_a_sealed_document_is_plain_json_in_the_documented_frame():
    fields = DECISION.model_dump() | {"format": 1}
    assert json.loads(seal(DECISION))["document"] == fields
    assert unseal(sealed_by_hand(fields), Decision, "here") == DECISION


def test_every_flipped_bit_and_every_cut_is_refused():
    data = seal(DECISION)
    for at in range(len(data)):
        flips = [data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :] for bit in range(8)]
        for damaged in (*flips, data[:at]):
            with pytest.raises(CorruptError, match="here does not match its checksum"):
                unseal(damaged, Decision, "here")


def test_a_newer_format_asks_for_an_upgrade_and_is_not_called_damage():
    with pytest.raises(StoreError, match=r"format 2.*Upgrade") as caught:
        unseal(sealed_by_hand({"format": 2}), Decision, "here")
    assert not isinstance(caught.value, CorruptError)


def test_fields_of_a_later_release_survive_a_rewrite(tmp_path):
    line = start(tmp_path)
    path = tmp_path / line.registry_key
    fields = json.loads(path.read_bytes())["document"]
    fields["later"] = fields["history"][0]["later"] = [1]
    path.write_bytes(sealed_by_hand(fields))
    history.set_pinned(line, True, "")
    after = json.loads(path.read_bytes())["document"]
    assert (after["later"], after["history"][0]["later"], after["revision"]) == ([1], [1], 1)


def test_racing_attempts_all_get_the_winner_and_leave_only_its_blobs(uri):
    store = Store.open(uri)
    attempts = [store.attempt("line/000001/train") for _ in range(8)]
    for number, attempt in enumerate(attempts):
        attempt.write("weights", bytes([number]))
    assert store.find("line/000001/train") is None
    with ThreadPoolExecutor(8) as pool:
        results = list(
            pool.map(lambda n: attempts[n].commit(ORIGIN, "train", 1, [], {"n": n}), range(8))
        )
    winner = store.manifest("line/000001/train")
    assert results == [winner] * 8
    assert store.read(winner, "weights") == bytes([winner.summary["n"]])
    assert len(list(store.objects.list())) == 2


def test_an_update_whose_answer_is_lost_is_applied_once(gcs, gs_uri):
    line = grow(start(gs_uri), "+++")
    rival = Line(Store.open(gs_uri), "line")
    faults = [Fault(applied=True, meanwhile=lambda: history.promote(rival, 1, ""))]
    gcs.fault = lambda method, path: faults.pop() if method == "POST" and faults else None
    history.rollback(line, "")
    assert [(event.action, event.champion) for event in line.registry().history[4:]] == [
        ("rollback", 2),
        ("promote", 1),
    ]


def test_a_moved_manifest_is_refused(tmp_path):
    start(tmp_path)
    shutil.move(tmp_path / "lines/line", tmp_path / "lines/renamed")
    with pytest.raises(CorruptError, match="cannot be renamed"):
        Line(Store.open(str(tmp_path)), "renamed").manifest(0, "train")


def test_references(tmp_path):
    store = grow(start(tmp_path), "+-").store
    good = {"line": 1, "line@champion": 1, "line@latest": 2, "line@0": 0, "line@002": 2}
    assert {reference: resolve(store, reference)[1] for reference in good} == good
    for reference in ["line@3", "line@-1", "line@", "line@1@1", "line@²", "@1", "../line", "lime"]:
        with pytest.raises(InputError):
            resolve(store, reference)


def test_the_option_beats_the_environment_which_beats_the_recipe(monkeypatch):
    monkeypatch.setenv("SPARRING_STORE", "env")
    assert (choose_store("option", "recipe"), choose_store(None, "recipe")) == ("option", "env")
    monkeypatch.delenv("SPARRING_STORE")
    assert (choose_store(None, "recipe"), choose_store(None)) == ("recipe", "store")
