"""A Gymnasium environment's observations and actions, over HTTP and in ONNX."""

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

from sparring import load_policy
from sparring.learner.weights import flatten
from sparring.loop.exports import export_fault
from sparring.methods.base import build_method
from sparring.serving.champions import Champions
from sparring.store.line import Line
from sparring.tools.export import export_policy
from tests.support import ROOT, agents
from tests.support.own_envs import Sampled, own, ppo
from tests.support.server import serving, tensors


@pytest.fixture
def onnx_action(store, publish, tmp_path):
    def act(recipe, seen, names=("action",)):
        method = build_method(recipe)
        params = agents.random_params(lambda key: method.initial_state(key).params, scale=1)
        for moments in params.get("statistics", {}).values():
            moments["variance"] = 0.5 + np.abs(moments["variance"])
        publish(recipe, params)
        export_policy(store, "own", tmp_path / "out", force=False, form="onnx")
        session = onnxruntime.InferenceSession(tmp_path / "out/policy.onnx")
        found = session.run(list(names), flatten({"observation": seen}))
        return found if names[1:] else found[0]

    return act


@pytest.mark.slow
def test_only_legal_actions_come_back(store, onnx_action, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    seen = {"prices": np.ones((4, 4), "float32"), "action_mask": np.eye(4, dtype=bool)}
    assert onnx_action(ppo(own("Shelves", mask="observation")), seen).tolist() == [1, 2, 3, 4]
    with serving("own@0", store.uri, "--max-batch=4") as server:
        named = flatten({"observation": seen})
        assert server.infer(**named)[1]["action"].tolist() == [1, 2, 3, 4]
        none = server.post(tensors(**named | {"observation/action_mask": np.zeros((4, 4), bool)}))
        assert none.status_code == 400
        assert "allows no action" in none.json()["error"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "actions", [spaces.MultiDiscrete([3, 4], start=[-1, 2]), spaces.Box(-2, 5, (2, 2), np.float64)]
)
def test_onnx_takes_mixed_spaces(store, onnx_action, monkeypatch, actions):
    parts = {"room": spaces.Discrete(5, start=3), "speed": spaces.Box(-1, 1, (2,), np.float64)}
    monkeypatch.setattr(Sampled, "spaces", (spaces.Dict(parts), actions))
    speed = np.random.default_rng(0).uniform(-1, 1, (5, 2)).astype("float32")
    seen = {"room": np.arange(3, 8, dtype="int32"), "speed": speed}
    found = onnx_action(ppo(own("Sampled")), seen)
    np.testing.assert_allclose(found, load_policy("own", store.uri)(seen), rtol=1e-4, atol=1e-5)


@pytest.mark.slow
def test_an_action_with_parts_has_an_output_for_each(store, onnx_action, monkeypatch, tmp_path):
    gear = spaces.Tuple([spaces.Discrete(3, start=1), spaces.Box(-2, 2, (2,), np.int8)])
    actions = spaces.Dict({"gear": gear, "speed": spaces.Box(-2, 5, (2,))})
    monkeypatch.setattr(Sampled, "spaces", (spaces.Box(-1, 1, (2,)), actions))
    seen = np.random.default_rng(0).uniform(-1, 1, (4, 2)).astype("float32")
    names = ["action/gear/0", "action/gear/1", "action/speed"]
    exported = onnx_action(ppo(own("Sampled")), seen, names)
    line = Line(store, "own")
    served = Champions(line, 0, 4, follows=False).current.answer({"observation": seen})
    expected = flatten({"action": load_policy("own@0", store.uri)(seen)})
    card = (tmp_path / "out/README.md").read_text()
    for name, found in zip(names, exported, strict=True):
        for array in (found, served[name]):
            np.testing.assert_allclose(array, expected[name], rtol=1e-4, atol=1e-5, strict=True)
        assert f"| {name} |" in card
    assert export_fault(line, 0, "onnx") is None
