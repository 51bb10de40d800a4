"""A trainer whose updates can be worked out by hand: linear regression."""

import jax
import jax.numpy as jnp
import numpy as np

from sparring.common.seeds import Seed
from sparring.learner.gradients import apply_gradients, gradients
from sparring.learner.hooks import Hooks
from sparring.learner.loop import Loop
from sparring.learner.optimiser import build_optimiser
from sparring.learner.snapshots import Snapshots
from sparring.learner.state import State
from sparring.learner.trainer import Trainer
from sparring.loop.run import provenance
from sparring.store.store import Store
from tests.support.loop import tiny_go

WIDTH = 16


def examples(step, count):
    inputs = Seed(step).numpy().standard_normal((count, WIDTH), np.float32)
    return inputs, inputs @ np.arange(WIDTH, dtype=np.float32)


class Regression(Trainer):
    """With `noise`, the result also depends on the keys and on a carry of one walk per row."""

    def __init__(self, train, noise=0.0, poison_at=None):
        self.train, self.noise, self.poison_at = train, noise, poison_at
        self.optimiser = build_optimiser(train)

    def initial(self):
        params = {"w": jnp.zeros(WIDTH)}
        return State(params, self.optimiser.init(params))

    def begin(self, state, key):
        return {
            "keys": jax.random.split(key, self.train.batch_size),
            "walk": jnp.zeros(self.train.batch_size),
        }

    def batch(self, step, rows, state):
        inputs, targets = examples(step, self.train.batch_size)
        return inputs[rows], targets[rows] * (np.nan if step == self.poison_at else 1)

    def update(self, state, carry, batch, step):
        keys = jax.vmap(jax.random.fold_in, (0, None))(carry["keys"], 1)
        walk = carry["walk"] + jax.vmap(jax.random.normal)(keys) + jax.random.normal(step.key)

        def loss(params, part):
            return ((part[0] @ params["w"] - part[1]) ** 2).mean() / 2, {"count": step.count * 1.0}

        noisy = (batch[0], batch[1] + self.noise * walk)
        grads, metrics = gradients(loss, state.params, noisy, self.train.accumulate)
        return apply_gradients(self.optimiser, state, grads), {"keys": keys, "walk": walk}, metrics


def loop_in(folder, trainer, stop_after=None, count=0, **hooks):
    """A loop whose snapshots go to a store in `folder`."""
    origin = provenance(tiny_go(), "run")
    snapshots = Snapshots(
        Store.open(str(folder)),
        "line/000001/snapshot-",
        lambda out, summary: out.commit(origin, "snapshot", 1, [], summary),
    )
    asked = iter(range(1, 10**6))
    hooks = Hooks(
        snapshots, lambda: next(asked) == stop_after, lambda row: None, lambda *_: None, **hooks
    )
    return Loop(trainer, trainer.train, trainer.initial(), count, Seed(0), hooks)
