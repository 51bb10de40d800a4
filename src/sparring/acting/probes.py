"""A policy's answers to fixed inputs, which show later whether other code still acts alike."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import safetensors.numpy

from sparring.acting.episodes import Policy
from sparring.envs.base import MASK
from sparring.learner.state import Tree
from sparring.learner.weights import Arrays, flatten, leaf_name

_STEPS = 3
_FEWEST_ROWS, _MOST_ROWS, _MOST_NUMBERS = 4, 256, 50_000
_NUDGES = 4
_LEEWAY = 4
"""An answer may move this many times as far as the nudges moved it."""


def record_probes(policy: Policy, params: Tree, precision: str) -> bytes:
    """Inputs, answers, and how far each answer may move on another processor.

    Nudging the weights by a rounding error finds that distance. An answer that hangs on a near
    tie so gets the leeway to flip, and every other answer gets almost none.
    """
    random, answer = np.random.default_rng(0), _answering(policy)
    size = sum(math.prod(spec.shape) for spec in jax.tree.leaves(policy.observation))
    rows = int(np.clip(_MOST_NUMBERS // (_STEPS * size or 1), _FEWEST_ROWS, _MOST_ROWS))
    inputs = {
        leaf_name(path): _drawn(random, leaf_name(path), (_STEPS, rows, *spec.shape), spec.dtype)
        for path, spec in jax.tree.leaves_with_path(policy.observation)
    }
    answers, error = answer(params, inputs), 1e-4 if precision == "float32" else 1e-2
    leeway = {name: error * (1 + np.abs(found)) for name, found in answers.items()}

    def nudged(leaf: np.ndarray) -> np.ndarray:
        if leaf.dtype.kind in "biu":
            return leaf
        return (leaf * (1 + error * random.standard_normal(leaf.shape))).astype(leaf.dtype)

    for _ in range(_NUDGES):
        for name, found in answer(jax.tree.map(nudged, params), inputs).items():
            leeway[name] = np.fmax(leeway[name], _LEEWAY * np.abs(found - answers[name]))
    parts = {"input": inputs, "answer": answers, "leeway": leeway}
    return safetensors.numpy.save(
        {f"{kind}/{name}": array for kind, part in parts.items() for name, array in part.items()}
    )


def probe_fault(policy: Policy, params: Tree, recorded: bytes) -> str | None:
    """How the policy's answers differ from the recorded ones, if they do."""
    parts: dict[str, Arrays] = {"input": {}, "answer": {}, "leeway": {}}
    for key, array in safetensors.numpy.load(recorded).items():
        kind, _, name = key.partition("/")
        parts[kind][name] = array
    inputs, then, leeway = parts.values()
    taken = {leaf_name(path): x.shape for path, x in jax.tree.leaves_with_path(policy.observation)}
    if taken != {name: array.shape[2:] for name, array in inputs.items()}:
        return "it takes other inputs"
    now = _answering(policy)(params, inputs)
    if _shapes(now) != _shapes(then):
        return "it gives other outputs"
    moved = [
        ~((np.abs(now[name] - old) <= leeway[name]) | np.isclose(now[name], old, equal_nan=True))
        for name, old in then.items()
    ]
    differ = np.any([each.reshape(*each.shape[:2], -1).any(axis=2) for each in moved], axis=0)
    if differ.any():
        return f"it answers {differ.sum()} of {differ.size} recorded inputs differently"
    return None


def _answering(policy: Policy) -> Callable[[Tree, Arrays], Arrays]:
    act = jax.jit(policy.act)

    def answer(params: Tree, inputs: Arrays) -> Arrays:  # [T, B, ...] -> [T, B, ...]
        given = jax.tree.map_with_path(lambda path, _: inputs[leaf_name(path)], policy.observation)
        carry, steps = policy.initial_carry(jax.tree.leaves(given)[0].shape[1]), []
        for step in range(_STEPS):
            seen = jax.tree.map(lambda array, step=step: array[step], given)
            with jax.default_matmul_precision("highest"):
                action, carry = act(params, carry, seen, jax.random.key(step))
            steps.append(flatten(action))
        return {name: np.stack([s[name] for s in steps]).astype(np.float32) for name in steps[0]}

    return answer


def _drawn(random: np.random.Generator, name: str, shape: tuple[int, ...], dtype: Any) -> Any:
    if name == MASK:
        return np.ones(shape, dtype)
    if np.dtype(dtype).kind in "biu":
        return random.integers(0, 256 if dtype == np.uint8 else 2, shape).astype(dtype)
    # The units are unknown, so the rows have several scales.
    scales = 10 ** random.uniform(-1, 1, (1, shape[1], *[1] * (len(shape) - 2)))
    return (scales * random.standard_normal(shape)).astype(dtype)


def _shapes(arrays: Arrays) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in arrays.items()}
