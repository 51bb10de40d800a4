"""Building an ONNX graph.

Inside it, every tensor is float32 or int64, booleans too: runtimes lack many kernels for the rest.
"""

import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

OPSET, IR_VERSION = 18, 8


def is_float(dtype: Any) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.floating))


def inner_type(dtype: Any) -> int:
    return TensorProto.FLOAT if is_float(dtype) else TensorProto.INT64


def is_fixed(size: Any) -> bool:
    return isinstance(size, int | np.integer)


class Graph:
    """Tensors are names. A node or constant that is asked for twice is made once."""

    def __init__(self, batch: Any, first_input: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[Any, onnx.TensorProto] = {}
        self._made: dict[str, str] = {}
        self._names = (f"t{number}" for number in itertools.count())
        self._batch = batch
        self._batch_size = self.op("Shape", first_input, end=1)

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        key = repr((kind, inputs, attributes))
        if key not in self._made:
            self._made[key] = self.node(kind, inputs, 1, **attributes)[0]
        return self._made[key]

    def node(self, kind: str, inputs: Sequence[str], count: int, **attributes: Any) -> list[str]:
        outputs = list(itertools.islice(self._names, count))
        self.nodes.append(helper.make_node(kind, inputs, outputs, **attributes))
        return outputs

    def constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32 if is_float(array.dtype) else np.int64)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self.constants:
            self.constants[key] = numpy_helper.from_array(array, next(self._names))
        return str(self.constants[key].name)

    def sizes(self, sizes: Sequence[Any]) -> str:
        """A vector of sizes, which may grow with the batch."""
        factors, rests = np.array([*map(self._linear, sizes)], np.int64).reshape(-1, 2).T
        if not factors.any():
            return self.constant(rests)
        scaled = self.op("Mul", self.constant(factors), self._batch_size)
        return self.op("Add", scaled, self.constant(rests))

    def _linear(self, size: Any) -> tuple[int, int]:
        """(a, b) such that the size is a × batch + b."""
        if is_fixed(size):
            return 0, size
        # JAX has no public way to read a symbolic size, but prints one as `3*batch - 1`.
        if term := re.fullmatch(rf"(?:(\d+)\*)?{self._batch}( [+-] \d+)?", str(size)):
            factor = int(term[1] or 1)
            return factor, size - factor * self._batch
        raise NotImplementedError(f"an array of the size {size}")

    def reshape(self, x: str, shape: Sequence[Any]) -> str:
        known = [size if is_fixed(size) else -1 for size in shape]
        simple = known.count(-1) <= 1 and 0 not in known
        return self.op("Reshape", x, self.sizes(known if simple else shape), allowzero=1)

    def transpose(self, x: str, order: Sequence[Any]) -> str:
        axes = [int(axis) for axis in order]
        return x if axes == sorted(axes) else self.op("Transpose", x, perm=axes)

    def cast(self, x: str, to: int) -> str:
        return self.op("Cast", x, to=to)

    def loop(
        self,
        state: Sequence[str],
        types: Sequence[int],
        goes_on: Callable[[Sequence[str]], str],
        step: Callable[[Sequence[str]], Sequence[str]],
    ) -> list[str]:
        first = self.cast(goes_on(state), TensorProto.BOOL)
        outside = self.nodes, self._made
        self.nodes, self._made = [], dict(self._made)
        count, condition, *before = itertools.islice(self._names, len(state) + 2)
        after = step(before)
        results = [self.cast(goes_on(after), TensorProto.BOOL), *after]
        # A body's outputs must be its own, and distinct.
        results = [self.node("Identity", [each], 1)[0] for each in results]
        info, kinds = helper.make_tensor_value_info, [TensorProto.BOOL, *types]
        inputs = [info(count, TensorProto.INT64, []), info(condition, TensorProto.BOOL, [])]
        inputs += [info(name, kind, None) for name, kind in zip(before, types, strict=True)]
        outputs = [info(name, kind, None) for name, kind in zip(results, kinds, strict=True)]
        body = helper.make_graph(self.nodes, f"{count}_body", inputs, outputs)
        self.nodes, self._made = outside
        return self.node("Loop", ["", first, *state], len(state), body=body)
