"""How much arithmetic a network does, which is known without compiling it."""

import math
from collections.abc import Callable
from typing import Any

import jax


def operations(function: Callable[..., Any], *arguments: Any) -> int:
    """The multiplications and additions in a function's matrix products and convolutions."""
    return _counted(jax.make_jaxpr(function)(*arguments))


def _counted(jaxpr: Any) -> int:
    total = 0
    for equation in jaxpr.eqns:
        name, options = equation.primitive.name, equation.params
        if name == "dot_general":
            (summed, _), _ = options["dimension_numbers"]
            terms = math.prod(equation.invars[0].aval.shape[axis] for axis in summed)
        elif name == "conv_general_dilated":
            kernel = equation.invars[1].aval
            terms = kernel.size // kernel.shape[options["dimension_numbers"].rhs_spec[0]]
        else:
            inner = sum(_counted(each) for each in options.values() if hasattr(each, "eqns"))
            total += inner * options.get("length", 1)
            continue
        total += 2 * terms * equation.outvars[0].aval.size
    return total
