"""Behaviour cloning: one generation's updates."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from sparring.common.seeds import Seed
from sparring.experience.columns import ColumnChunk
from sparring.experience.mixture import Examples
from sparring.learner.gradients import apply_gradients, gradients
from sparring.learner.optimiser import build_optimiser
from sparring.learner.state import State, Tree
from sparring.learner.trainer import Metrics, Step, Trainer
from sparring.methods.base import Experience
from sparring.methods.goal.augment import augment
from sparring.methods.goal.batches import GoalMixture, training_sources
from sparring.methods.goal.data_settings import Augment
from sparring.methods.goal.held_out import HeldOut
from sparring.methods.goal.network import ENCODERS, GoalAgent
from sparring.methods.goal.signature import is_picture
from sparring.recipe.sections.rules import GradientRule


def augmented(settings: Augment | None, batch: Tree, key: jax.Array) -> Tree:
    """Each row's pictures change by a draw of its own, which its frames share."""
    if settings is None:
        return batch
    batch = dict(batch)
    keys = jax.random.split(key, (2, len(batch["action"])))

    def change(image: jax.Array, key: jax.Array) -> jax.Array:
        return augment(settings, image, key)

    if "image" in batch:
        batch["image"] = _by_row(jax.vmap(change, (0, None)), batch["image"], keys[0])
    if "goal" in batch and is_picture(batch["goal"].shape[1:]):
        batch["goal"] = _by_row(change, batch["goal"], keys[0 if settings.shared else 1])
    return batch


def _by_row(function: Callable[..., jax.Array], *arrays: jax.Array) -> jax.Array:
    if jax.default_backend() == "cpu" and jax.device_count() == 1:
        # One picture stays in the cache from the crop to the hue; a batch of them does not.
        return jax.lax.map(lambda row: function(*row), arrays)
    return jax.vmap(function)(*arrays)


class GoalUpdate(Trainer):
    """The part of training that needs no data."""

    untrained = ("statistics",)

    def __init__(self, agent: GoalAgent) -> None:
        self._agent, self._recipe = agent, agent.recipe
        train, frozen = self._recipe.train, ENCODERS if self._recipe.model.freeze_encoder else ()
        rules = [*(GradientRule(name="stop", path=n) for n in frozen), *train.transforms.gradients]
        transforms = train.transforms.model_copy(update={"gradients": rules})
        self._optimiser = build_optimiser(train.model_copy(update={"transforms": transforms}))
        self._entries = sorted(key for key, weight in self._recipe.data.mixture.items() if weight)

    def example_batch(self) -> Tree:
        """The shapes of a batch of one row."""
        recipe, signature = self._recipe, self._agent.signature
        past = dict.fromkeys(signature.seen, (recipe.model.history,))
        shapes = {
            name: ((1, *past.get(name, ()), *spec.shape), spec.dtype)
            for name, spec in self._agent.observation().items()
        }
        shapes["action"] = (1, recipe.actions.chunk, *signature.shapes["action"]), jnp.float32
        shapes["source"] = (1,), jnp.int32
        return {name: jax.ShapeDtypeStruct(*each) for name, each in shapes.items()}

    def update(
        self, state: State, carry: Tree, batch: Tree, step: Step
    ) -> tuple[State, Tree, Metrics]:
        def loss(network: Tree, part: Tree) -> tuple[jax.Array, Metrics]:
            key = jax.random.fold_in(step.key, part["row"].min())  # one for each accumulated part
            images, gripper, dropout = jax.random.split(key, 3)
            part = augmented(self._recipe.augment, part, images)
            errors = self._agent.errors(state.params | {"network": network}, part, gripper, dropout)
            return errors["loss"].mean(), {"error": errors["error"].mean()}

        before, rows = state.params["network"], jnp.arange(len(batch["source"]))
        grads, metrics = gradients(
            loss, before, batch | {"row": rows}, self._recipe.train.accumulate
        )
        learnt = apply_gradients(self._optimiser, state._replace(params=before), grads)
        for place, name in enumerate(self._entries):
            metrics[f"share/{name}"] = (batch["source"] == place).mean()
        return learnt._replace(params=state.params | {"network": learnt.params}), carry, metrics


class GoalTrainer(GoalUpdate):
    def __init__(self, agent: GoalAgent, experience: Experience, seed: Seed) -> None:
        super().__init__(agent)
        self._held_out = HeldOut(agent, experience)
        store, data = experience.store, self._recipe.data
        chunks = experience.ingested(ColumnChunk) + experience.collected(ColumnChunk)
        sources = {k: (data.mixture[k], own) for k, own in training_sources(data, chunks).items()}
        self._mixture = GoalMixture(
            self._recipe, agent.signature, store, sources, seed, self._recipe.train.hosts
        )
        self.replay_size = self._mixture.size
        # Places among all the weighted entries, so that one program serves every generation.
        self._places = [self._entries.index(name) for name in self._mixture.names]

    def batch(self, step: int, rows: range, state: State | None) -> Examples:
        batch = self._mixture.batch(step, rows)
        return batch | {"source": batch["source"].choose(self._places).astype("i4")}

    def validate(self, state: State) -> dict[str, float]:
        errors = self._held_out.errors(state.params) if self._held_out.chunks else {}
        return {name: float(values.mean()) for name, values in errors.items()}

    def close(self) -> None:
        self._mixture.close()
