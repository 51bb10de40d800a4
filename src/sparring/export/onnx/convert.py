"""From a jaxpr to ONNX nodes, by a rule for each primitive that networks act with.

Integers are computed in 64 bits. Casts and the narrow or unsigned types wrap as in JAX, but int32
arithmetic does not overflow here.
"""

import string
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal
from jax.interpreters.partial_eval import dce_jaxpr
from onnx import TensorProto

from sparring.export.onnx.graph import Graph, inner_type, is_fixed, is_float
from sparring.export.onnx.indexing import positions

Rule = Callable[..., str | Sequence[str]]
"""`(graph, equation, *inputs)`, giving the equation's output or outputs."""
RULES: dict[str, Rule] = {}
BOOL, INT = TensorProto.BOOL, TensorProto.INT64


def call(g: Graph, function: Callable[..., Any], shapes: Any, inputs: Sequence[str]) -> list[str]:
    """Adds a JAX function of arguments with these `shapes`, whose leaves are the `inputs`."""
    closed = jax.make_jaxpr(function)(*shapes)
    # What no output needs, such as a key that is split and not used, needs no rule.
    live, _ = dce_jaxpr(closed.jaxpr, [True] * len(closed.out_avals), instantiate=True)
    return _inline(g, ClosedJaxpr(live, closed.consts), inputs)


def _inline(g: Graph, program: Any, inputs: Sequence[str]) -> list[str]:
    jaxpr, consts = getattr(program, "jaxpr", program), getattr(program, "consts", ())
    names = dict(zip(jaxpr.invars, inputs, strict=True))
    constants = dict(zip(jaxpr.constvars, consts, strict=True))

    def read(var: Any) -> str:
        if isinstance(var, Literal):
            return g.constant(np.asarray(var.val, _type(var).dtype))
        return names[var] if var in names else g.constant(constants[var])

    for e in jaxpr.eqns:
        if (rule := RULES.get(e.primitive.name)) is None:
            raise NotImplementedError(f"JAX's operation '{e.primitive.name}'")
        results = rule(g, e, *map(read, e.invars))
        names.update(
            zip(e.outvars, [results] if isinstance(results, str) else results, strict=True)
        )
    return [read(var) for var in jaxpr.outvars]


def _rule(*primitives: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(primitives, rule))
        return rule

    return register


def _type(var: Any) -> Any:
    return var.aval


def _in(e: JaxprEqn, index: int = 0) -> Any:
    return e.invars[index].aval


def _out(e: JaxprEqn) -> Any:
    return e.outvars[0].aval


def _require(holds: bool, e: JaxprEqn) -> None:
    if not holds:
        raise NotImplementedError(f"this form of JAX's operation '{e.primitive.name}'")


def _as_jax(function: Callable[..., Any], g: Graph, e: JaxprEqn, *inputs: str) -> list[str]:
    shapes = [jax.ShapeDtypeStruct(_type(var).shape, _type(var).dtype) for var in e.invars]
    return call(g, function, shapes, inputs)


# Entry by entry

_SAME_NAME = "abs add ceil cos erf exp floor log max min mul neg pow sign sin sqrt sub tanh"
_ALIKE = {name: name.capitalize() for name in _SAME_NAME.split()}
_ALIKE |= {"add_any": "Add"}
_COMPARISONS = {
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
}
_IN_SIMPLER_TERMS: dict[str, Callable[..., Any]] = {
    "ne": lambda x, y: ~(x == y),
    "logistic": lambda x: 1 / (1 + jnp.exp(-x)),  # onnxruntime's Sigmoid is 0 from -20 down.
    "square": lambda x: x * x,
    "rsqrt": lambda x: 1 / jnp.sqrt(x),
    "erfc": lambda x: 1 - jax.lax.erf(x),
    "expm1": lambda x: jnp.exp(x) - 1,
    "log1p": lambda x: jnp.log(1 + x),
    "is_finite": lambda x: jnp.abs(x) < jnp.inf,
    "clamp": lambda low, x, high: jnp.minimum(jnp.maximum(x, low), high),
    "population_count": lambda x: (
        (x[..., None] >> np.arange(8 * x.dtype.itemsize, dtype=x.dtype)) & 1
    ).sum(-1, x.dtype),
    "stop_gradient": lambda x: x,
    "copy": lambda x: x,
}
RULES |= {name: partial(_as_jax, function) for name, function in _IN_SIMPLER_TERMS.items()}


def _wrapped(g: Graph, x: str, dtype: np.dtype) -> str:
    """The whole numbers `x` modulo the range of their type."""
    if dtype.itemsize == 8:
        return x
    info = np.iinfo(dtype)
    low, mask = g.constant(info.min), g.constant(info.max - info.min)
    return g.op("Add", g.op("BitwiseAnd", g.op("Sub", x, low), mask), low)


@_rule(*_ALIKE)
def _alike(g: Graph, e: JaxprEqn, *inputs: str) -> str:
    result, dtype = g.op(_ALIKE[e.primitive.name], *inputs), _out(e).dtype
    return _wrapped(g, result, dtype) if dtype.kind in "iu" and dtype != np.int32 else result


@_rule(*_COMPARISONS)
def _compare(g: Graph, e: JaxprEqn, x: str, y: str) -> str:
    return g.cast(g.op(_COMPARISONS[e.primitive.name], x, y), INT)


@_rule("and", "or", "xor")
def _bitwise(g: Graph, e: JaxprEqn, x: str, y: str) -> str:
    return g.op(f"Bitwise{e.primitive.name.capitalize()}", x, y)


@_rule("not")
def _not(g: Graph, e: JaxprEqn, x: str) -> str:
    return g.op("Sub", g.constant(~np.zeros((), _out(e).dtype)), x)


@_rule("shift_left", "shift_right_logical")
def _shift(g: Graph, e: JaxprEqn, *inputs: str) -> str:
    _require(_out(e).dtype.kind == "u", e)
    direction = "LEFT" if e.primitive.name == "shift_left" else "RIGHT"
    shifted = g.op(
        "BitShift", *(g.cast(x, TensorProto.UINT64) for x in inputs), direction=direction
    )
    return g.op("BitwiseAnd", g.cast(shifted, INT), g.constant(np.iinfo(_out(e).dtype).max))


@_rule("div", "rem")
def _divide(g: Graph, e: JaxprEqn, x: str, y: str) -> str:
    """onnxruntime fails on a whole number over zero, even where the result is not used."""
    is_quotient, dtype = e.primitive.name == "div", _out(e).dtype
    divide = partial(g.op, "Div") if is_quotient else partial(g.op, "Mod", fmod=1)
    if is_float(dtype):
        return divide(x, y)
    by_zero = g.op("Equal", y, g.constant(0))
    result = divide(x, g.op("Where", by_zero, g.constant(1), y))
    return g.op("Where", by_zero, g.constant(~np.zeros((), dtype)) if is_quotient else x, result)


@_rule("round")
def _round(g: Graph, e: JaxprEqn, x: str) -> str:
    _require(e.params["rounding_method"] == jax.lax.RoundingMethod.TO_NEAREST_EVEN, e)
    return g.op("Round", x)


@_rule("integer_pow")
def _power(g: Graph, e: JaxprEqn, x: str) -> str:
    return g.op("Pow", x, g.constant(np.asarray(e.params["y"], _out(e).dtype)))


@_rule("convert_element_type")
def _convert(g: Graph, e: JaxprEqn, x: str) -> str:
    source, target = _in(e).dtype, _out(e).dtype
    if target.kind == "b":
        return g.cast(g.cast(x, BOOL), INT)
    if is_float(target):
        return x if is_float(source) else g.cast(x, inner_type(target))
    if not is_float(source):
        return x if np.can_cast(source, target) else _wrapped(g, x, target)
    # JAX saturates, and takes NaN for 0. Doubles hold the ends of the 32-bit types exactly.
    x = g.op("Where", g.op("IsNaN", x), g.constant(0.0), x)
    info = np.iinfo(target)
    ends = g.constant(info.min), g.constant(min(info.max, 2**63 - 1024))
    return g.cast(g.op("Clip", *(g.cast(each, TensorProto.DOUBLE) for each in (x, *ends))), INT)


@_rule("select_n")
def _select(g: Graph, e: JaxprEqn, which: str, chosen: str, *cases: str) -> str:
    for number, case in enumerate(cases, 1):
        chosen = g.op("Where", g.op("Equal", which, g.constant(number)), case, chosen)
    return chosen


# Shapes


@_rule("reshape", "squeeze")
def _reshape(g: Graph, e: JaxprEqn, x: str) -> str:
    order = e.params["dimensions"] if e.primitive.name == "reshape" else None
    return g.reshape(g.transpose(x, order or ()), _out(e).shape)


@_rule("transpose")
def _transpose(g: Graph, e: JaxprEqn, x: str) -> str:
    return g.transpose(x, e.params["permutation"])


def _spread(g: Graph, x: str, sizes: dict[int, Any], shape: Sequence[Any]) -> str:
    """`sizes` has the axes of `shape` that `x` already has."""
    own = [sizes.get(axis, 1) for axis in range(len(shape))]
    x = g.reshape(x, own)
    return x if own == list(shape) else g.op("Expand", x, g.sizes(shape))


@_rule("broadcast_in_dim")
def _broadcast(g: Graph, e: JaxprEqn, x: str) -> str:
    sizes = dict(zip(e.params["broadcast_dimensions"], _in(e).shape, strict=True))
    return _spread(g, x, sizes, _out(e).shape)


@_rule("dim_as_value")
def _size(g: Graph, e: JaxprEqn) -> str:
    return g.reshape(g.sizes([e.params["dim"]]), ())


@_rule("iota")
def _iota(g: Graph, e: JaxprEqn) -> str:
    axis, shape = e.params["dimension"], _out(e).shape
    counted = g.op("Range", g.constant(0), g.reshape(g.sizes([shape[axis]]), ()), g.constant(1))
    return _spread(g, g.cast(counted, inner_type(_out(e).dtype)), {axis: shape[axis]}, shape)


@_rule("concatenate")
def _concatenate(g: Graph, e: JaxprEqn, *parts: str) -> str:
    return g.op("Concat", *parts, axis=e.params["dimension"])


@_rule("stack")
def _stack(g: Graph, e: JaxprEqn, *parts: str) -> str:
    axis = e.params["axis"]
    return g.op("Concat", *(g.op("Unsqueeze", x, g.sizes([axis])) for x in parts), axis=axis)


@_rule("unstack")
def _unstack(g: Graph, e: JaxprEqn, x: str) -> list[str]:
    axis = e.params["axis"]
    return [g.op("Gather", x, g.constant(row), axis=axis) for row in range(len(e.outvars))]


@_rule("split")
def _split(g: Graph, e: JaxprEqn, x: str) -> list[str]:
    return g.node("Split", [x, g.sizes(e.params["sizes"])], len(e.outvars), axis=e.params["axis"])


@_rule("slice")
def _slice(g: Graph, e: JaxprEqn, x: str) -> str:
    p, rank = e.params, _in(e).ndim
    parts = p["start_indices"], p["limit_indices"], range(rank), p["strides"] or [1] * rank
    return g.op("Slice", x, *map(g.sizes, parts))


@_rule("rev")
def _reverse(g: Graph, e: JaxprEqn, x: str) -> str:
    axes = e.params["dimensions"]
    back = g.sizes([-1] * len(axes))
    return g.op("Slice", x, back, g.sizes([-(2**62)] * len(axes)), g.sizes(axes), back)


@_rule("pad")
def _pad(g: Graph, e: JaxprEqn, x: str, value: str) -> str:
    before, after, between = zip(*e.params["padding_config"], strict=True)
    _require(not any(between), e)
    return g.op("Pad", x, g.sizes(before + after), value)


# Indexing


def _window(g: Graph, e: JaxprEqn, x: str, start: str, axes: Sequence[int]) -> str:
    """One window, which is moved inside the operand if it juts out."""
    sizes = e.params["slice_sizes"]
    room = g.sizes([_in(e).shape[axis] - sizes[axis] for axis in axes])
    start = g.op("Min", g.op("Max", start, g.constant(0)), room)
    end = g.op("Add", start, g.sizes([sizes[axis] for axis in axes]))
    x = g.op("Slice", x, start, end, g.sizes(axes))
    return g.reshape(g.op("Slice", x, g.sizes([0] * len(sizes)), g.sizes(sizes)), _out(e).shape)


def _positions(g: Graph, e: JaxprEqn, indices: str, shape: Sequence[Any]) -> tuple[str, str | None]:
    """And, if windows that jut out are dropped, which do not."""
    numbers = e.params["dimension_numbers"]
    find = partial(positions, operand_shape=_in(e).shape, shape=shape, numbers=numbers)
    where, inside = call(g, find, [jax.ShapeDtypeStruct(_in(e, 1).shape, "int32")], [indices])
    drops = e.params["mode"] == jax.lax.GatherScatterMode.FILL_OR_DROP
    return where, g.cast(inside, BOOL) if drops else None


@_rule("dynamic_slice")
def _dynamic_slice(g: Graph, e: JaxprEqn, x: str, *starts: str) -> str:
    start = g.op("Concat", *(g.reshape(each, [1]) for each in starts), axis=0)
    return _window(g, e, x, start, range(len(starts)))


@_rule("gather")
def _gather(g: Graph, e: JaxprEqn, x: str, indices: str) -> str:
    if _in(e, 1).ndim == 1 and e.params["mode"] != jax.lax.GatherScatterMode.FILL_OR_DROP:
        return _window(g, e, x, indices, e.params["dimension_numbers"].start_index_map)
    where, inside = _positions(g, e, indices, _out(e).shape)
    found = g.op("Gather", g.reshape(x, [_in(e).size]), where)
    if inside is None:
        return found
    fill = g.constant(np.asarray(e.params["fill_value"], _out(e).dtype))
    return g.op("Where", inside, found, fill)


@_rule("scatter", "scatter-add", "scatter-mul", "scatter-max", "scatter-min")
def _scatter(g: Graph, e: JaxprEqn, x: str, indices: str, updates: str) -> str:
    size, count = _in(e).size, _in(e, 2).size
    where, inside = _positions(g, e, indices, _in(e, 2).shape)
    if inside is not None:  # What is dropped goes to a spare entry at the end.
        where = g.op("Where", inside, where, g.sizes([size]))
    spared = g.op("Pad", g.reshape(x, [size]), g.sizes([0, 1]))
    flat = g.reshape(where, [count]), g.reshape(updates, [count])
    done = g.op("ScatterElements", spared, *flat, reduction=e.primitive.name[8:] or "none")
    return g.reshape(g.op("Slice", done, g.sizes([0]), g.sizes([size])), _out(e).shape)


# Reductions and products

_REDUCTIONS = {"sum": "Sum", "prod": "Prod", "max": "Max", "min": "Min", "or": "Max", "and": "Min"}


@_rule(*(f"reduce_{name}" for name in _REDUCTIONS))
def _reduce(g: Graph, e: JaxprEqn, x: str) -> str:
    name = e.primitive.name.removeprefix("reduce_")
    _require(name not in ("or", "and") or _out(e).dtype == bool, e)
    axes = g.sizes(e.params["axes"])
    return g.op(f"Reduce{_REDUCTIONS[name]}", x, axes, keepdims=0, noop_with_empty_axes=1)


@_rule("argmax", "argmin")
def _best(g: Graph, e: JaxprEqn, x: str) -> str:
    kind = "ArgMax" if e.primitive.name == "argmax" else "ArgMin"
    return g.op(kind, g.cast(x, TensorProto.FLOAT), axis=e.params["axes"][0], keepdims=0)


@_rule("cumsum", "cumprod", "cummax", "cummin")
def _cumulative(g: Graph, e: JaxprEqn, x: str) -> list[str]:
    joins = {"sum": jnp.add, "prod": jnp.multiply, "max": jnp.maximum, "min": jnp.minimum}
    options = {name: e.params[name] for name in ("axis", "reverse")}
    join = joins[e.primitive.name.removeprefix("cum")]

    def doubling(x: jax.Array, axis: int, reverse: bool) -> jax.Array:
        x = jnp.flip(x, axis) if reverse else x
        cut, size = partial(jax.lax.slice_in_dim, axis=axis), x.shape[axis]
        for reach in (2**n for n in range((size - 1).bit_length())):
            joined = join(cut(x, reach, size), cut(x, 0, size - reach))
            x = jnp.concatenate([cut(x, 0, reach), joined], axis)
        return jnp.flip(x, axis) if reverse else x

    _require(is_fixed(_in(e).shape[options["axis"]]), e)
    return _as_jax(partial(doubling, **options), g, e, x)


@_rule("dot_general")
def _product(g: Graph, e: JaxprEqn, x: str, y: str) -> str:
    (x_summed, y_summed), (x_shared, y_shared) = e.params["dimension_numbers"]
    rank = _in(e).ndim
    if (x_summed, y_summed, x_shared, _in(e, 1).ndim) == ((rank - 1,), (0,), (), 2):
        return g.op("MatMul", x, y)
    left = list(string.ascii_lowercase[:rank])
    right = list(string.ascii_lowercase[rank : rank + _in(e, 1).ndim])
    for ours, theirs in zip((*x_summed, *x_shared), (*y_summed, *y_shared), strict=True):
        right[theirs] = left[ours]
    free = [letter for letter in left + right if (letter in left) != (letter in right)]
    result = [left[axis] for axis in x_shared] + free
    return g.op("Einsum", x, y, equation="{},{}->{}".format(*map("".join, (left, right, result))))


def _pads(padding: Sequence[tuple[int, int]]) -> list[int]:
    return [int(side) for sides in zip(*padding, strict=True) for side in sides]


@_rule("conv_general_dilated")
def _convolve(g: Graph, e: JaxprEqn, x: str, kernel: str) -> str:
    p = e.params
    _require(set(p["lhs_dilation"]) == {1} == {p["batch_group_count"]}, e)
    x_axes, kernel_axes, out_axes = p["dimension_numbers"]
    out = g.op(
        "Conv",
        g.transpose(x, x_axes),
        g.transpose(kernel, kernel_axes),
        strides=p["window_strides"],
        pads=_pads(p["padding"]),
        dilations=p["rhs_dilation"],
        group=p["feature_group_count"],
    )
    return g.transpose(out, np.argsort(out_axes).tolist())


@_rule("reduce_window_max", "reduce_window_sum")
def _pool(g: Graph, e: JaxprEqn, x: str) -> str:
    """Of images with their channels last."""
    p, last = e.params, _in(e).ndim - 1
    window, strides = p["window_dimensions"], p["window_strides"]
    ends = (*window[::last], *strides[::last])
    _require({*ends, *p["base_dilation"], *p["window_dilation"]} == {1}, e)
    order = [0, last, *range(1, last)]
    options = {"kernel_shape": window[1:-1], "strides": strides[1:-1]}
    options["pads"], x = _pads(p["padding"][1:-1]), g.transpose(x, order)
    if e.primitive.name == "reduce_window_max":
        out = g.op("MaxPool", x, **options)
    else:
        mean = g.op("AveragePool", x, count_include_pad=1, **options)
        out = g.op("Mul", mean, g.constant(np.prod(window, dtype=float)))
    return g.transpose(out, np.argsort(order).tolist())


# Calls and loops


@_rule("jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2")
def _called(g: Graph, e: JaxprEqn, *inputs: str) -> list[str]:
    return _inline(g, e.params.get("jaxpr") or e.params["call_jaxpr"], inputs)


@_rule("optimization_barrier")
def _unchanged(g: Graph, e: JaxprEqn, *inputs: str) -> list[str]:
    return list(inputs)


@_rule("platform_index")
def _platform(g: Graph, e: JaxprEqn) -> str:
    return g.constant(_for_a_cpu(e.params["platforms"]))


def _for_a_cpu(platforms: Sequence[Sequence[str] | None]) -> int:
    return next(index for index, names in enumerate(platforms) if names is None or "cpu" in names)


@_rule("cond")
def _branch(g: Graph, e: JaxprEqn, which: str, *inputs: str) -> list[str]:
    if platforms := e.params.get("branches_platforms"):
        return _inline(g, e.params["branches"][_for_a_cpu(platforms)], inputs)
    results = [_inline(g, branch, inputs) for branch in e.params["branches"]]
    return [str(_select(g, e, which, *cases)) for cases in zip(*results, strict=True)]


@_rule("while")
def _while(g: Graph, e: JaxprEqn, *inputs: str) -> list[str]:
    p = e.params
    first, second = p["cond_nconsts"], p["cond_nconsts"] + p["body_nconsts"]
    return g.loop(
        inputs[second:],
        [inner_type(_type(var).dtype) for var in e.outvars],
        lambda state: _inline(g, p["cond_jaxpr"], [*inputs[:first], *state])[0],
        lambda state: _inline(g, p["body_jaxpr"], [*inputs[first:second], *state]),
    )


@_rule("scan")
def _scan(g: Graph, e: JaxprEqn, *inputs: str) -> list[str]:
    """Unrolled: when it acts, a sequence model scans a single step."""
    p = e.params
    _require(is_fixed(p["length"]) and 0 < p["length"] <= 1000, e)
    if "ft_in" in p:  # JAX 0.11 describes the inputs as a tree, and 0.10 counts them.
        fixed, carried, _ = (len(list(part)) for part in p["ft_in"].update(inputs).unpack())
    else:
        fixed, carried = p["num_consts"], p["num_carry"]
    carry, order = list(inputs[fixed : fixed + carried]), -1 if p["reverse"] else 1
    rows = []
    for step in range(p["length"])[::order]:
        now = [g.op("Gather", x, g.constant(step)) for x in inputs[fixed + carried :]]
        results = _inline(g, p["jaxpr"], [*inputs[:fixed], *carry, *now])
        carry = results[:carried]
        rows.append([g.op("Unsqueeze", y, g.sizes([0])) for y in results[carried:]])
    return carry + [g.op("Concat", *ys, axis=0) for ys in zip(*rows[::order], strict=True)]
