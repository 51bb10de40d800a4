"""A policy's network as an ONNX file, which onnxruntime has run and found equal to JAX's."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import onnx
import onnxruntime
from onnx import helper

from sparring.common.errors import SparringError
from sparring.export import flat
from sparring.export.flat import Named
from sparring.export.onnx.convert import call
from sparring.export.onnx.graph import IR_VERSION, OPSET, Graph, inner_type
from sparring.learner.state import Tree
from sparring.methods.base import Policy

TOLERANCE = 1e-3
"""Of a difference, as a share of 1 + the value's size."""
_STEPS, _BATCHES = 6, (1, 5)
_TIES = 0.1
"""The share of discrete actions that may differ, as rounding can decide between equal logits."""


def export(policy: Policy, params: Tree) -> tuple[bytes, dict[str, Any]]:
    """The file, and its facts for `policy.json`."""
    network = _network(policy)
    (batch,) = jax.export.symbolic_shape("batch")
    inputs = flat.input_shapes(policy, batch)
    try:
        outputs = jax.eval_shape(network, params, inputs, jax.random.key(0))
        data = convert(partial(network, params), inputs, outputs, batch).SerializeToString()
    except NotImplementedError as error:
        raise SparringError(
            f"This policy cannot be exported to ONNX: it uses {error}. If that is for a search or "
            "a random choice, have the method's `network_policy` give the policy without it."
        ) from error
    difference = compare(data, network, params, policy)
    facts = {"opset": OPSET, "onnxruntime": onnxruntime.__version__, "difference": difference}
    for role, arrays in (("inputs", inputs), ("outputs", outputs)):
        facts[role] = flat.signature(arrays)
    return data, facts


def _network(policy: Policy) -> Callable[[Tree, Named, jax.Array], Named]:
    act = flat.by_name(policy)
    like = {"observation": policy.observation, "carry": policy.initial_carry(1)}

    def network(params: Tree, inputs: Named, key: jax.Array) -> Named:
        acted = act(params, inputs, key)
        outputs = {f"next_{name}" if name in inputs else name: x for name, x in acted.items()}
        if policy.distribution_and_value:
            given = flat.nested(inputs, like)
            distribution, value = policy.distribution_and_value(
                params, given["carry"], given["observation"]
            )
            outputs |= flat.widened(flat.plain({"distribution": distribution, "value": value}))
        return outputs

    return network


def convert(
    function: Callable[[Named, jax.Array], Named], inputs: Named, outputs: Named, batch: Any
) -> onnx.ModelProto:
    """`function(inputs, key)` must not use its key."""

    def described(name: str, array: Any) -> onnx.ValueInfoProto:
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        return helper.make_tensor_value_info(name, kind, ["batch", *array.shape[1:]])

    g = Graph(batch, min(inputs))
    given = [g.cast(name, inner_type(inputs[name].dtype)) for name in sorted(inputs)]
    results = call(g, function, [inputs, jax.random.key(0)], [*given, ""])
    ins, outs = ([described(n, named[n]) for n in sorted(named)] for named in (inputs, outputs))
    for result, out in zip(results, outs, strict=True):
        kind = out.type.tensor_type.elem_type
        g.nodes.append(helper.make_node("Cast", [result], [out.name], to=kind))
    graph = helper.make_graph(g.nodes, "policy", ins, outs, list(g.constants.values()))
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(
        graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="sparring"
    )
    onnx.checker.check_model(model)
    return model


def compare(data: bytes, network: Callable[..., Named], params: Tree, policy: Policy) -> float:
    """The largest difference in the first steps of episodes with random observations."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # It would list the constants that it finds unused.
    session = onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
    names = [each.name for each in session.get_outputs()]
    random, first = np.random.default_rng(0), flat.widened(flat.first_carry(policy))
    compiled, shapes = jax.jit(network), flat.input_shapes(policy, max(_BATCHES))
    carry = {name: np.asarray(x).repeat(max(_BATCHES), axis=0) for name, x in first.items()}
    gaps: dict[str, list[np.ndarray]] = {name: [] for name in names}
    for _ in range(_STEPS):
        inputs = {name: _drawn(random, spec) for name, spec in shapes.items()} | carry
        with jax.default_matmul_precision("highest"):
            expected = jax.device_get(compiled(params, inputs, jax.random.key(0)))
        for rows in _BATCHES:
            found = session.run(names, {name: array[:rows] for name, array in inputs.items()})
            for name, array in zip(names, found, strict=True):
                gaps[name].append(_gaps(array, expected[name][:rows]))
        carry = {name: expected[f"next_{name}"] for name in carry}
    largest = 0.0
    for name, parts in gaps.items():
        gap = np.concatenate(parts)
        discrete = name.startswith("action") and expected[name].dtype.kind != "f"
        if discrete and np.mean(gap != 0) <= _TIES:
            continue
        if not (worst := float(gap.max(initial=0))) <= TOLERANCE:
            raise SparringError(
                f"In onnxruntime, the ONNX export's '{name}' differs from the policy's by "
                f"{worst:.2g}, so nothing was written. The default format still exports it."
            )
        largest = max(largest, worst)
    return largest


def _gaps(found: np.ndarray, expected: np.ndarray) -> np.ndarray:
    if found.shape != expected.shape:
        return np.array([np.inf])
    ours, theirs = found.astype(float).ravel(), expected.astype(float).ravel()
    unequal, gaps = ours != theirs, np.zeros(ours.size)  # A masked logit may be infinite.
    with np.errstate(invalid="ignore"):
        gaps[unequal] = np.abs(ours[unequal] - theirs[unequal]) / (1 + np.abs(theirs[unequal]))
    return gaps


def _drawn(random: np.random.Generator, spec: Any) -> np.ndarray:
    """Values that any policy takes: pixels, stones of both colours, and small indices."""
    if spec.dtype.kind == "f":
        return random.normal(size=spec.shape).astype(spec.dtype)
    low, high = {"uint8": (0, 255), "int8": (-1, 1)}.get(spec.dtype.name, (0, 1))
    return random.integers(low, high, spec.shape, endpoint=True).astype(spec.dtype)
