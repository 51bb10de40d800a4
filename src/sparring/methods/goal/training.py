"""Behaviour cloning: one generation's updates, and the error on held-out data."""

from collections.abc import Callable
from contextlib import closing

import jax
import jax.numpy as jnp

from sparring.arena.referees import Contestant, MetricReferee
from sparring.common.seeds import Seed
from sparring.experience.columns import ColumnChunk
from sparring.experience.mixture import Examples
from sparring.learner.gradients import apply_gradients, gradients
from sparring.learner.optimiser import build_optimiser
from sparring.learner.state import State, Tree
from sparring.learner.trainer import Metrics, Step, Trainer
from sparring.methods.base import Experience
from sparring.methods.goal.augment import augment
from sparring.methods.goal.batches import GoalMixture, training_sources, validation_chunks
from sparring.methods.goal.data_settings import Augment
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


def measure(agent: GoalAgent, params: Tree, batch: Tree, key: jax.Array | None = None) -> Metrics:
    """With a key, as in training: augmented, with dropout and a noisy gripper."""
    gripper = dropout = None
    if key is not None:
        images, gripper, dropout = jax.random.split(key, 3)
        batch = augmented(agent.recipe.augment, batch, images)
    targets = agent.targets(params, batch["action"], gripper)
    prediction = agent.predict(params, batch, dropout)
    return {
        "loss": -prediction.log_prob(targets).mean(),
        "error": jnp.square(prediction.mode() - targets).sum(axis=(1, 2)).mean(),
        "mean_action": prediction.mode().mean(),
    }


class Validation(MetricReferee):
    """Every checkpoint of a line meets the same batches, for as long as the data is the same."""

    def __init__(self, agent: GoalAgent, experience: Experience) -> None:
        self._agent, self._store = agent, experience.store
        self.chunks = validation_chunks(
            agent.recipe.data, ColumnChunk.listed(experience.store, experience.datasets)
        )
        self._measure = jax.jit(lambda params, batch: measure(agent, params, batch))

    def measure(self, agent: Contestant) -> dict[str, float]:
        recipe, params = self._agent.recipe, jax.device_put(agent.params, jax.local_devices()[0])
        sources, seed = {"validation": (1.0, self.chunks)}, Seed(recipe.seed, "validation")
        rows = range(recipe.train.batch_size)
        with closing(
            GoalMixture(recipe, self._agent.signature, self._store, sources, seed)
        ) as data:
            each = [
                jax.device_get(self._measure(params, data.batch(step, rows)))
                for step in range(recipe.evaluate.validation_batches)
            ]
        return {f"validation_{n}": sum(float(one[n]) for one in each) / len(each) for n in each[0]}


class GoalTrainer(Trainer):
    untrained = ("statistics",)

    def __init__(self, agent: GoalAgent, experience: Experience, seed: Seed) -> None:
        self._agent, self._recipe = agent, agent.recipe
        train, frozen = self._recipe.train, ENCODERS if self._recipe.model.freeze_encoder else ()
        rules = [*(GradientRule(name="stop", path=n) for n in frozen), *train.transforms.gradients]
        transforms = train.transforms.model_copy(update={"gradients": rules})
        self._optimiser = build_optimiser(train.model_copy(update={"transforms": transforms}))
        self._validation = Validation(agent, experience)
        store, data = experience.store, self._recipe.data
        chunks = ColumnChunk.listed(store, [*experience.datasets, *experience.episodes])
        sources = {k: (data.mixture[k], own) for k, own in training_sources(data, chunks).items()}
        self._mixture = GoalMixture(
            self._recipe, agent.signature, store, sources, seed, train.hosts
        )
        self.replay_size = self._mixture.size
        # Places among all the weighted entries, so that one program serves every generation.
        self._entries = sorted(key for key, weight in data.mixture.items() if weight)
        self._places = [self._entries.index(name) for name in self._mixture.names]

    def batch(self, step: int, rows: range, state: State | None) -> Examples:
        batch = self._mixture.batch(step, rows)
        return batch | {"source": batch["source"].choose(self._places).astype("i4")}

    def update(
        self, state: State, carry: Tree, batch: Tree, step: Step
    ) -> tuple[State, Tree, Metrics]:
        def loss(network: Tree, part: Tree) -> tuple[jax.Array, Metrics]:
            key = jax.random.fold_in(step.key, part["row"].min())  # one for each accumulated part
            metrics = measure(self._agent, state.params | {"network": network}, part, key)
            return metrics["loss"], {"error": metrics["error"]}

        before, rows = state.params["network"], jnp.arange(len(batch["source"]))
        grads, metrics = gradients(
            loss, before, batch | {"row": rows}, self._recipe.train.accumulate
        )
        learnt = apply_gradients(self._optimiser, state._replace(params=before), grads)
        for place, name in enumerate(self._entries):
            metrics[f"share/{name}"] = (batch["source"] == place).mean()
        return learnt._replace(params=state.params | {"network": learnt.params}), carry, metrics

    def validate(self, state: State) -> dict[str, float]:
        if not self._validation.chunks:
            return {}
        return self._validation.measure(Contestant("", state.params))

    def close(self) -> None:
        self._mixture.close()
