"""The programs that a stage runs, by their shapes alone, for `sparring estimate`."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from sparring.acting.episodes import Policy
from sparring.common.seeds import Seed
from sparring.envs.base import Environment
from sparring.learner import devices
from sparring.learner.loop import PREFETCH
from sparring.learner.sharded import ShardedTrainer
from sparring.learner.state import State, Tree
from sparring.learner.trainer import Trainer
from sparring.recipe.sections.training import Train


@dataclass(frozen=True)
class Workload:
    """One program that a stage runs, as `sparring estimate` compiles it."""

    name: str
    """What one call does, such as `update`."""
    function: Any
    """The program, as `jax.jit` gives it."""
    arguments: tuple[Any, ...]
    """Trees of arrays or `jax.ShapeDtypeStruct`s. What has no sharding is on every device."""
    calls: float | None
    """About how often one step of the stage calls it, or None if only running it can tell."""
    advice: str
    """A sentence that says which keys to change if the program does not fit."""
    turns: float = 1
    """How often the program's outer loops go round, if their length is not compiled in."""
    beside: Tree = None
    """Further arrays that are on the devices meanwhile, as shapes with shardings."""

    def placed_arguments(self, mesh: Mesh) -> tuple[Any, ...]:
        """Shapes with shardings, on the mesh of those that have one, or else on this mesh."""

        def sharding(leaf: Any) -> Any:
            return leaf.sharding if isinstance(leaf, jax.ShapeDtypeStruct) else None

        given = list(filter(None, map(sharding, jax.tree.leaves(self.arguments))))
        everywhere = devices.replicated(given[0].mesh if given else mesh)
        shardings = jax.tree.map(lambda leaf: sharding(leaf) or everywhere, self.arguments)
        return tuple(_placed(self.arguments, shardings))


def narrowed(mesh: Mesh, rows: int = 1) -> Mesh:
    """The most of its devices that divide `rows`."""
    count = max(count for count in range(1, mesh.size + 1) if rows % count == 0)
    return Mesh(mesh.devices[:count], mesh.axis_names)


def split(mesh: Mesh, tree: Tree, rows: int | None = None) -> Tree:
    """The shapes of arrays whose rows are spread over the devices, with so many `rows` if given."""

    def resized(leaf: Any) -> jax.ShapeDtypeStruct:
        shape = (rows, *leaf.shape[1:]) if rows and leaf.shape else leaf.shape
        return jax.ShapeDtypeStruct(shape, leaf.dtype)

    tree = jax.tree.map(resized, _shapes(tree))
    return _placed(tree, devices.by_rows(mesh, tree))


def update_workload(trainer: Trainer, train: Train, state: State, batch: Tree = None) -> Workload:
    """A trainer's update, as the loop compiles it. `batch` may have any number of rows.

    `state` and `batch` may hold arrays or their shapes.
    """
    state, mesh = _shapes(state), devices.training_mesh(train, trainer.useful_devices)
    sharded = _WithoutArrays(trainer, train, mesh, state)
    batch = split(mesh, batch, train.batch_size)
    ways = ["set train.precision=bfloat16"] * (train.precision == "float32")
    ways += ["raise train.accumulate, which learns from a batch in parts", "lower train.batch_size"]
    ways += ["set train.shard_parameters=true"] * (mesh.size > 1 and not train.shard_parameters)
    advice = "; or ".join(ways + list(trainer.ways_to_shrink))
    return Workload(
        "update",
        sharded.update.func,
        sharded.arguments(state, batch),
        train.steps,
        f"{advice[0].upper()}{advice[1:]}.",
        trainer.turns,
        [batch] * (0 if trainer.on_host else PREFETCH),
    )


def kept_between_calls(update: Workload) -> Tree:
    """What stays on the devices of an `update_workload`: stored arrays, the state and the carry."""
    return update.arguments[1:4]


def step_workload(
    policy: Policy,
    env: Environment,
    params: Tree,
    mesh: Mesh,
    copies: int,
    calls: float | None,
    advice: str,
    appraises: bool = False,
) -> Workload:
    """One action in each copy of an environment, with the environment's step if it is compiled.

    With `appraises`, the critic's values are computed too, as they are in training.
    """
    mesh = narrowed(mesh, 1 if policy.one_device else copies)

    def step(params: Tree, words: jax.Array, carry: Tree, states: Tree, seen: Tree) -> Tree:
        key = jax.random.wrap_key_data(words)
        appraise = policy.distribution_and_value if appraises else None
        value = appraise(params, carry, seen)[1] if appraise else None
        done, carry = policy.act(params, carry, seen, key)
        if env.compiled:
            done = env.as_compiled().step_all(states, done, jax.random.split(key, copies))
        return done, carry, value

    def begin() -> Tree:
        if env.compiled:
            now = env.as_compiled().reset_all(jax.random.split(jax.random.key(0), copies))
        else:
            now = None, jax.tree.map(lambda x: np.zeros((1, *x.shape), x.dtype), env.observation)
        return policy.initial_carry(copies), *now

    rows = split(mesh, jax.eval_shape(begin), copies)
    return Workload("step", jax.jit(step), (params, Seed(0).words(), *rows), calls, advice)


def episodes_workload(
    stage: str, recipe: Any, policy: Policy, env: Environment, params: Tree, mesh: Mesh
) -> Workload:
    """A shard's episodes, or a gate's if it runs to its end. All last until their time limit."""
    evaluate = recipe.evaluate
    if stage == "collect":
        episodes = batch = math.ceil(recipe.collect.episodes / recipe.collect.shards)
        advice = "Raise collect.shards, or lower collect.episodes."
    else:
        episodes = (
            2 * max(evaluate.gate_pairs(), evaluate.pairs) * (1 + (evaluate.actions == "both"))
        )
        batch, advice = (
            min(evaluate.gate.batch, evaluate.gate_pairs()),
            "Lower evaluate.gate.batch.",
        )
    copies = math.ceil(batch / math.ceil(batch / recipe.env.most_copies))
    limits = evaluate.max_steps, *(getattr(each, "time_limit", None) for each in (env, recipe.env))
    length = min(filter(None, limits), default=None)
    calls = length and length * math.ceil(episodes / copies)
    return step_workload(policy, env, params, mesh, copies, calls, advice)


class _WithoutArrays(ShardedTrainer):
    """Devices that are not there can hold nothing."""

    def __init__(self, trainer: Trainer, train: Train, mesh: Mesh, state: State) -> None:
        self._all_rows = range(train.batch_size)
        super().__init__(trainer, train, mesh, state, Seed(0))

    def _stored(self, state: State) -> Tree:
        return self._trainer.most_stored(state, self._all_rows)

    def place_batch(self, batch: Tree) -> Tree:
        return split(self.mesh, batch)

    def arguments(self, state: State, batch: Tree) -> tuple[Tree, ...]:
        words, fixed = self.update.args
        held = _placed((state, self.carry_shapes), self._shardings)
        return words, fixed, *held, batch, 0, 0


def _shapes(tree: Tree) -> Tree:
    def shape(leaf: Any) -> jax.ShapeDtypeStruct:
        known = leaf if isinstance(leaf, jax.ShapeDtypeStruct) else jax.typeof(leaf)
        return jax.ShapeDtypeStruct(known.shape, known.dtype)

    return jax.tree.map(shape, tree)


def _placed(tree: Tree, shardings: Tree) -> Tree:
    def place(leaf: Any, sharding: jax.sharding.Sharding) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding)

    return jax.tree.map(place, _shapes(tree), shardings)
