"""`sparring estimate` with XLA's GPU compiler, which is slow. No program is compiled twice."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.support import ROOT, missing, sparring_json
from tests.support.tutorial import cut_out

pytestmark = pytest.mark.slow

COMPILER = ROOT / ".tools/cuda"
TRUNK_TFLOP = 20 * 2 * 19 * 19 * 3 * 3 * 128 * 128 / 1e12
"""What the ten blocks of `go-19x19` spend on one board."""


def with_compiler(*more):
    if not (COMPILER.is_dir() or find_spec("jax_cuda12_plugin")):
        missing("the extra `estimate`")
    return {"PYTHONPATH": ":".join(map(str, [COMPILER, *more]))}


def estimated(recipe, profile, stages, *overrides):
    options = ["--profile", ROOT / f"k8s/profiles/{profile}.yaml"]
    options += [word for stage in stages for word in ("--stage", stage)]
    found = sparring_json("estimate", recipe, *overrides, *options, env=with_compiler())
    assert found["estimated"]
    assert [stage["stage"] for stage in found["stages"]] == stages
    for stage in found["stages"]:
        assert stage["fits"]
        assert 0 < stage["memory_gb"] < stage["usable_gb"]
        assert stage["seconds"] > 0
    return found


def test_go_trains_on_an_l4():
    (train,) = estimated("go-19x19-gpu", "gke-gpu", ["train"])["stages"]
    (update,) = train["programs"]
    assert (train["accelerator"], train["chips"], train["collectives"]) == ("nvidia-l4", 1, 0)
    assert update["tflop"] == pytest.approx(3 * 2048 * TRUNK_TFLOP, rel=0.02)
    assert update["seconds"] > max(update["tflop"] / 121, update["traffic_gb"] / 300)
    assert train["seconds"] == pytest.approx(8000 * update["seconds"])


def test_self_play_is_lean_with_equal_bits_and_a_slices_chips_meet_only_to_train():
    """The plan is an H100's. Each chip searches 512 boards, as that of `go-19x19-gpu` does."""
    found = estimated("go-19x19-tpu", "gke-tpu", ["collect", "train"], "gpu_deterministic=true")
    assert any("No TPU compiler was used" in sentence for sentence in found["basis"])
    collect, train = found["stages"]
    (move,), (update,), evaluations = collect["programs"], train["programs"], 128 + 1
    assert (collect["steps"], move["chips"], collect["collectives"]) == (4, 4, 0)
    assert move["fused_convolutions"] == move["convolutions"] == 21 * evaluations
    assert move["tflop"] == pytest.approx(evaluations * 512 * TRUNK_TFLOP, rel=0.02)
    # At the least, each convolution reads its input and writes its output.
    assert 20 * 2 * 512 * 361 * 128 * 2 / 1e9 < move["traffic_gb"] / evaluations <= 3.5
    # For equal bits, XLA may turn a scatter into a loop with kernels for each element.
    assert move["kernels"] / evaluations < 250
    assert (update["chips"], train["collectives"]) == (16, 1)
    assert update["tflop"] == pytest.approx(3 * 128 * TRUNK_TFLOP, rel=0.02)


@pytest.mark.parametrize("recipe", ["goal-bridge", "memory-tmaze-long", "meta-snake-published"])
def test_the_other_recipes_train_on_an_l4(recipe):
    """No profile has a smaller GPU, and no other stage needs as much."""
    estimated(recipe, "gke-gpu", ["train"])


def test_a_plug_in_that_does_not_fit_gets_advice_and_no_error(tmp_path):
    cut_out(ROOT / "docs/extending.md", tmp_path)
    arguments = tmp_path / "imitate.yaml", "lamps=40000", "--accelerator", "NVIDIA-L4", "--chips", 2
    found = sparring_json("estimate", *arguments, env=with_compiler(tmp_path))
    train, evaluate = found["stages"]
    assert (found["fits"], train["fits"], evaluate["fits"]) == (False, False, True)
    assert train["memory_gb"] >= 3 * 4 * 40000**2 / 1e9  # The parameters and Adam's two moments.
    assert train["collectives"] > 0
    assert "train.shard_parameters=true" in train["advice"]
    assert "nvidia-h100" in train["advice"]
    assert "nvidia-l4" not in train["advice"]


def test_the_extra_leaves_jax_quiet_on_a_cpu():
    program = (
        "import jax, sparring; from sparring.learner import devices; "
        "devices.configure(sparring.load_recipe('meta-chain')); print(jax.default_backend())"
    )
    env = os.environ | with_compiler()
    env.pop("JAX_SKIP_CUDA_CONSTRAINTS_CHECK", None)
    # With `cuda` among the platforms the plug-in checks itself, as it does with none named.
    env["JAX_PLATFORMS"] = "cpu,cuda"
    done = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("cpu\n", "")


IN_PARTS = """
import jax, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from sparring.learner.gradients import gradients
from sparring.tools.estimate.absent import absent_chips
from sparring.tools.estimate.cards import find_card

mesh = Mesh(np.array(absent_chips(find_card("nvidia-h100", ""), 1, 2)), ("data",))
whole, split = (NamedSharding(mesh, PartitionSpec(*axes)) for axes in ([], ["data"]))
weights = jax.ShapeDtypeStruct((48, 24), "float32", sharding=whole)
rows = jax.ShapeDtypeStruct((64, 48), "float32", sharding=split)
loss = lambda weights, rows: (((rows @ weights) ** 2).mean(), {})
update = jax.jit(lambda *given: gradients(loss, *given, 4)[0], out_shardings=whole)
print(update.lower(weights, rows).compile().as_text())
"""


def test_gradients_in_parts_are_summed_over_the_chips_once():
    env = os.environ | with_compiler() | {"JAX_PLATFORMS": "cpu"}
    text = subprocess.check_output([sys.executable, "-c", IN_PARTS], env=env, text=True)
    loops, once = text.split("\nENTRY")
    assert "while(" in once
    assert (loops.count(" all-reduce-start("), once.count(" all-reduce-start(")) == (0, 1)
