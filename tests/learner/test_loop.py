"""The shared loop, against a regression that NumPy can follow."""

import errno
import itertools

import numpy as np
import pytest

from sparring.common.errors import InputError, StoreError, TerminatedError
from sparring.learner import weights
from sparring.learner.metrics import DivergedError
from sparring.recipe.batch_checks import require_divisible
from sparring.recipe.sections.training import Train
from sparring.store.store import Store
from tests.support.regression import WIDTH, Regression, examples, loop_in

TRAIN = Train(steps=12, batch_size=32, learning_rate=0.05, log_every=5)


def changed(**settings):
    return TRAIN.model_copy(update=settings)


def snapshot_steps(folder):
    return [int(name[-10:]) for name in Store.open(str(folder)).ids_under("line/000001/snapshot-")]


@pytest.mark.parametrize("accumulate", [1, 4])
def test_updates_are_gradient_descent(tmp_path, accumulate):
    train = changed(optimizer="sgd", weight_decay=0.0, accumulate=accumulate, warmup_steps=3)
    trained = loop_in(tmp_path, Regression(train)).run()
    w = np.zeros(WIDTH)
    for step in range(train.steps):
        inputs, targets = examples(step, 32)
        w -= 0.05 * min(1, (step + 1) / 4) * inputs.T @ (inputs @ w - targets) / 32
    np.testing.assert_allclose(trained.state.params["w"], w, rtol=1e-4, atol=1e-5)


def test_rows_count_the_lines_updates_and_carry_timers(tmp_path):
    rows = loop_in(tmp_path, Regression(TRAIN), count=100).run().rows
    assert [(row["update"], row["count"]) for row in rows] == [(105, 102), (110, 107), (112, 110.5)]
    assert all(row["time/update"] > 0 and row["time/steps_per_second"] > 0 for row in rows)
    assert {"time/data", "time/validation", "time/saving"} <= rows[-1].keys()
    assert loop_in(tmp_path, Regression(TRAIN)).run().rows[0]["update"] == 0


def test_a_stopped_stage_goes_on_to_the_same_bits(tmp_path):
    unbroken = loop_in(tmp_path / "unbroken", Regression(TRAIN, noise=1)).run()
    for more, done in ((3, 3), (4, 7)):
        with pytest.raises(TerminatedError, match=f"after {done} of 12"):
            loop_in(tmp_path, Regression(TRAIN, noise=1), stop_after=more).run()
        assert snapshot_steps(tmp_path) == [done]
    resumed = loop_in(tmp_path, Regression(TRAIN, noise=1)).run()
    assert resumed.resumed_at == 7
    np.testing.assert_equal(weights.flatten(resumed.state), weights.flatten(unbroken.state))
    assert resumed.rows[0]["loss"] == unbroken.rows[0]["loss"]


def test_a_nan_stops_training_and_the_last_good_snapshot_stays(tmp_path):
    trainer = Regression(changed(checkpoint_seconds=3), poison_at=8)
    loop = loop_in(tmp_path, trainer, clock=itertools.count().__next__)
    with pytest.raises(DivergedError, match="loss became nan in update 8"):
        loop.run()
    assert snapshot_steps(tmp_path) == [6]


def test_a_full_disk_stops_training_and_the_last_good_snapshot_stays(tmp_path, monkeypatch):
    with pytest.raises(TerminatedError):
        loop_in(tmp_path, Regression(TRAIN), stop_after=2).run()

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", full)
        with pytest.raises(StoreError, match="space"):
            loop_in(tmp_path, Regression(changed(checkpoint_seconds=1e-9))).run()
    assert loop_in(tmp_path, Regression(TRAIN)).run().resumed_at == 2


def test_a_profile_on_request(tmp_path):
    profile = loop_in(tmp_path, Regression(changed(profile=True))).run().profile
    assert any(name.endswith(".xplane.pb") and b"_update" in data for name, data in profile.items())


def test_a_batch_that_does_not_divide_names_the_nearest_that_do():
    with pytest.raises(InputError, match=r"batch_size=100 .* 8 devices.* 96 or 104"):
        require_divisible(changed(batch_size=100), 8)


@pytest.mark.parametrize(
    ("arrays", "problem"),
    [({}, "no w"), ({"w": np.zeros(3)}, r"w is \(3,\)"), ({"w": np.zeros(2), "v": 0}, "no v")],
)
def test_arrays_that_do_not_fit_are_refused(arrays, problem):
    with pytest.raises(InputError, match=problem):
        weights.unflatten(arrays, {"w": np.zeros(2)}, "it")


class Gathering(Regression):
    """It makes its own data, and so may make several updates in a call."""

    def __init__(self, updates_per_call):
        super().__init__(Train(steps=13, batch_size=4, learning_rate=0.1, log_every=5), noise=1)
        self.updates_per_call = updates_per_call

    def batch(self, step, rows, state):
        return None

    def update(self, state, carry, batch, step):
        return super().update(state, carry, examples(0, 4), step)


def test_several_updates_in_a_call_give_the_same_rows_and_resume_to_the_same_bits(tmp_path):
    def untimed(trained):
        return [[row["update"], row["count"], row["loss"]] for row in trained.rows]

    singly, whole = (loop_in(tmp_path / f"{n}", Gathering(n), count=7).run() for n in (1, 4))
    np.testing.assert_allclose(untimed(whole), untimed(singly), rtol=1e-5)
    with pytest.raises(TerminatedError, match="after 4 of 13"):
        loop_in(tmp_path / "cut", Gathering(4), stop_after=2, count=7).run()
    resumed = loop_in(tmp_path / "cut", Gathering(4), count=7).run()
    assert resumed.state.params["w"].tolist() == whole.state.params["w"].tolist()
