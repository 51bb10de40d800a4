"""The losses, and one generation's updates."""

from collections import OrderedDict
from functools import partial

import jax
import jax.numpy as jnp
import optax

from sparring.acting.search import ILLEGAL
from sparring.games.go import rules, symmetry
from sparring.learner.gradients import apply_gradients, gradients
from sparring.learner.optimiser import build_optimiser
from sparring.learner.state import State, Tree
from sparring.learner.trainer import Metrics, Step, Trainer
from sparring.methods.base import Experience
from sparring.methods.selfplay.network import GoModel, result_value
from sparring.methods.selfplay.positions import Positions
from sparring.methods.selfplay.replay import Replay
from sparring.methods.selfplay.settings import SelfPlayRecipe
from sparring.seeds import Seed

_ENTROPY_BONUS = 0.01


def value_targets(batch: Positions, reward: str) -> jax.Array:  # [B], NaN without a result
    """What the game turned out to be worth to the player who was to move."""
    margin, winner = jnp.asarray(batch.margin), jnp.asarray(batch.winner)
    return result_value(margin, winner, batch.boards.points, reward) * batch.boards.to_play


def turn(batch: Positions, which: jax.Array) -> Positions:
    """Each position, with its targets, under one of the eight symmetries."""
    size = batch.boards.size
    turned: Tree = {
        "boards": symmetry.turn_boards(batch.boards, which),
        "search": symmetry.turn_values(jnp.asarray(batch.search), size, which),
        "move": symmetry.turn_actions(jnp.asarray(batch.move), size, which),
        "ownership": symmetry.turn_values(jnp.asarray(batch.ownership), size, which),
    }
    return batch._replace(**turned)


def tanh_cross_entropy(logit: jax.Array, target: jax.Array) -> jax.Array:
    """Least where tanh(logit) is the target, and unlike a squared error, not flat far from it."""
    return jnp.asarray(optax.sigmoid_binary_cross_entropy(2 * logit, (1 + target) / 2))


def reinforce_loss(log_policy: jax.Array, batch: Positions, advantage: jax.Array) -> jax.Array:
    """The policy gradient. Older checkpoints played these games, hence the truncated ratio."""
    now, then = (
        jnp.take_along_axis(values, batch.move[:, None], axis=1)[:, 0]
        for values in (log_policy, batch.search.astype(jnp.float32))
    )
    ratio = jnp.minimum(1.0, jnp.exp(now) / jnp.maximum(then, 1e-6))
    entropy = -(jnp.exp(log_policy) * log_policy).sum(axis=-1)
    return (-jax.lax.stop_gradient(ratio * advantage) * now - _ENTROPY_BONUS * entropy).mean()


def loss(
    model: GoModel, value_weight: float, ownership_weight: float, params: Tree, batch: Positions
) -> tuple[jax.Array, Metrics]:
    output = model.apply(params, batch.boards)
    target = value_targets(batch, model.env.reward)
    known = ~jnp.isnan(target)
    target = jnp.where(known, target, 0.0)
    owners = (batch.ownership * batch.boards.to_play[:, None]).astype(jnp.float32)
    ownership_losses = tanh_cross_entropy(output.ownership_logits, owners).mean(axis=-1)
    metrics = {
        "value_loss": (known * tanh_cross_entropy(output.value_logit, target)).mean(),
        "ownership_loss": (batch.played_out * ownership_losses).mean(),
        "value_accuracy": (output.value_logit * target > 0).sum() / (target != 0).sum(),
    }
    total = value_weight * metrics["value_loss"] + ownership_weight * metrics["ownership_loss"]
    if output.logits is None:
        return total, metrics

    log_policy = jax.nn.log_softmax(jnp.where(rules.legal(batch.boards), output.logits, ILLEGAL))
    if model.network.learner == "attention":
        advantage = known * (target - jnp.tanh(output.value_logit))
        metrics["policy_loss"] = reinforce_loss(log_policy, batch, advantage)
    else:
        metrics["policy_loss"] = -(batch.search * log_policy).sum(axis=-1).mean()
    metrics["policy_accuracy"] = (log_policy.argmax(axis=-1) == batch.search.argmax(axis=-1)).mean()
    return total + metrics["policy_loss"], metrics


@partial(jax.jit, static_argnums=(0, 1, 2))  # So that a process traces it for one generation only.
def _gradients(
    model: GoModel,
    weights: tuple[float, float],
    accumulate: int,
    params: Tree,
    batch: Positions,
    key: jax.Array,
) -> tuple[Tree, Metrics]:
    batch = turn(batch, jax.random.randint(key, batch.move.shape, 0, 8))
    grads, metrics = gradients(partial(loss, model, *weights), params, batch, accumulate)
    return grads, OrderedDict(metrics)  # `jax.jit` would sort a dict.


class GoTrainer(Trainer):
    def __init__(self, recipe: SelfPlayRecipe, experience: Experience, seed: Seed) -> None:
        self._recipe = recipe
        self._model = GoModel(recipe, jnp.dtype(recipe.train.precision))
        self._optimiser = build_optimiser(recipe.train)
        self._replay = Replay(recipe, experience, seed)
        self.replay_size = self._replay.size

    def batch(self, step: int, rows: range, state: State | None) -> Positions:
        return self._replay.batch(step, rows)

    def update(
        self, state: State, carry: Tree, batch: Positions, step: Step
    ) -> tuple[State, Tree, Metrics]:
        train = self._recipe.train
        weights = (train.value_weight, train.ownership_weight)
        grads, metrics = _gradients(
            self._model, weights, train.accumulate, state.params, batch, step.key
        )
        return apply_gradients(self._optimiser, state, grads), carry, metrics

    def close(self) -> None:
        self._replay.close()
