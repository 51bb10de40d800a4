"""The optimiser that a recipe asks for."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax

from sparring.learner.schedules import learning_rate, value_at
from sparring.learner.state import Tree
from sparring.learner.transforms import hold_stopped, require_selected, transform_gradients
from sparring.learner.weights import leaf_name
from sparring.recipe.sections.optax_chain import TRANSFORMS, Transform
from sparring.recipe.sections.rules import Transforms, first_rule
from sparring.recipe.sections.training import Optimisation, Train

_OPTAX = {name: getattr(optax, name) for name in TRANSFORMS}
_ADAMS_RMS = 0.2
_WITH_A_ROOT = ("scale_by_adam", "scale_by_amsgrad")


def build_optimiser(
    settings: Optimisation,
    *,
    root_epsilon: float = 0.0,
    steps_per_update: int = 1,
    learning_rate: jax.Array | None = None,
) -> optax.GradientTransformation:
    """The Optax optimiser that a recipe's `train` section describes.

    Its state's structure depends on `settings.optimiser_shape()` alone.

    Adam adds `root_epsilon` inside its square root. Gradients through the update itself need one:
    the root has no slope at zero, which is the second moment of any unused weight.

    Schedules count updates, each of which takes `steps_per_update` of the optimiser's steps.
    `learning_rate`, such as one of `Step.numbers`, takes the place of the settings' own.
    """
    if learning_rate is not None:
        settings = settings.model_copy(update={"learning_rate": learning_rate})
    descent = partial(_descent, root_epsilon=root_epsilon, steps_per_update=steps_per_update)
    clip = optax.clip_by_global_norm(settings.clip_norm) if settings.clip_norm else optax.identity()
    if settings.groups:
        each = {"rest": optax.chain(*descent(settings))}
        for index, group in enumerate(settings.groups):
            own = {k: v for k, v in group if v is not None and k in Optimisation.model_fields}
            each[str(index)] = optax.chain(*descent(settings.model_copy(update=own)))
        optimiser = optax.chain(clip, optax.partition(each, partial(_labels, settings)))
    else:
        optimiser = optax.chain(clip, *descent(settings))
    rules = settings.transforms if isinstance(settings, Train) else Transforms()

    def init(params: Tree) -> Tree:
        # Runs trace this before they plan anything, so a misspelt path costs no generation.
        section = "train." if isinstance(settings, Train) else ""
        require_selected(settings.groups, params, f"{section}groups")
        require_selected(rules.gradients, params, "train.transforms.gradients")
        require_selected(rules.parameters, params, "train.transforms.parameters")
        return optimiser.init(params)

    def update(updates: Tree, state: Tree, params: Tree = None) -> tuple[Tree, Tree]:
        grads = transform_gradients(rules.gradients, updates)
        updates, state = optimiser.update(grads, state, params)
        return hold_stopped(rules.gradients, updates), state

    return optax.GradientTransformation(init, update)


def with_schedules_at(state: Tree, step: jax.Array) -> Tree:
    """The state of `build_optimiser`'s optimiser, with its schedules at this one of its steps."""

    def counts(node: Any) -> bool:
        of_chain = type(node) is tuple and len(node) == 2 and isinstance(node[0], jax.Array)
        return isinstance(node, optax.ScaleByScheduleState) or (of_chain and not node[0].ndim)

    def moved(node: Any) -> Any:
        if not counts(node):
            return node
        return (step, node[1]) if type(node) is tuple else node._replace(count=step)

    return jax.tree.map(moved, state, is_leaf=counts)


def _labels(settings: Optimisation, params: Tree) -> Tree:
    def label(path: jax.tree_util.KeyPath, _: object) -> str:
        index = first_rule(settings.groups, leaf_name(path))
        return "rest" if index is None else str(index)

    return jax.tree.map_with_path(label, params)


def _descent(
    settings: Optimisation, root_epsilon: float, steps_per_update: int
) -> list[optax.GradientTransformation]:
    if settings.optimizer == "muon":
        scaling = _muon(root_epsilon)
    elif isinstance(settings.optimizer, str):
        scaling = {
            "adam": optax.scale_by_adam(eps_root=root_epsilon),
            "rmsprop": optax.scale_by_rms(decay=0.9, eps=1e-8, eps_in_sqrt=True),
            "sgd": optax.identity(),
        }[settings.optimizer]
    else:
        scaling = _chain(settings.optimizer, root_epsilon, steps_per_update)
    return [
        scaling,
        optax.add_decayed_weights(settings.weight_decay),
        optax.scale_by_learning_rate(lambda step: learning_rate(settings, step, steps_per_update)),
    ]


def _muon(root_epsilon: float) -> optax.GradientTransformation:
    """For convolutions, with steps as large as Adam's, so that one rate suits both. Else Adam."""
    from optax import contrib

    axes = contrib.MuonDimensionNumbers((0, 1, 2), 3)

    def sized(update: jax.Array, _: Any) -> jax.Array:
        outputs = update.shape[-1]
        return update * _ADAMS_RMS * max(outputs, update.size // outputs) ** 0.5

    orthogonal = contrib.scale_by_muon(
        weight_dimension_numbers=partial(jax.tree.map, lambda _: axes)
    )
    each = {
        "muon": optax.chain(orthogonal, optax.stateless_with_tree_map(sized)),
        "adam": optax.scale_by_adam(eps_root=root_epsilon),
    }
    return optax.partition(each, partial(jax.tree.map, lambda x: "muon" if x.ndim == 4 else "adam"))


def _chain(
    links: list[Transform], root_epsilon: float, steps_per_update: int
) -> optax.GradientTransformation:
    """Not `optax.inject_hyperparams`: it stores constants, which a later recipe may change."""

    def at(step: Any) -> optax.GradientTransformation:
        built = []
        for link in links:
            given = {k: value_at(v, step // steps_per_update) for k, v in link if k != "name"}
            if link.name in _WITH_A_ROOT:
                given["eps_root"] = root_epsilon
            built.append(_OPTAX[link.name](**given))
        return optax.chain(*built)

    def init(params: Tree) -> Tree:
        return jnp.zeros((), jnp.int32), at(0).init(params)

    def update(updates: Tree, state: Tree, params: Tree = None) -> tuple[Tree, Tree]:
        step, inner = state
        updates, inner = at(step).update(updates, inner, params)
        return updates, (optax.safe_increment(step), inner)

    return optax.GradientTransformation(init, update)
