"""The bodies of the Open Inference Protocol (KServe's v2), with its binary tensors."""

import math
from typing import Any, NamedTuple, NotRequired

import numpy as np
from pydantic import NonNegativeInt, TypeAdapter, ValidationError
from pydantic_core import to_json
from typing_extensions import TypedDict  # Before Python 3.12, pydantic refuses typing's.

from sparring.errors import InputError
from sparring.export.models import DATATYPES, Arrays, Model, Spec

JSON_LENGTH = "Inference-Header-Content-Length"
"""The header that says where a body's JSON ends and its binary tensors begin."""
_DTYPES = {name: dtype for dtype, name in DATATYPES.items()}
_RESET = Spec((), np.dtype(bool))


class _Parameters(TypedDict, total=False):
    binary_data_size: NonNegativeInt
    binary_data: bool
    binary_data_output: bool


class _Input(TypedDict):
    name: str
    shape: list[NonNegativeInt]
    datatype: str
    data: NotRequired[list[Any] | None]
    parameters: NotRequired[_Parameters | None]


class _Output(TypedDict):
    name: str
    parameters: NotRequired[_Parameters | None]


class _Body(TypedDict):
    inputs: list[_Input]
    id: NotRequired[str | None]
    outputs: NotRequired[list[_Output] | None]
    parameters: NotRequired[_Parameters | None]


_read_body = TypeAdapter(_Body).validator.validate_json


class Request(NamedTuple):
    id: str | None
    inputs: Arrays  # [rows, ...]
    rows: int
    outputs: dict[str, bool]
    """Those that are wanted, and whether as binary."""


def metadata(name: str, model: Model, versions: list[int]) -> dict[str, Any]:
    def listed(specs: dict[str, Spec]) -> list[dict[str, Any]]:
        return [
            {"name": key, "datatype": DATATYPES[spec.dtype], "shape": [-1, *spec.shape]}
            for key, spec in specs.items()
        ]

    return {
        "name": name,
        "versions": [str(version) for version in versions],
        "platform": model.platform,
        "inputs": listed(_accepted(model)),
        "outputs": listed(model.outputs),
    }


def read_request(body: bytes, json_length: str | None, model: Model, most_rows: int) -> Request:
    """The model's inputs, whole: memory that was left out or reset is a new episode's."""
    end = len(body)
    if json_length is not None:
        if not (json_length.isdecimal() and len(json_length) < 20 and int(json_length) <= end):
            raise InputError(f"{JSON_LENGTH} must be a number of bytes, up to the body's {end}.")
        end = int(json_length)
    try:
        asked: _Body = _read_body(body[:end])
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "The body"
        raise InputError(f"{where}: {first['msg']}.") from error

    accepted, inputs = _accepted(model), {}
    for tensor in asked["inputs"]:
        name, raw = tensor["name"], None
        if name not in accepted or name in inputs:
            problem = "comes twice" if name in inputs else "is unknown"
            raise InputError(f"The input '{name}' {problem}. Use: {', '.join(accepted)}.")
        if (size := (tensor.get("parameters") or {}).get("binary_data_size")) is not None:
            raw, end = body[end : end + size], end + size
        inputs[name] = _array(tensor, raw, accepted[name])
    if end != len(body):
        raise InputError(f"The request accounts for {end} bytes, but its body has {len(body)}.")
    rows = _complete(inputs, model, most_rows)
    return Request(asked.get("id"), inputs, rows, _wanted(asked, model))


def write_answer(name: str, model: Model, asked: Request, outputs: Arrays) -> list[bytes]:
    """The JSON, and then each binary tensor."""
    tensors, raw = [], []
    for key, binary in asked.outputs.items():
        array = outputs[key]
        tensor: dict[str, Any] = {
            "name": key,
            "shape": array.shape,
            "datatype": DATATYPES[array.dtype],
        }
        if binary:
            raw.append(array.tobytes())
            tensor["parameters"] = {"binary_data_size": array.nbytes}
        else:
            tensor["data"] = array.ravel().tolist()
        tensors.append(tensor)
    answer = {
        "model_name": name,
        "model_version": str(model.generation),
        "id": asked.id or "",
        # KServe's client drops model_version from a binary answer.
        "parameters": {"generation": model.generation},
        "outputs": tensors,
    }
    return [to_json(answer), *raw]


def _accepted(model: Model) -> dict[str, Spec]:
    return {"reset": _RESET} | model.inputs if model.first_carry else model.inputs


def _array(tensor: _Input, raw: bytes | None, spec: Spec) -> np.ndarray:
    name, shape = tensor["name"], tensor["shape"]
    if not shape or tuple(shape[1:]) != spec.shape:
        expected = ", ".join(map(str, ["batch", *spec.shape]))
        raise InputError(f"'{name}' must have the shape [{expected}], but has {shape}.")
    if (sent := _DTYPES.get(tensor["datatype"])) is None:
        raise InputError(
            f"'{name}' has the datatype {tensor['datatype']}. Use {DATATYPES[spec.dtype]}."
        )
    try:
        values = np.array(tensor.get("data")) if raw is None else np.frombuffer(raw, sent)
        values = values.reshape(shape)
    except ValueError as error:
        raise InputError(
            f"The data of '{name}' must be the {math.prod(shape)} values of its shape {shape}."
        ) from error
    if values.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            array = values.astype(spec.dtype)
        # Floats may lose digits, but pixels that were scaled to 0..1 must not be rounded to bytes.
        exact = np.isfinite(array) if spec.dtype.kind == "f" else array == values
        if np.count_nonzero(exact) == array.size:
            return array
    raise InputError(f"'{name}' must hold finite numbers that fit {DATATYPES[spec.dtype]}.")


def _complete(inputs: Arrays, model: Model, most_rows: int) -> int:
    """Fills in the memory, and gives the number of rows."""
    first = model.first_carry
    fresh = first.keys().isdisjoint(inputs)
    if missing := [key for key in model.inputs if not (key in inputs or (fresh and key in first))]:
        hint = " Send all of the memory, or none to start an episode." * (missing[0] in first)
        raise InputError(f"The request lacks the input '{missing[0]}'.{hint}")
    rows, *others = sorted({len(array) for array in inputs.values()})
    if others:
        raise InputError(f"All inputs need one batch size, but have {rows} and {others[0]}.")
    if not 1 <= rows <= most_rows:
        raise InputError(f"A request holds 1 to {most_rows} rows (--max-batch), not {rows}.")
    reset = None if "reset" in model.inputs else inputs.pop("reset", None)
    for key, start in first.items():
        if fresh:
            inputs[key] = start.repeat(rows, axis=0)
        elif reset is not None:
            inputs[key][reset] = start
    return rows


def _wanted(asked: _Body, model: Model) -> dict[str, bool]:
    binary = (asked.get("parameters") or {}).get("binary_data_output", False)
    if not (outputs := asked.get("outputs")):
        return dict.fromkeys(model.outputs, binary)
    wanted = {
        each["name"]: (each.get("parameters") or {}).get("binary_data", binary) for each in outputs
    }
    if unknown := wanted.keys() - model.outputs.keys():
        raise InputError(f"There is no output '{min(unknown)}'. Use: {', '.join(model.outputs)}.")
    return wanted
