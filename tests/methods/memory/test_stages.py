"""The method in the loop: a host environment from generation 0 to a served policy."""

import json

import jax
import numpy as np
import pytest

import sparring
from sparring.envs.host.batches import CrashError
from sparring.methods.base import build_method
from sparring.networks.settings import KINDS
from sparring.store.generations import read_rows
from tests.support import sparring as command
from tests.support.agents import gymnasium, recipe
from tests.support.loop import run_generations

SMALL = {
    "model": {"kind": "gru"},
    "algorithm": {"kind": "a2c", "rollout": 6},
    "train": {"steps": 3, "batch_size": 2},
    "evaluate": {"pairs": 4, "gate": {"pairs": 4, "batch": 4}},
}


@pytest.fixture(scope="module")
def line(tmp_path_factory):
    recording = recipe(gymnasium("Counter"), **SMALL, collect={"episodes": 4, "shards": 2})
    return run_generations(recording, tmp_path_factory.mktemp("store"))


def test_a_generation_records_trains_and_is_scored(line):
    row = read_rows(line, line.registry())[-1]
    assert (row.episodes, row.collected_steps, row.updates) == (4, 16, 3)
    assert (row.scores["return"], row.scores["length"]) == (3, 3)
    assert {"loss", "policy_loss", "value_loss"} <= set(row.losses)
    logged = line.store.read(line.manifest(1, "train"), "metrics.jsonl").splitlines()
    last = json.loads(logged[-1])
    assert (last["return"], last["length"]) == (3, 3)
    assert {"success", "entropy", "time/steps_per_second"} <= set(last)


def test_the_same_seed_trains_the_same_parameters_on_the_host(line, tmp_path):
    again = run_generations(recipe(gymnasium("Counter"), **SMALL), tmp_path)
    first, second = (each.manifest(1, "train").summary["params_sha256"] for each in (line, again))
    assert first == second != line.manifest(0, "train").summary["params_sha256"]


def test_a_checkpoint_plays_in_the_terminal_and_from_python(line):
    played = command("play", "test@1", "--store", line.store.uri, "--json")
    assert json.loads(played.stdout)["return"] == 3
    assert "observation: [2.]\nstep 3: action" in played.stderr
    assert sparring.load_policy("test@1", line.store.uri)(np.float32([0])) in (0, 1)


def test_a_crashed_environment_fails_the_step_and_stores_no_checkpoint(tmp_path):
    with pytest.raises(CrashError, match="the simulator broke"):
        run_generations(recipe(gymnasium("Counter", ending="raise"), **SMALL), tmp_path)
    assert not list(tmp_path.glob("**/000001/train*.json"))


@pytest.mark.parametrize("kind", KINDS)
def test_every_policy_exports_for_any_batch_size(kind):
    env = {"name": "minigrid-pixel"} if kind == "none" else gymnasium("Echo")
    encoder = "atari" if kind == "none" else "impala" if kind == "gru" else "vector"
    method = build_method(recipe(env, model={"kind": kind, "encoder": encoder}))
    policy, key = method.policy(), jax.random.key(0)
    (batch,) = jax.export.symbolic_shape("batch")
    carry, observation = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct((batch, *leaf.shape), leaf.dtype),
        (
            jax.eval_shape(lambda: jax.tree.map(lambda x: x[0], policy.initial_carry(1))),
            policy.observation,
        ),
    )
    params = jax.eval_shape(method.initial_state, key).params
    exported = jax.export.export(jax.jit(policy.act))(params, carry, observation, key)
    assert [aval.shape for aval in exported.out_avals[1:]] == [
        leaf.shape for leaf in jax.tree.leaves(carry)
    ]
