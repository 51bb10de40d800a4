import json
import sys

import numpy as np
import onnx
import pytest

from sparring.common.errors import CorruptError, InputError, MissingExtraError
from sparring.export import stablehlo
from sparring.learner.weights import PARAMS_BLOB, dump_params
from sparring.loop.exports import export_fault, stored_export
from sparring.loop.run import provenance
from sparring.recipe.loading import load_recipe
from sparring.store.generations import first_decision
from sparring.store.line import Line
from sparring.store.records.registry import Registry
from sparring.store.upkeep.gone import by_hand
from sparring.tools.export import export_policy
from tests.support import plugin_method
from tests.support.server import network, store_folders

PLAIN = "(float[N, 2] x) => (float[N, 2] action)"
SOUND = network(PLAIN, "action = Neg(x)")
ONE_ROW = "s = Constant <value_ints = [1, 2]> () action = Reshape(x, s)"
GROWING = (
    "(float[N, 2] x, float[N, 2] h) => (float[N, 2] action, float[N, M] next_h)",
    "action = Neg(x) next_h = Concat <axis = 1> (h, x)",
)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (SOUND[:20], "cannot be loaded"),
        (b"", "cannot be loaded"),
        (network("(float[2, 2] x) => (float[2, 2] action)", "action = Neg(x)"), "a batch axis"),
        (network(PLAIN, "zero = Sub(x, x) action = Div(zero, zero)"), "'action' came out as NaN"),
        (network(PLAIN, "zero = Sub(x, x) action = Log(zero)"), "came out as infinite"),
        (network(PLAIN, ONE_ROW), "On a batch of 3"),
        (network(*GROWING), "does not answer"),
    ],
    ids=["cut", "empty", "no batch", "NaN", "infinite", "one row only", "memory grows"],
)
def test_an_external_file_that_could_not_be_served_has_a_fault(store, data, cause):
    line = store_folders(store, {"policy.onnx": data})
    assert cause in export_fault(line, 0, "onnx")
    assert cause in export_fault(line, 0, "jax")


def test_sound_files_have_none(store, tmp_path):
    masked = network("(float[N, 2] x) => (float[N, 2] logits)", "z = Sub(x, x) logits = Log(z)")
    fussy = network(PLAIN, "action = Atanh(x)")  # It is infinite at 1.
    large = onnx.load_from_string(network(PLAIN, "action = MatMul(x, w)"))
    large.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(2, dtype="f"), "w"))
    apart = {"save_as_external_data": True, "location": "policy.onnx.data", "size_threshold": 0}
    onnx.save(large, tmp_path / "policy.onnx", **apart)
    two_files = {path.name: path.read_bytes() for path in tmp_path.glob("policy.*")}
    line = store_folders(store, {"policy.onnx": masked}, {"policy.onnx": fussy}, two_files)
    assert [export_fault(line, number, "onnx") for number in range(3)] == [None] * 3


def test_a_folder_needs_the_file_only_for_the_onnx_format(store):
    line = store_folders(store, {"weights.pt": b"0"})
    assert export_fault(line, 0, "jax") is None
    assert "has no policy.onnx" in export_fault(line, 0, "onnx")


def test_a_missing_extra_or_a_damaged_store_is_not_the_challengers_fault(
    store, tmp_path, monkeypatch
):
    line = store_folders(store, {"policy.onnx": SOUND})
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(MissingExtraError):
        export_fault(line, 0, "onnx")
    next(tmp_path.rglob("policy.onnx")).write_bytes(b"altered")
    with pytest.raises(CorruptError):
        export_fault(line, 0, "onnx")


@pytest.mark.usefixtures("toy")
def test_the_files_that_were_tried_are_those_that_are_delivered(store, monkeypatch):
    line = Line(store, "toy")
    # The evaluate stage asks before the registry knows of the challenger.
    line.update(lambda registry: registry.model_copy(update={"decision": first_decision("")}))
    assert export_fault(line, 1, "jax") is None
    line.update(lambda registry: registry.after("promote", 1, "", "", ""))
    monkeypatch.delattr(stablehlo, "files")
    export = stored_export(line, 1, "jax", by_hand(line.manifest(1, "train")))
    facts = json.loads(store.read(export.manifest, "files/policy.json"))
    assert (facts["champion"], facts["scores"], facts["parameters"]) == (True, {"return": 1.25}, 3)
    assert store.ids_under(line.id(1, "export")) == [line.id(1, "export-jax")]


@pytest.mark.usefixtures("toy")
def test_an_own_policy_that_cannot_be_exported_or_gives_nan_has_a_fault(store, monkeypatch):
    line = Line(store, "toy")
    assert "cannot be exported to ONNX" in export_fault(line, 1, "onnx")

    def act(params, carry, observation, key):
        return observation.body["speed"] * np.nan, carry

    monkeypatch.setattr(plugin_method, "act", act)
    assert "'action' came out as NaN" in export_fault(line, 1, "jax")
    assert not store.ids_under(line.id(1, "export"))


def test_a_baseline_is_not_exported_and_fails_no_night(store, tmp_path):
    recipe = load_recipe("memory-cartpole", ["baseline=numpy:argmax"], smoke=True)
    line, origin = Line(store, recipe.name), provenance(recipe, "run-1")
    store.attempt(line.id(0, "plan")).commit(origin, "plan", 0, [], {"parent": None})
    attempt = store.attempt(line.id(0, "train"))
    attempt.write(PARAMS_BLOB, dump_params({"w": np.zeros(1)}))
    attempt.commit(origin, "train", 0, [], {"params_sha256": "", "baseline": "numpy:argmax"})
    line.start(Registry(revision=0, champion=0, head=0, decision=first_decision(""), history=[]))
    assert export_fault(line, 0, "onnx") is None
    assert stored_export(line, 0, "onnx", origin) is None
    with pytest.raises(InputError, match="can be served but not exported"):
        export_policy(store, recipe.name, tmp_path / "out", force=False)
    assert not (tmp_path / "out").exists()
