"""The losses, and one generation's updates."""

from collections import OrderedDict
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, PartitionSpec

from sparring.acting.search import ILLEGAL
from sparring.common.seeds import Seed
from sparring.games.rules import Rules
from sparring.learner import devices
from sparring.learner.gradients import apply_gradients, gradients
from sparring.learner.optimiser import build_optimiser
from sparring.learner.state import State, Tree
from sparring.learner.trainer import Metrics, Step, Trainer
from sparring.methods.base import Experience
from sparring.methods.selfplay.network import GameModel
from sparring.methods.selfplay.positions import Positions
from sparring.methods.selfplay.replay import Replay
from sparring.methods.selfplay.settings import SelfPlayRecipe

_ENTROPY_BONUS = 0.01
_DECISIVE = "decisive"  # The share of rows with a winner, of which `value_accuracy` is a share.


def value_targets(batch: Positions, game: Rules) -> jax.Array:  # [B], NaN without a result
    """What the game turned out to be worth to the player who was to move."""
    outcome = game.value(jnp.asarray(batch.margin), jnp.asarray(batch.winner))
    return (batch.bootstrap_value + batch.outcome_weight * outcome) * batch.boards.to_play


def turn(batch: Positions, which: jax.Array, game: Rules) -> Positions:
    """Each position, with its targets, under one of the game's symmetries."""
    points, actions = game.symmetries()

    def moved(values: Tree, sources: np.ndarray) -> jax.Array:
        return jnp.take_along_axis(values, jnp.asarray(sources[:, : values.shape[1]])[which], 1)

    turned: Tree = {
        "boards": game.turn(batch.boards, which),
        "search": moved(batch.search, actions),
        "move": jnp.asarray(np.argsort(actions, axis=1))[which, batch.move],
        "ownership": moved(batch.ownership, points),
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
    model: GameModel, value_weight: float, ownership_weight: float, params: Tree, batch: Positions
) -> tuple[jax.Array, Metrics]:
    output = model.apply(params, batch.boards)
    target = value_targets(batch, model.game)
    known = ~jnp.isnan(target)
    target = jnp.where(known, target, 0.0)
    owners = (batch.ownership * batch.boards.to_play[:, None]).astype(jnp.float32)
    metrics = {"value_loss": (known * tanh_cross_entropy(output.value_logit, target)).mean()}
    total = value_weight * metrics["value_loss"]
    if owners.size:
        ownership_losses = tanh_cross_entropy(output.ownership_logits, owners).mean(axis=-1)
        metrics["ownership_loss"] = (batch.played_out * ownership_losses).mean()
        total += ownership_weight * metrics["ownership_loss"]
    metrics["value_accuracy"] = (output.value_logit * target > 0).mean()
    metrics[_DECISIVE] = (target != 0).mean()
    if output.logits is None:
        return total, metrics

    legal = model.game.legal(batch.boards)
    log_policy = jax.nn.log_softmax(jnp.where(legal, output.logits, ILLEGAL))
    if model.network.learner == "attention":
        advantage = known * (target - jnp.tanh(output.value_logit))
        metrics["policy_loss"] = reinforce_loss(log_policy, batch, advantage)
    else:
        metrics["policy_loss"] = -(batch.search * log_policy).sum(axis=-1).mean()
    metrics["policy_accuracy"] = (log_policy.argmax(axis=-1) == batch.search.argmax(axis=-1)).mean()
    return total + metrics["policy_loss"], metrics


@partial(jax.jit, static_argnums=(0, 1, 2, 3))  # So that a process traces it only once.
def _gradients(
    mesh: Mesh,
    model: GameModel,
    weights: tuple[float, float],
    accumulate: int,
    params: Tree,
    batch: Positions,
    key: jax.Array,
) -> tuple[Tree, Metrics]:
    views = len(model.game.symmetries()[0])
    which = jax.random.randint(key, batch.move.shape, 0, views)

    # Left to itself, XLA adds the devices' gradients before it widens them from bfloat16.
    def on_a_device(params: Tree, batch: Positions, which: jax.Array) -> tuple[Tree, Metrics]:
        batch = turn(batch, which, model.game)
        grads, metrics = gradients(partial(loss, model, *weights), params, batch, accumulate)
        # JAX would sort a dict.
        grads, metrics = jax.lax.pmean((grads, OrderedDict(metrics)), devices.DATA)
        metrics["value_accuracy"] /= metrics.pop(_DECISIVE)
        return grads, metrics

    rows, whole = PartitionSpec(devices.DATA), PartitionSpec()
    summed = jax.shard_map(
        on_a_device, mesh=mesh, in_specs=(whole, rows, rows), out_specs=whole, check_vma=False
    )
    return summed(params, batch, which)


class GameUpdate(Trainer):
    """The part of training that needs no games."""

    def __init__(self, recipe: SelfPlayRecipe) -> None:
        self._recipe = recipe
        self._model = GameModel(recipe, jnp.dtype(recipe.train.precision))
        self._optimiser = build_optimiser(recipe.train)

    def update(
        self, state: State, carry: Tree, batch: Positions, step: Step
    ) -> tuple[State, Tree, Metrics]:
        train = self._recipe.train
        mesh, weights = devices.training_mesh(train), (train.value_weight, train.ownership_weight)
        average = state.params
        if train.average:
            # `params` is the average, and `extra` how far the weights that learn are ahead of it.
            state = state._replace(params=optax.tree.add(average, state.extra))
        grads, metrics = _gradients(
            mesh, self._model, weights, train.accumulate, state.params, batch, step.key
        )
        state = apply_gradients(self._optimiser, state, grads)
        if train.average:
            ahead = optax.tree.scale(1 - 1 / train.average, optax.tree.sub(state.params, average))
            state = state._replace(params=optax.tree.sub(state.params, ahead), extra=ahead)
        return state, carry, metrics


class GameTrainer(GameUpdate):
    def __init__(self, recipe: SelfPlayRecipe, experience: Experience, seed: Seed) -> None:
        super().__init__(recipe)
        self._replay = Replay(recipe, experience, seed)
        self.replay_size = self._replay.size

    def batch(self, step: int, rows: range, state: State | None) -> Positions:
        return self._replay.batch(step, rows)

    def close(self) -> None:
        self._replay.close()
