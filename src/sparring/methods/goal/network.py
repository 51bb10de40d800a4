"""The policy: encoders for what it sees and what it should do, an MLP, and a Gaussian."""

import math
from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from sparring.common.errors import InputError
from sparring.learner.state import Tree
from sparring.methods.goal import statistics
from sparring.methods.goal.settings import GoalRecipe
from sparring.methods.goal.signature import Signature, is_picture
from sparring.networks import resnet
from sparring.networks.distributions import Gaussian
from sparring.networks.per_device import as_in_the_batch, per_device

ENCODERS = ("encoder", "goal_encoder")
_LEAST_STD, _MOST_STD = 1e-5, 10.0


class Prediction(NamedTuple):
    """A distribution over a chunk of normalised actions [B, K, A]."""

    gaussian: Gaussian
    squash: bool

    def mode(self) -> jax.Array:
        return self._squashed(self.gaussian.mean)

    def sample(self, key: jax.Array, temperature: float) -> jax.Array:
        mean, log_std = self.gaussian
        return self._squashed(Gaussian(mean, log_std + math.log(temperature) / 2).sample(key))

    def log_prob(self, targets: jax.Array) -> jax.Array:  # [B]
        if not self.squash:
            return self.gaussian.log_prob(targets).sum(axis=-1)
        slope = jnp.log1p(-targets) + jnp.log1p(targets)
        return (self.gaussian.log_prob(jnp.arctanh(targets)) - slope.sum(axis=-1)).sum(axis=-1)

    def _squashed(self, values: jax.Array) -> jax.Array:
        return jnp.tanh(values) if self.squash else values


class GoalNetwork(nn.Module):
    recipe: GoalRecipe
    signature: Signature

    @nn.compact
    def __call__(self, inputs: Tree, training: bool) -> Gaussian:
        model, dtype = self.recipe.model, jnp.dtype(self.recipe.train.precision)
        x = jnp.concatenate(self._features(inputs), axis=-1)
        for index, width in enumerate(model.hidden):
            x = nn.Dense(width, dtype=dtype, name=f"hidden{index}")(x)
            x = nn.swish(as_in_the_batch(nn.Dropout(model.dropout, deterministic=not training), x))
        shape = (self.recipe.actions.chunk, *self.signature.shapes["action"])

        def head(name: str) -> jax.Array:
            start = nn.initializers.variance_scaling(0.01, "fan_in", "normal")
            out = nn.Dense(math.prod(shape), kernel_init=start, name=name)(x.astype(jnp.float32))
            return out.reshape(x.shape[0], *shape)

        if model.std == "learned":
            log_std = self.param("log_std", nn.initializers.zeros, shape[-1:])
        elif isinstance(model.std, str):
            log_std = head("std")
            if model.std == "softplus":
                log_std = jnp.log(jnp.maximum(nn.softplus(log_std), _LEAST_STD))
        else:
            log_std = jnp.log(jnp.array(model.std, jnp.float32))
        mean = head("mean")
        log_std = jnp.clip(log_std, math.log(_LEAST_STD), math.log(_MOST_STD))
        return Gaussian(mean, jnp.broadcast_to(log_std, mean.shape))

    def _features(self, inputs: Tree) -> list[jax.Array]:
        model = self.recipe.model
        image, goal, language = (inputs.get(name) for name in ("image", "goal", "language"))
        encoder, features = self._resnet(ENCODERS[0]), []
        if image is not None:
            if goal is not None and is_picture(goal.shape[1:]) and model.fusion == "early":
                goals = jnp.broadcast_to(goal[:, None], (*image.shape[:-1], goal.shape[-1]))
                image, goal = jnp.concatenate([image, goals], axis=-1), None
            frames = image.reshape(image.shape[0] * model.history, *image.shape[2:])
            told = None if language is None else jnp.repeat(language, model.history, axis=0)
            each = encoder(frames, told)
            features.append(each.reshape(image.shape[0], model.history * each.shape[-1]))
        if goal is not None and is_picture(goal.shape[1:]):
            separate = model.fusion == "late-separate"
            goal = (self._resnet(ENCODERS[1]) if separate else encoder)(goal)
            features.append(goal)
            goal = None
        if model.freeze_encoder:
            features = jax.lax.stop_gradient(features)
        if (state := inputs.get("state")) is not None:
            features.append(state.reshape(state.shape[0], math.prod(state.shape[1:])))
        return features if goal is None else [*features, goal]

    def _resnet(self, name: str) -> resnet.ResNet:
        model, language = self.recipe.model, self.recipe.language
        stages = resnet.STAGES[model.encoder] if isinstance(model.encoder, str) else model.encoder
        return resnet.ResNet(
            stages=tuple(stages),
            width=model.width,
            bottleneck=model.encoder in resnet.BOTTLENECKED,
            stem=model.stem,
            norm=model.norm,
            activation=model.activation,
            with_coordinates=model.coordinates,
            pooling=model.pooling,
            conditioning=language.conditioning if language else "film",
            dtype=jnp.dtype(self.recipe.train.precision),
            name=name,
        )


class GoalAgent:
    """The network with its normaliser. Its parameters are `network` and `statistics`."""

    def __init__(self, recipe: GoalRecipe, signature: Signature) -> None:
        self.recipe, self.signature = recipe, signature
        self._network = GoalNetwork(recipe, signature)
        shapes, model = signature.shapes, recipe.model
        if isinstance(model.std, list) and (len(model.std),) != shapes["action"]:
            raise InputError(
                f"model.std has {len(model.std)} values, but an action has {shapes['action'][0]}. "
                "Give as many, or one number."
            )
        image, goal = shapes.get("image"), shapes.get("goal", ())
        if image and is_picture(goal) and image != goal and model.fusion != "late-separate":
            raise InputError(
                f"Images are {image} and goals {goal}, so they cannot share an encoder. "
                "Use model.fusion=late-separate."
            )

    def observation(self) -> dict[str, jax.ShapeDtypeStruct]:
        shapes = {n: self.signature.shapes[n] for n in (*self.signature.seen, self.signature.task)}
        return {
            name: jax.ShapeDtypeStruct(shape, jnp.uint8 if is_picture(shape) else jnp.float32)
            for name, shape in shapes.items()
        }

    def init(self, key: jax.Array) -> Tree:
        past = dict.fromkeys(self.signature.seen, (self.recipe.model.history,))
        inputs = {
            name: jnp.zeros((1, *past.get(name, ()), *spec.shape), spec.dtype)
            for name, spec in self.observation().items()
        }
        network = self._network.init(key, inputs, training=False)["params"]
        return {"network": network, "statistics": statistics.neutral(self.signature)}

    def predict(self, params: Tree, inputs: Tree, dropout: jax.Array | None = None) -> Prediction:
        """`inputs` are as in a batch. Only with a key is there dropout."""
        inputs, kind = dict(inputs), self.recipe.actions.normalise
        for name, measured in (("state", "state"), ("goal", "achieved")):
            if found := params["statistics"].get(measured):
                inputs[name] = statistics.normalise(kind.removeprefix("tanh-"), found, inputs[name])
        rngs = None if dropout is None else {"dropout": dropout}
        apply = partial(self._network.apply, training=dropout is not None, rngs=rngs)
        gaussian = per_device(apply, {"params": params["network"]}, inputs)
        return Prediction(gaussian, self.recipe.model.squash)

    def errors(
        self,
        params: Tree,
        batch: Tree,
        gripper: jax.Array | None = None,
        dropout: jax.Array | None = None,
    ) -> dict[str, jax.Array]:  # each [B]
        """Training gives the two keys, for noise on the gripper's target and for dropout."""
        settings, measured = self.recipe.actions, params["statistics"]["action"]
        targets = statistics.to_targets(settings, measured, batch["action"], gripper)
        if self.recipe.model.squash:
            targets = jnp.clip(targets, settings.margin - 1, 1 - settings.margin)
        prediction = self.predict(params, batch, dropout)
        return {
            "loss": -prediction.log_prob(targets),
            "error": jnp.square(prediction.mode() - targets).sum(axis=(1, 2)),
            "mean_action": prediction.mode().mean(axis=(1, 2)),
        }
