"""A policy as files that run with JAX alone."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.flax
import safetensors.numpy
from jax import export

from sparring.common.errors import SparringError
from sparring.export.flat import first_carry, nested, plain, signature
from sparring.export.models import Arrays, Model, specs_of
from sparring.learner.state import Tree
from sparring.learner.weights import flatten
from sparring.methods.base import Policy
from sparring.reporting.events import warn

PLATFORMS = ("cpu", "cuda", "tpu")
_NOT_EXPORTABLE = (
    NotImplementedError,
    TypeError,
    ValueError,
    jax.errors.InconclusiveDimensionOperation,
)


def files(policy: Policy, params: Tree, method: str) -> tuple[dict[str, bytes], dict[str, Any]]:
    """The files by name, and their facts for `policy.json`."""
    exported = _lower(policy, params, method)
    (weights, carry, observation, _), _ = jax.tree.unflatten(exported.in_tree, exported.in_avals)
    action, _ = jax.tree.unflatten(exported.out_tree, exported.out_avals)
    facts = {
        "parameters": sum(array.size for array in weights.values()),
        "platforms": list(exported.platforms),
        "jax": jax.__version__,
        "observation": signature(observation),
        "action": signature(action),
        "carry": signature(carry),
    }
    written = {
        "carry.safetensors": safetensors.numpy.save(flatten(first_carry(policy))),
        "policy.jaxexport": bytes(exported.serialize()),
        "policy.mlir": exported.mlir_module().encode(),
    }
    return written, facts


def load_model(generation: int, written: dict[str, bytes], weights: bytes) -> Model:
    """What `files` wrote, read back as the model card's example reads it."""
    exported = export.deserialize(bytearray(written["policy.jaxexport"]))
    params, call = _arrays(weights), jax.jit(exported.call)
    first = jax.device_get(_arrays(written["carry.safetensors"]))
    (_, carry, observation, _), _ = jax.tree.unflatten(exported.in_tree, exported.in_avals)
    action, _ = jax.tree.unflatten(exported.out_tree, exported.out_avals)
    like = {"observation": observation}

    def run(inputs: Arrays) -> Arrays:
        memory, seen = {name: inputs[name] for name in first}, nested(inputs, like)["observation"]
        acted, memory = call(params, memory, seen, np.array([0, 1], np.uint32))
        return dict(jax.device_get(plain({"action": acted}) | memory))

    inputs, outputs = (specs_of(plain(tree) | carry) for tree in (like, {"action": action}))
    return Model(generation, "jax", inputs, outputs, first, run)


def _arrays(data: bytes) -> dict[str, jax.Array]:
    """Through a file, since safetensors reads bfloat16 only from one."""
    with tempfile.TemporaryDirectory(prefix="sparring-") as scratch:
        (path := Path(scratch, "arrays")).write_bytes(data)
        return dict(safetensors.flax.load_file(path))


@contextmanager
def _without_source_paths() -> Iterator[None]:
    """JAX would write this machine's paths into the module, beside every operation."""
    option = "jax_traceback_in_locations_limit"
    before = getattr(jax.config, option)
    jax.config.update(option, 0)
    try:
        yield
    finally:
        jax.config.update(option, before)


@_without_source_paths()
def _lower(policy: Policy, weights: Tree, method: str) -> export.Exported:
    carry_like = {"carry": policy.initial_carry(1)}

    def act(params: Tree, carry: Tree, observation: Tree, key: jax.Array) -> tuple[Tree, Tree]:
        action, carry = policy.act(
            nested(params, weights),
            nested(carry, carry_like)["carry"],
            nested(observation, policy.observation),
            jax.random.wrap_key_data(key, impl="threefry2x32"),
        )
        return plain(action), plain({"carry": carry})

    (batch,) = export.symbolic_shape("batch")
    array = jax.ShapeDtypeStruct
    arguments = (
        jax.tree.map(lambda x: array(x.shape, x.dtype), plain(weights)),
        jax.tree.map(lambda x: array((batch, *x.shape[1:]), x.dtype), first_carry(policy)),
        jax.tree.map(lambda x: array((batch, *x.shape), x.dtype), plain(policy.observation)),
        array((2,), "uint32"),
    )
    # Unused arguments stay, so that the module's signature is the one that policy.json gives.
    function = jax.jit(act, keep_unused=True)
    try:
        try:
            return export.export(function, platforms=PLATFORMS)(*arguments)
        except (NotImplementedError, ValueError) as error:
            exported = export.export(function, platforms=["cpu"])(*arguments)
            warn(f"The export runs on CPUs only: {_first_line(error)}")
            return exported
    except _NOT_EXPORTABLE as error:
        raise SparringError(
            f"The policy of the method '{method}' cannot be exported for every "
            f"batch size: {_first_line(error)}\nThe method must read that size as x.shape[0], "
            "never by len() or int(). sparring.load_policy can still serve the policy."
        ) from error


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
