"""Gradients of a loss, in parts if memory is short, and the step that applies them."""

from collections.abc import Callable

import jax
import optax

from sparring.learner.state import State, Tree
from sparring.learner.trainer import Metrics

Loss = Callable[[Tree, Tree], tuple[jax.Array, Metrics]]
"""`(params, batch) -> (loss, metrics)`, where the loss is a mean over the batch's rows."""


def gradients(loss: Loss, params: Tree, batch: Tree, accumulate: int = 1) -> tuple[Tree, Metrics]:
    """The gradient of a loss, and its metrics with `loss` among them.

    `loss(params, rows)` returns a mean over the rows and a dictionary of metrics. Every array of
    `batch` has its rows on the first axis. They are taken in `accumulate` parts, to save memory.
    """
    if accumulate == 1:
        (value, metrics), grads = jax.value_and_grad(loss, has_aux=True)(params, batch)
        return grads, {"loss": value, **metrics}

    # Each part takes every n-th row, so that it is spread over all devices as the batch is.
    parts = jax.tree.map(lambda x: x.reshape(-1, accumulate, *x.shape[1:]).swapaxes(0, 1), batch)

    def add(total: Tree, part: Tree) -> tuple[Tree, Metrics]:
        grads, metrics = gradients(loss, params, part)
        return optax.tree.add(total, grads), metrics

    # The loop only adds, so XLA's GPU compiler can sum over the devices once, after it.
    total, metrics = jax.lax.scan(add, optax.tree.zeros_like(params), parts)
    grads = jax.tree.map(lambda leaf: leaf / accumulate, total)
    return grads, {name: values.mean() for name, values in metrics.items()}


def apply_gradients(optimiser: optax.GradientTransformation, state: State, grads: Tree) -> State:
    """The state after one step of the optimiser."""
    updates, opt_state = optimiser.update(grads, state.opt_state, state.params)
    return state._replace(params=optax.apply_updates(state.params, updates), opt_state=opt_state)
