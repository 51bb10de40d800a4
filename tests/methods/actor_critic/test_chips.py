"""PPO on several chips. Four virtual CPU devices stand in for them, in a process of their own."""

import json
import os
import re
import subprocess
import sys
from contextlib import closing
from unittest import mock

import jax
import numpy as np
import pytest

from sparring.acting.actor import Actor
from sparring.acting.rollouts import step_keys
from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.learner import devices
from sparring.learner.sharded import ShardedTrainer
from sparring.learner.state import State
from sparring.learner.trainer import Step
from sparring.learner.weights import params_sha256
from sparring.methods.base import build_method
from sparring.recipe.batch_checks import require_fits
from sparring.recipe.loading import load_recipe
from sparring.recipe.sections.training import Train
from tests.support import ROOT
from tests.support.agents import Counter, build, gymnasium, random_params, recipe
from tests.support.regression import Regression, loop_in

OVERLAPPED = {
    "model": {"kind": "none"},
    "algorithm": {"rollout": 8, "epochs": 1, "minibatches": 1},
    "train": {"batch_size": 4, "steps": 4, "learning_rate": 0.1, "log_every": 1, "overlap": True},
}


def as_if_on_eight_gpus():
    return mock.patch.multiple(jax, default_backend=lambda: "gpu", device_count=lambda: 8)


def start(method):
    params = random_params(lambda key: method.initial_state(key).params, scale=0.2)
    shapes = jax.eval_shape(method.learner.optimiser().init, params)
    return State(params, jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes))


@pytest.mark.parametrize(
    ("width", "copies", "minibatches", "chips"),
    [
        (64, 16, 4, 1),
        (64, 4096, 4, 4),
        # 512 steps × 3 passes × 2 heads × 2 × 2048 × 3072 are 39 billion operations.
        (2048, 16, 4, 1),
        (2048, 16, 1, 7),
        (4096, 16, 1, 8),
    ],
)
def test_an_agent_takes_as_many_chips_as_it_keeps_busy(width, copies, minibatches, chips):
    model = {"kind": "none", "width": width, "readout_width": width * 3 // 2}
    sizes = {"train": {"batch_size": copies}, "algorithm": {"minibatches": minibatches}}
    method = build_method(recipe({"name": "cartpole"}, model=model, **sizes))
    with as_if_on_eight_gpus():
        assert method.learner.useful_devices() == chips
        assert method.contest_policy(greedy=True).one_device == (chips == 1)


def test_a_number_of_devices_that_cannot_be_met_is_refused():
    with pytest.raises(InputError, match="devices=4, but training has only 2"):
        require_fits(Train(devices=4), 2)
    with pytest.raises(InputError, match="does not divide over 3 devices"):
        require_fits(Train(devices=3, fit_devices=True), 4)
    with pytest.raises(InputError, match="several hosts always use all"):
        load_recipe("memory-cartpole", ["train.devices=2", "train.hosts=2"])
    with pytest.raises(InputError, match="compiled into the update"):
        load_recipe("memory-tmaze", ["train.overlap=true"])


def test_one_half_steps_while_the_other_half_is_acted_for(monkeypatch):
    method, order = build_method(recipe(gymnasium("Counter"), **OVERLAPPED)), []
    step = Counter.step
    monkeypatch.setattr(Counter, "step", lambda *given: order.append("s") or step(*given))
    with closing(method.trainer(None, Seed(0))) as trainer:
        for name, actor in zip("AB", trainer._on_host, strict=True):
            actor._act = lambda *given, name=name, act=actor._act: order.append(name) or act(*given)
        rollout = trainer.batch(0, range(4), start(method)).rollout
    assert "".join(order) == "AB" + "ssAssB" * 7 + "ssss"
    assert rollout.observation[..., 0].tolist() == [[0, 1, 2, 0, 1, 2, 0, 1]] * 4
    assert rollout.action[:2].tolist() != rollout.action[2:].tolist()


def test_an_older_policys_steps_give_the_gradient_of_todays_policy():
    """One choice of two, of which the second pays 1. An older policy took it 1 time in 4."""
    settings = OVERLAPPED | {"algorithm": {"kind": "a2c", "rollout": 1, "entropy_weight": 0}}
    settings["train"] = settings["train"] | {"optimizer": "sgd", "clip_norm": None, "accumulate": 2}
    method = build_method(recipe(gymnasium("Counter"), **settings))
    state = jax.tree.map(np.zeros_like, start(method))
    with closing(method.trainer(None, Seed(0))) as trainer:
        batch, action = trainer.batch(0, range(4), state), np.array([[0], [1], [0], [0]])
        rows = batch.rollout._replace(
            action=action,
            reward=action * 1.0,
            terminated=np.ones((4, 1), bool),
            extras=batch.rollout.extras._replace(log_prob=np.log(np.where(action, 0.25, 0.75))),
        )
        step = Step(jax.random.key(0), 0, trainer.numbers())
        after, _ = jax.jit(method.learner.update)(state, batch._replace(rollout=rows), step)
    # Today both have 1/2, and the expected reward's slope in the second logit is p (1 − p).
    (bias,) = (leaf for leaf in jax.tree.leaves(after.params["actor"]) if leaf.ndim == 1)
    np.testing.assert_allclose(bias, [-0.1 * 0.25, 0.1 * 0.25], rtol=1e-5)


class Watching(Regression):
    """Its one parameter counts the updates."""

    on_host = True

    def __init__(self, overlaps=False, useful=None, **train):
        super().__init__(Train(steps=4, batch_size=4, **train))
        self.overlaps, self.useful_devices, self.seen = overlaps, useful, []

    def begin(self, state, key):
        return None

    def batch(self, step, rows, state):
        (device,) = state.params["w"].devices()
        self.seen.append([np.asarray(state.params["w"]).sum().item() / 16, device.id])

    def update(self, state, carry, batch, step):
        return state._replace(params={"w": state.params["w"] + 1}), carry, {"loss": 0.0}


def watched(folder, **settings):
    trainer = Watching(**settings)
    with mock.patch.object(
        ShardedTrainer, "to_host", side_effect=ShardedTrainer.to_host, autospec=True
    ) as to_host:
        used = loop_in(folder, trainer).run().devices
    return {"devices": used, "seen": trainer.seen, "copies": to_host.call_count}


def overlapped(folder, delay):
    """With `delay`, every update is finished before the next rollout begins."""
    method = build_method(recipe(gymnasium("Echo"), **OVERLAPPED))
    with closing(method.trainer(None, Seed(0))) as trainer:
        trainer.train, trainer.initial = method.recipe.train, lambda: start(method)
        loop = loop_in(folder, trainer)
        if delay:
            update = loop._sharded.update
            loop._sharded.update = lambda *given: jax.block_until_ready(update(*given))
        trained = loop.run()
    kl = max(row["kl"] for row in trained.rows if "kl" in row)
    return {"devices": trained.devices, "bits": params_sha256(trained.state.params), "kl": kl}


def in_a_rollout():
    """What the compiler makes of a rollout on four chips."""
    env, mesh = build({"name": "cartpole"}), devices.local_mesh()
    actor = Actor(
        env,
        Seed(0),
        lambda w, memory, seen, first, key: ((seen @ w > 0) * 1, memory, None),
        lambda w, memory, seen: seen @ w,
    )

    def rollout(actors, key):
        keys = jax.tree.map(lambda leaf: leaf[None], step_keys(key, 3, 8))
        return actor.unroll(np.ones(4, "float32"), actors, keys)

    key = jax.random.key(0)
    actors = jax.eval_shape(lambda: actor.start(key, 8))
    sharded = jax.jit(rollout, in_shardings=(devices.by_rows(mesh, actors), None))
    text = sharded.lower(actors, key).compile().as_text()
    return sorted(set(re.findall(r" (all-[a-z]+|conditional)[-a-z]*\(", text)))


def on_four(folder):
    found = {
        "all": watched(folder),
        "shards": watched(folder, useful=1, shard_parameters=True),
        "small": watched(folder, useful=1),
        "chosen": watched(folder, useful=1, devices=2),
        "lagging": watched(folder, useful=3, overlaps=True),
        "no spare": watched(folder, overlaps=True),
        "ppo": [overlapped(folder, delay) for delay in (False, True)],
        "cpu": in_a_rollout(),
    }
    with mock.patch.object(jax, "default_backend", return_value="gpu"):
        return found | {"gpu": in_a_rollout()}


@pytest.fixture(scope="module")
def four(tmp_path_factory):
    command = [sys.executable, "-m", __spec__.name, tmp_path_factory.mktemp("chips")]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4"}
    return json.loads(subprocess.check_output(command, env=environment, cwd=ROOT))


@pytest.mark.slow
def test_a_small_agent_trains_on_one_device_unless_the_recipe_asks_for_more(four):
    assert [four[case]["devices"] for case in ("all", "small", "chosen", "shards")] == [4, 1, 2, 4]


@pytest.mark.slow
@pytest.mark.parametrize("case", ["all", "shards", "no spare"])
def test_acting_gets_the_newest_parameters_without_a_copy_on_the_host(four, case):
    assert four[case]["seen"] == [[0, 0], [1, 0], [2, 0], [3, 0]]
    assert four[case]["copies"] == 1  # It is the stage's result.


@pytest.mark.slow
def test_a_spare_device_acts_exactly_one_update_behind(four):
    assert four["lagging"] == {"devices": 2, "seen": [[0, 2], [0, 2], [1, 2], [2, 2]], "copies": 1}


@pytest.mark.slow
def test_overlapped_ppo_has_the_same_bits_whichever_side_is_faster(four):
    free, delayed = four["ppo"]
    assert free == delayed
    assert free["devices"] == 2
    assert free["kl"] < 1e-6  # Its only gradient step starts from a ratio of 1, despite the lag.


@pytest.mark.slow
def test_chips_neither_branch_nor_confer_during_a_rollout(four):
    assert (four["cpu"], four["gpu"]) == (["all-reduce", "conditional"], [])


if __name__ == "__main__":
    print(json.dumps(on_four(sys.argv[1])))
