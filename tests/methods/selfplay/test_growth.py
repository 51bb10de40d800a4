"""A line that moves to a larger network."""

import jax
import numpy as np
import pytest

from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.learner import weights
from sparring.loop.agents import load_reference
from sparring.methods.selfplay.method import SelfPlay
from sparring.methods.selfplay.network import GameModel
from tests.support.go import as_boards, random_games
from tests.support.loop import run_generations, start, tiny_go

LARGER = "model.channels=12", "model.blocks=2", "model.liberties=true"


def test_a_grown_network_computes_what_its_parent_did():
    small, large = tiny_go("model.blocks=2"), tiny_go(*LARGER, "model.blocks=5", "train.average=9")
    key, random = jax.random.key(0), np.random.default_rng(0)
    like, wanted = (jax.eval_shape(SelfPlay(each).initial_state, key) for each in (small, large))
    before = jax.tree.map(lambda x: (0.3 * random.normal(size=x.shape)).astype(x.dtype), like)
    arrays = SelfPlay(large).inherit(weights.flatten(before), Seed(0))
    after = weights.unflatten(arrays, wanted, "the parent")
    plies = random_games(5, 48, seed=5)[0]
    boards = as_boards(position for position, _ in plies)
    old, new = (
        jax.jit(GameModel(recipe, np.float32, portable=True).apply)(state.params, boards)
        for recipe, state in ((small, before), (large, after))
    )
    for theirs, ours in zip(old, new, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-3)
    assert after.params["trunk"]["block1_a"]["kernel"][..., 8:].all()


@pytest.mark.slow
def test_the_larger_network_learns_from_the_smaller_ones_games_and_must_pass_the_gate(tmp_path):
    run_generations(tiny_go(), tmp_path)
    impassable = "evaluate.floors=[{score: random, at_most: 0}]"
    line = run_generations(tiny_go(*LARGER, "train.window=2", impassable), tmp_path)
    trained = line.manifest(2, "train")
    assert {line.shard_id(1, 0), line.shard_id(2, 0)} <= set(trained.inputs)
    assert line.manifest(2, "evaluate").summary["verdict"]["games"] > 0
    champion, head = (load_reference(line.store, line.name + at) for at in ("", "@2"))
    assert champion.params["trunk"]["stem"]["kernel"].shape == (3, 3, 9, 8)
    assert head.params["trunk"]["stem"]["kernel"].shape == (3, 3, 13, 12)
    assert head.params["trunk"]["block1_b"]["kernel"].any()
    with pytest.raises(InputError, match=r"model\.channels is 8, and 12 in .*can only grow"):
        start(tiny_go(), tmp_path)
