import json
import re
import subprocess
import sys
import tracemalloc

import jax
import numpy as np
import onnxruntime
import pytest
import safetensors.numpy

from sparring import load_policy, run
from sparring.common.errors import InputError, SparringError
from sparring.learner.weights import flatten
from sparring.loop.exports import export_fault
from sparring.methods.base import build_method
from sparring.recipe.loading import builtin_recipes, load_recipe
from sparring.store.line import Line
from sparring.tools.export import export_policy
from tests.support import ROOT, plugin_method, sparring_json
from tests.support.counter import counter, write_project

pytestmark = pytest.mark.slow

BLOCKED = """\
import sys
for name in ("sparring", "tests", "flax", "mctx", "optax", "jumanji", "kfp"):
    sys.modules[name] = None
"""
# After the card's example: two more steps on other observations.
FURTHER = """
seen = dict(np.load(sys.argv[1]))
carry = {name: array.repeat(int(sys.argv[2]), axis=0) for name, array in first_carry.items()}
for step in range(2):
    action, carry = policy(params, carry, seen.get("", seen), np.array([7, step], "uint32"))
np.savez(sys.argv[1], **(action if isinstance(action, dict) else {"": action}))
"""


def assert_the_card_acts_like_load_policy(store, name, folder, batch):
    agent, random = load_policy(name, store.uri), np.random.default_rng(0)
    seen = jax.tree.map(
        lambda spec: random.integers(0, 2, (batch, *spec.shape)).astype(spec.dtype),
        agent.observation,
    )
    carry = agent.initial_carry(batch)
    for step in range(2):
        key = jax.random.wrap_key_data(np.array([7, step], "uint32"))
        action, carry = agent.step(carry, seen, key)

    exchange = folder.parent / "exchange.npz"
    np.savez(exchange, **flatten(seen))
    card = (folder / "README.md").read_text()
    example = re.findall(r"(?ms)^```python\n(.*?)^```", card.partition("\n## Use\n")[2])[0]
    subprocess.run(
        [sys.executable, "-c", BLOCKED + example + FURTHER, exchange, str(batch)],
        cwd=folder,
        check=True,
    )
    exported = dict(np.load(exchange))
    assert exported.keys() == flatten(action).keys()
    for part, expected in flatten(action).items():
        np.testing.assert_allclose(exported[part], expected, rtol=1e-6, atol=1e-6)


@pytest.mark.usefixtures("toy")
def test_the_command_exports_a_policy_that_runs_without_sparring(store, tmp_path):
    folder = tmp_path / "new/export é"
    result = sparring_json("export", "toy@latest", "-o", folder, "--store", store.uri)
    assert result["files"] == sorted(path.name for path in folder.iterdir())
    assert (result["reference"], result["champion"]) == ("toy@1", False)
    assert result["platforms"] == ["cpu", "cuda", "tpu"]
    assert result["observation"]["pixels"] == {"shape": [2, 2], "dtype": "uint8"}
    assert json.loads((folder / "policy.json").read_text()).items() < result.items()
    card = (folder / "README.md").read_text()
    for shown in ["| return | 1.25 |", "| parent | toy/000000/train |", "*sees*", "&lt;script"]:
        assert shown in card
    assert card.count("```") == 2
    written = b"".join(path.read_bytes() for path in folder.iterdir())
    assert b"hunter2" not in written
    assert bytes(ROOT) not in written
    assert_the_card_acts_like_load_policy(store, "toy@latest", folder, batch=3)


def one_recipe_of_each_method():
    files = builtin_recipes().items()
    found = {load_recipe(path).method: name for name, path in files}
    return (found | {"selfplay": "go-9x9-fast"}).values()


def random_params(recipe):
    """Unlike initial weights, these have no head of zeros that would hide a difference."""
    random = np.random.default_rng(0)

    def draw(leaf):
        values = random.normal(0, 0.2, leaf.shape)
        # A vector may be a variance.
        return np.asarray(values if leaf.ndim > 1 else abs(values), leaf.dtype)

    like = jax.eval_shape(build_method(recipe).initial_state, jax.random.key(0))
    return jax.tree.map(draw, like.params)


@pytest.mark.parametrize("name", one_recipe_of_each_method())
def test_every_built_in_method_exports(store, publish, tmp_path, name):
    recipe = load_recipe(name, smoke=True)
    publish(recipe, random_params(recipe))
    assert export_fault(Line(store, recipe.name), 0, "onnx") is None
    result = export_policy(store, recipe.name, tmp_path / "export", force=False, form="onnx")
    assert result["platforms"] == ["cpu", "cuda", "tpu"]
    assert_the_card_acts_like_load_policy(store, recipe.name, tmp_path / "export", batch=2)

    card = (tmp_path / "export/README.md").read_text().partition("\n## ONNX\n")[2]
    assert ("without the search" in card) == (recipe.method == "selfplay")
    example = re.findall(r"(?ms)^```python\n(.*?)^```", card)[0]
    program = f"{BLOCKED}sys.modules['jax'] = None\n{example}"
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path / "export", check=True)


@pytest.mark.parametrize("kind", ["agalite", "gtrxl", "lstm", "plastic"])
def test_an_episode_in_onnxruntime_has_the_actions_of_load_policy(store, publish, tmp_path, kind):
    recipe = load_recipe("memory-cartpole", [f"model.kind={kind}"], smoke=True)
    publish(recipe, random_params(recipe))
    export_policy(store, recipe.name, tmp_path / "export", force=False, form="onnx")
    session = onnxruntime.InferenceSession(tmp_path / "export/policy.onnx")
    agent, names = load_policy(recipe.name, store.uri), [x.name for x in session.get_outputs()]
    first = safetensors.numpy.load_file(tmp_path / "export/carry.safetensors")
    carry, remembered = {name: x.repeat(7, 0) for name, x in first.items()}, agent.initial_carry(7)
    for seen in np.random.default_rng(1).normal(size=(40, 7, *agent.observation.shape)):
        inputs = carry | {"observation": seen.astype("float32")}
        outputs = dict(zip(names, session.run(names, inputs), strict=True))
        carry = {name: outputs[f"next_{name}"] for name in carry}
        action, remembered = agent.step(remembered, inputs["observation"], jax.random.key(0))
        assert outputs["action"].tolist() == action.tolist()
    for name, expected in flatten({"carry": remembered}).items():
        np.testing.assert_allclose(carry[name], expected, rtol=1e-3, atol=1e-4)


@pytest.mark.usefixtures("toy")
def test_nothing_is_overwritten_without_force(store, tmp_path):
    folder = tmp_path / "mine"
    folder.mkdir()
    for name in ("README.md", "notes.txt"):
        (folder / name).write_text("mine")
    with pytest.raises(InputError, match=r"not empty.*--force"):
        export_policy(store, "toy", folder, force=False)
    with pytest.raises(InputError, match="is a file"):
        export_policy(store, "toy", folder / "notes.txt", force=True)
    with pytest.raises(InputError, match="Cannot write"):
        export_policy(store, "toy", folder / "notes.txt/below", force=True)
    assert (folder / "README.md").read_text() == "mine"
    export_policy(store, "toy", folder, force=True)
    assert (folder / "README.md").read_text().startswith("# toy@0")
    assert (folder / "notes.txt").read_text() == "mine"


@pytest.mark.usefixtures("toy")
def test_a_policy_that_needs_its_batch_size_is_refused_and_leaves_nothing(
    store, tmp_path, monkeypatch
):
    def act(params, carry, observation, key):
        return np.zeros(int(observation.pixels.shape[0])), carry

    monkeypatch.setattr(plugin_method, "act", act)
    with pytest.raises(SparringError, match="method 'toy' cannot be exported"):
        export_policy(store, "toy", tmp_path / "export", force=False)
    assert not (tmp_path / "export").exists()


def test_another_programs_folder_is_streamed_out_as_it_was_written(store, tmp_path):
    writes = (
        "os.chdir(out); os.makedirs('logs/empty'); open('large', 'wb').truncate(2**26); "
        "open('logs/run.sh', 'w').close(); os.chmod('logs/run.sh', 0o755); "
        "os.utime('large', (7, 7)); os.symlink('logs', 'latest')"
    )
    run(counter(write_project(tmp_path / "code"), train=writes), store.uri)
    folder = tmp_path / "out"
    for force in (False, True):
        tracemalloc.start()
        export_policy(store, "counter@1", folder, force)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 2**24
        assert {each.name for each in folder.iterdir()} == {"large", "latest", "logs", "skill.json"}
        assert ((folder / "large").stat().st_size, (folder / "large").stat().st_mtime) == (2**26, 7)
        assert (folder / "logs/empty").is_dir()
        assert (folder / "logs/run.sh").stat().st_mode & 0o100
        assert str((folder / "latest").readlink()) == "logs"
