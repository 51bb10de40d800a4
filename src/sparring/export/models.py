"""One generation as the server runs it, and the trial that shows whether it answers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sparring.common.errors import SparringError

Arrays = dict[str, np.ndarray]

DATATYPES: dict[np.dtype, str] = {
    np.dtype(bool): "BOOL",
    **{np.dtype(f"float{bits}"): f"FP{bits}" for bits in (16, 32, 64)},
    **{np.dtype(f"int{bits}"): f"INT{bits}" for bits in (8, 16, 32, 64)},
    **{np.dtype(f"uint{bits}"): f"UINT{bits}" for bits in (8, 16, 32, 64)},
}
"""The types that can be served, with their names in the Open Inference Protocol."""
TEXT = np.dtype(object)
"""Of the server's own `episode` and `decision`."""


class Spec(NamedTuple):
    shape: tuple[int, ...]
    """Without the batch axis. An output's size is -1 where the model does not declare it."""
    dtype: np.dtype

    def __str__(self) -> str:
        return f"{DATATYPES[self.dtype]} [{', '.join(map(str, ['batch', *self.shape]))}]"


def specs_of(arrays: Mapping[str, Any]) -> dict[str, Spec]:
    return {name: Spec(array.shape[1:], array.dtype) for name, array in arrays.items()}


@dataclass(frozen=True)
class Model:
    generation: int
    platform: str
    inputs: dict[str, Spec]
    outputs: dict[str, Spec]
    first_carry: Arrays  # [1, ...]
    """The inputs that are memory, at the start of an episode. Each is also an output."""
    run: Callable[[Arrays], Arrays]
    """For a batch of any size up to the server's limit."""
    acts: str | None = None
    """`greedy`, `sampled` or `exploring`, if that is known."""

    def answer(self, inputs: Arrays) -> Arrays:
        """Runs the model, and refuses outputs that no client could act on."""
        rows, outputs = len(next(iter(inputs.values()))), self.run(inputs)
        for name, array in outputs.items():
            if array.shape[:1] != (rows,):
                raise SparringError(f"'{name}' has the shape {array.shape} for {rows} rows.")
            if array.dtype.kind != "f" or np.isfinite(array).all():
                continue
            if np.isnan(array).any():
                raise SparringError(f"'{name}' came out as NaN.")
            # A masked logit may be infinite, but an action may not.
            if name.partition("/")[0] in ("action", "actions"):
                raise SparringError(f"'{name}' came out as infinite.")
        return outputs


def answer_fault(model: Model, batches: Sequence[int] = (1, 3)) -> str | None:
    """Why the model cannot take the first two steps of an episode, in batches of these sizes.

    Made-up inputs may be outside what a sound model takes, so one kind that works is enough.
    """
    random, faults = np.random.default_rng(0), []

    def drawn(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        values = random.random(shape)
        return (values if dtype.kind == "f" else values.round()).astype(dtype)

    for fill in (np.ones, drawn, np.zeros):
        try:
            for rows in batches:
                seen = {k: fill((rows, *s.shape), s.dtype) for k, s in model.inputs.items()}
                carry = {key: first.repeat(rows, 0) for key, first in model.first_carry.items()}
                for _ in range(2):
                    outputs = model.answer(seen | carry)
                    carry = {key: outputs[key] for key in carry}
        except Exception as error:  # noqa: BLE001 (the runtimes' errors share no other base class)
            faults.append(f"On a batch of {rows}: {str(error).strip() or repr(error)}")
        else:
            return None
    return faults[0]


def tensor_differences(old: Model, new: Model) -> list[str]:
    """What a client of `old` would find changed in `new`."""

    def alike(a: Spec, b: Spec) -> bool:
        sizes = zip(a.shape, b.shape, strict=False)
        same_kind = (a.dtype, len(a.shape)) == (b.dtype, len(b.shape))
        return same_kind and all(x == y or -1 in (x, y) for x, y in sizes)

    found = []
    for role, was, now in (("input", old.inputs, new.inputs), ("output", old.outputs, new.outputs)):
        for name in was | now:
            if name not in was or name not in now:
                found.append(f"the {role} '{name}' is {'gone' if name in was else 'new'}")
            elif not alike(was[name], now[name]):
                found.append(f"the {role} '{name}' was {was[name]} and is {now[name]}")
    return found
