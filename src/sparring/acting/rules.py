"""A hand-written rule, from one observation to an action, as a policy."""

import inspect
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sparring.acting.episodes import Policy
from sparring.common.errors import InputError
from sparring.envs.base import MASK, BadValueError, Environment, describe_crash
from sparring.envs.spaces import Continuous, Discrete, Mixed, choices
from sparring.learner.state import Tree
from sparring.recipe.code import find_rule


class RuleError(BadValueError, InputError):
    """The rule raised an exception, or chose what is not an action."""


def rule_policy(name: str, env: Environment, network: Policy) -> Policy:
    """The rule takes and gives what `network`, the served form of a trained policy, does."""
    rule, interface = find_rule(name), env.interface and env.interface.for_rules()
    wants_mask = MASK in inspect.signature(rule).parameters
    one = jax.eval_shape(lambda: _decoded(env, jnp.zeros((1, *_shape(env)), _dtype(env))))

    def choose(rows: Tree, row: int) -> Tree:
        if interface:
            observation, mask = interface.own_observation(rows, row)
        else:
            observation = jax.tree.map(lambda leaf: np.array(leaf[row]), rows)
            mask = observation[MASK] if env.masked else None
        try:
            action = rule(observation, **{MASK: mask}) if wants_mask else rule(observation)
        except Exception as error:
            raise RuleError(f"The baseline {name} {describe_crash(error)}") from error
        try:
            return interface.served_action(action) if interface else _checked(env, action)
        except (TypeError, ValueError) as error:
            raise RuleError(f"The baseline {name} chose {action!r}: {error}.") from error

    def act(params: Tree, carry: Tree, rows: Tree, key: jax.Array) -> tuple[Tree, Tree]:
        rows = jax.tree.map(np.asarray, rows)
        actions = [choose(rows, row) for row in range(len(jax.tree.leaves(rows)[0]))]
        return jax.tree.map(lambda like, *each: np.array(each, like.dtype), one, *actions), carry

    observation = interface.observation if interface else network.observation
    description = f"The rule `{name}`, which needs no weights. {network.description}"
    return Policy(act, lambda _: (), observation, description, None, network.fault, rule=one)


def try_on_examples(rule: Policy, env: Environment) -> None:
    """A made-up observation may be one that never occurs, so one that works is enough."""
    faults = []
    for rows in env.examples():
        try:
            rule.act(None, (), rows, jax.random.key(0))
        except RuleError as error:
            faults.append(error)
        else:
            return
    if faults:
        raise faults[0]


def _decoded(env: Environment, actions: jax.Array) -> Tree:
    return env.interface.decode(actions) if env.interface else actions


def _amounts(env: Environment) -> Continuous:
    """The part of an action that is not a choice."""
    space = env.actions.amounts if isinstance(env.actions, Mixed) else env.actions
    return space if isinstance(space, Continuous) else Continuous((), ())


def _shape(env: Environment) -> tuple[int, ...]:
    entries = len(choices(env.actions)) + len(_amounts(env).low)
    return () if isinstance(env.actions, Discrete) else (entries,)


def _dtype(env: Environment) -> Any:
    return np.float32 if _amounts(env).low else np.int32


def _checked(env: Environment, action: Any) -> np.ndarray:
    """For an environment that takes a network's actions as they are."""
    given, counts = np.asarray(action, float).reshape(_shape(env)), choices(env.actions)
    chosen, amounts = np.split(given.ravel(), [len(counts)])
    in_range = (chosen % 1 == 0) & (chosen >= 0) & (chosen < counts)
    in_bounds = (amounts >= _amounts(env).low) & (amounts <= _amounts(env).high)
    if not (in_range.all() and in_bounds.all()):
        raise ValueError(f"an action is {env.actions.describe()}")
    return given
