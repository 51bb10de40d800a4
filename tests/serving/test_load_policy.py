import subprocess
import sys

import jax
import numpy as np
import pytest

from sparring import load_policy
from sparring.common.errors import InputError
from tests.support.plugin_method import Seen

pytestmark = pytest.mark.usefixtures("toy")

ONE = {"pixels": [[1, 2], [3, 4]], "body": {"speed": [0, 0, 0]}}
TWO = {"pixels": np.array([ONE["pixels"], np.ones((2, 2))]), "body/speed": np.zeros((2, 3))}


def test_one_observation_gives_one_action_and_is_remembered_until_reset(store):
    agent = load_policy("toy", store.uri)
    assert agent(ONE)["total"].tolist() == [110, 120, 130]
    assert agent(Seen(**ONE))["total"].tolist() == [120, 140, 160]
    agent.reset()
    assert agent(ONE)["total"].tolist() == [110, 120, 130]


def test_rows_of_a_batch_restart_one_by_one(store):
    agent = load_policy("toy", store.uri)
    agent(TWO)
    agent.reset(done=[False, True])
    assert agent(TWO)["total"][:, 0].tolist() == [120, 104]
    with pytest.raises(InputError, match=r"remembers 2 episodes.*reset\(\)"):
        agent(ONE)
    with pytest.raises(InputError, match=r"the batch is \(2,\)"):
        agent.reset([True])


def test_references_and_the_default_store(store, monkeypatch):
    monkeypatch.setenv("SPARRING_STORE", store.uri)
    latest = load_policy("toy@latest")
    assert (load_policy("toy").reference, latest.reference) == ("toy@0", "toy@1")
    assert latest(ONE)["total"].tolist() == [120, 140, 160]
    with pytest.raises(InputError, match="no line 'tyo'"):
        load_policy("tyo")


def test_each_call_has_a_new_key_and_a_seed_repeats_them(store):
    agents = [load_policy("toy", store.uri, seed=seed) for seed in (1, 1, 2)]
    first, again, other = ([int(agent(ONE)["dice"]) for _ in range(3)] for agent in agents)
    assert first == again
    assert len({*first, *other}) == 6


def test_step_is_pure(store):
    agent = load_policy("toy", store.uri)
    seen = Seen(np.ones((1, 2, 2), np.uint8), {"speed": np.zeros((1, 3), np.float32)})
    _, actions = jax.lax.scan(
        lambda carry, key: agent.step(carry, seen, key)[::-1],
        agent.initial_carry(1),
        jax.random.split(jax.random.key(0), 3),
    )
    assert actions["total"][:, 0, 0].tolist() == [104, 108, 112]


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        (ONE | {"pixels": [1, 2]}, r"pixels in the shape \(2, 2\).*got \(2,\)"),
        (ONE | {"pixels": np.full((2, 2), 0.5)}, "pixels as uint8, which cannot hold"),
        (ONE | {"pixels": np.full((2, 2), 256)}, "pixels as uint8, which cannot hold"),
        (ONE | {"pixels": TWO["pixels"]}, "one batch size.*none and 2"),
        ({"pixels": ONE["pixels"]}, "no part 'body/speed'"),
        (np.zeros(3), "no part 'pixels'"),
    ],
)
def test_observations_that_do_not_fit(store, observation, message):
    with pytest.raises(InputError, match=message):
        load_policy("toy", store.uri)(observation)


def test_three_lines_import_no_kfp(store):
    program = (
        f"import sparring\nagent = sparring.load_policy('toy', {store.uri!r})\n"
        f"print(agent({ONE})['total'])\nimport sys\nassert 'kfp' not in sys.modules"
    )
    assert subprocess.check_output([sys.executable, "-c", program]) == b"[110. 120. 130.]\n"
