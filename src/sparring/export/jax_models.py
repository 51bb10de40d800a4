"""Serves the checkpoints of methods that are written in JAX."""

import itertools
import secrets
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from sparring.common.errors import InputError
from sparring.export import flat
from sparring.export.models import Arrays, Model, specs_of
from sparring.learner.state import Tree
from sparring.methods.base import Policy

_KEPT = 3
_programs: dict[str, tuple[Policy, Any]] = {}


class Agent(Protocol):
    """What is used here of `loop.agents.Agent`."""

    @property
    def params(self) -> Any: ...
    @property
    def program(self) -> str: ...
    def policy(self) -> Policy: ...
    def require_unchanged(self) -> None: ...


def load_model(checkpoint: Agent, generation: int, most_rows: int, *, warm: bool = True) -> Model:
    """It takes the environment's own observations.

    If `warm`, it compiles for a few batch sizes now, so that no request waits for the compiler.
    Otherwise every batch is filled up to `most_rows`.
    """
    policy, act = _program(checkpoint)
    params = jax.tree.map(jnp.asarray, checkpoint.params)
    sizes = [*(4**n for n in range(most_rows.bit_length()) if 4**n < most_rows), most_rows]
    sizes, outputs = sizes if warm else sizes[-1:], {}
    if policy.rule is not None:  # A rule is not compiled, and may refuse made-up inputs.
        sizes, outputs = [], flat.plain({"action": policy.rule})
    stream, calls = secrets.randbits(32), itertools.count()

    def compute(inputs: Arrays) -> Arrays:
        rows = len(next(iter(inputs.values())))
        if (size := next((size for size in sizes if size >= rows), rows)) > rows:
            repeated = np.arange(size) % rows
            inputs = {name: array[repeated] for name, array in inputs.items()}
        words = np.array([stream, next(calls) % 2**32], np.uint32)
        return {name: np.asarray(out)[:rows] for name, out in act(params, inputs, words).items()}

    def run(inputs: Arrays) -> Arrays:
        like = {"observation": policy.observation}
        if policy.fault and (fault := policy.fault(flat.nested(inputs, like)["observation"])):
            raise InputError(f"The policy cannot act: {fault}.")
        return compute(inputs)

    carry = {name: np.asarray(a) for name, a in flat.widened(flat.first_carry(policy)).items()}
    shapes = flat.input_shapes(policy, 1)
    inputs = {name: np.ones(spec.shape, spec.dtype) for name, spec in shapes.items()} | carry
    for size in sizes:
        outputs = compute({name: array.repeat(size, axis=0) for name, array in inputs.items()})
    return Model(generation, "jax", specs_of(inputs), specs_of(outputs), carry, run)


def _program(agent: Agent) -> tuple[Policy, Any]:
    """Generations of one recipe differ in their parameters alone, and share what is compiled."""
    if agent.program in _programs:
        agent.require_unchanged()
        return _programs[agent.program]
    policy = agent.policy()
    by_name = flat.by_name(policy)

    def act(params: Tree, inputs: Arrays, words: jax.Array) -> flat.Named:
        return by_name(params, inputs, jax.random.wrap_key_data(words, impl="threefry2x32"))

    if len(_programs) >= _KEPT:
        del _programs[next(iter(_programs))]
    return _programs.setdefault(agent.program, (policy, policy.compile(act)))
