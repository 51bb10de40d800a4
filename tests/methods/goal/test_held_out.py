"""The samples behind the paired test on held-out data."""

import jax
import pytest

from sparring.arena.evidence import Contestant
from sparring.methods.base import build_method
from tests.support.goal import ingested, recipe
from tests.support.rlds import numbered, write_dataset


def test_each_held_out_episode_is_one_sample(tmp_path):
    splits = {"train": [numbered(n, 3) for n in range(2)]}
    splits["val"] = [numbered(n, 3) for n in range(2, 14)]
    source = write_dataset(tmp_path, "marks", splits)
    settings = recipe([source], data={"validation": "val"}, evaluate={"validation_batches": 3})
    method, experience = build_method(settings), ingested(settings, tmp_path / "store")
    agent = Contestant("test@0", method.initial_state(jax.random.key(0)).params)
    referee = method.referee(experience)

    errors = referee.samples(agent)["validation_error"]
    assert len(errors) == 12  # Three batches of 8 are one pass over their 24 transitions.
    assert errors.mean() == pytest.approx(referee.measure(agent)["validation_error"])
    assert referee.notes() == []
