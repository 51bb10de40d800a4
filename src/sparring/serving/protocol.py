"""The bodies of the Open Inference Protocol (KServe's v2), with its binary tensors."""

import math
from collections.abc import Iterable
from typing import Annotated, Any, NamedTuple, NotRequired

import numpy as np
from pydantic import Field, NonNegativeInt, TypeAdapter, ValidationError
from pydantic_core import to_json
from typing_extensions import TypedDict  # Before Python 3.12, pydantic refuses typing's.

from sparring.common.errors import InputError
from sparring.export.exploring import EPISODE, Exploring
from sparring.export.models import DATATYPES, TEXT, Arrays, Model, Spec
from sparring.serving import json_tensors

JSON_LENGTH = "Inference-Header-Content-Length"
"""The header that says where a body's JSON ends and its binary tensors begin."""
_DTYPES = {name: dtype for dtype, name in DATATYPES.items()}
_NAMES = DATATYPES | {TEXT: "BYTES"}
_RESET, _EPISODE = Spec((), np.dtype(bool)), Spec((), TEXT)
_LONGEST_EPISODE = 256
"""The bytes of an episode's name."""
_SPARE_BYTES, _BYTES_PER_TENSOR, _BYTES_PER_VALUE = 1 << 16, 1 << 10, 128
"""These limits are generous, since JSON may be indented."""
_SMALL_BYTES = 2048
"""JSON up to this size cannot take much memory, and is quicker to parse whole."""


class _Parameters(TypedDict, total=False):
    binary_data_size: NonNegativeInt
    binary_data: bool
    binary_data_output: bool
    actions: Any


class _Input(TypedDict):
    name: str
    shape: Annotated[list[NonNegativeInt], Field(fail_fast=True)]
    datatype: str
    data: NotRequired[Any]
    """The list or, in a large request, the mark that `json_tensors` left in its place."""
    parameters: NotRequired[_Parameters | None]


class _Output(TypedDict):
    name: str
    parameters: NotRequired[_Parameters | None]


class _Body(TypedDict):
    inputs: Annotated[list[_Input], Field(fail_fast=True)]
    id: NotRequired[str | None]
    outputs: NotRequired[Annotated[list[_Output], Field(fail_fast=True)] | None]
    parameters: NotRequired[_Parameters | None]
    actions: NotRequired[Any]


_read_body = TypeAdapter(_Body).validator.validate_json


class Request(NamedTuple):
    id: str | None
    inputs: Arrays  # [rows, ...]
    rows: int
    outputs: dict[str, bool]
    """Each output that is wanted is True if it is wanted as binary."""
    episodes: list[bytes] | None = None
    """The name of each row's episode, which is empty for a row without one."""


def metadata(name: str, model: Model, versions: list[int]) -> dict[str, Any]:
    def listed(specs: dict[str, Spec]) -> list[dict[str, Any]]:
        return [
            {"name": key, "datatype": _NAMES[spec.dtype], "shape": [-1, *spec.shape]}
            for key, spec in specs.items()
        ]

    return {
        "name": name,
        "versions": [str(version) for version in versions],
        "platform": model.platform,
        "inputs": listed(_accepted(model)),
        "outputs": listed(model.outputs),
    }


def largest_request(model: Model, most_rows: int) -> int:
    """More bytes than any request that this model could answer."""
    values = most_rows * sum(math.prod(spec.shape) for spec in _accepted(model).values())
    return _largest_envelope(model, most_rows) + values * _BYTES_PER_VALUE


def _largest_envelope(model: Model, most_rows: int) -> int:
    names = 2 * _LONGEST_EPISODE * most_rows * isinstance(model, Exploring)
    return names + _SPARE_BYTES + _BYTES_PER_TENSOR * (len(model.inputs) + len(model.outputs))


def read_request(body: bytes, json_length: str | None, model: Model, most_rows: int) -> Request:
    """The model's inputs, whole: memory that was left out or reset is a new episode's."""
    end = len(body)
    if json_length is not None:
        if not (json_length.isdecimal() and len(json_length) < 20 and int(json_length) <= end):
            raise InputError(f"{JSON_LENGTH} must be a number of bytes, up to the body's {end}.")
        end = int(json_length)
    if end <= _SMALL_BYTES:
        envelope, lists = body[:end], None
    else:
        envelope, lists = json_tensors.cut_out_data(body, end, _largest_envelope(model, most_rows))
    try:
        asked: _Body = _read_body(envelope)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "The body"
        raise InputError(f"{where}: {first['msg']}.") from error

    _require_its_way(asked, model)
    accepted = _accepted(model)
    sent: dict[str, _Input] = {}
    for tensor in asked["inputs"]:
        name = tensor["name"]
        if name not in accepted or name in sent:
            problem = "comes twice" if name in sent else "is unknown"
            raise InputError(f"The input '{name}' {problem}. Use: {', '.join(accepted)}.")
        _require_form(tensor, accepted[name])
        sent[name] = tensor
        if (size := (tensor.get("parameters") or {}).get("binary_data_size")) is not None:
            tensor["data"], end = memoryview(body)[end : end + size], end + size
        elif lists is not None and accepted[name] is not _EPISODE:
            tensor["data"] = lists.get(str(tensor.get("data")), b"[]")
    if end != len(body):
        raise InputError(f"The request accounts for {end} bytes, but its body has {len(body)}.")
    rows = _rows(sent, model, most_rows)
    wanted = _wanted(asked, model)
    episodes = None
    if accepted.get(EPISODE) is _EPISODE and EPISODE in sent:
        episodes = _episodes(sent.pop(EPISODE).get("data"), rows)
    inputs = {name: _array(tensor, accepted[name]) for name, tensor in sent.items()}
    _fill_memory(inputs, model, rows)
    return Request(asked.get("id"), inputs, rows, wanted, episodes)


def write_answer(name: str, generation: int, asked: Request, outputs: Arrays) -> list[bytes]:
    """The JSON, and then each binary tensor."""
    tensors, raw = [], []
    for key, binary in asked.outputs.items():
        array = outputs[key]
        tensor: dict[str, Any] = {
            "name": key,
            "shape": array.shape,
            "datatype": _NAMES[array.dtype],
        }
        if binary:
            raw.append(_packed(array) if array.dtype == TEXT else array.tobytes())
            tensor["parameters"] = {"binary_data_size": len(raw[-1])}
        else:
            tensor["data"] = data = (array.ravel() if array.ndim > 1 else array).tolist()
            # JSON has no infinity, so a masked logit becomes the least number of its type.
            if array.dtype.kind == "f" and not math.isfinite(sum(data)):
                limits = np.finfo(array.dtype)
                tensor["data"] = array.clip(limits.min, limits.max).ravel().tolist()
        tensors.append(tensor)
    answer = {
        "model_name": name,
        "model_version": str(generation),
        "id": asked.id or "",
        # KServe's client drops model_version from a binary answer.
        "parameters": {"generation": generation},
        "outputs": tensors,
    }
    return [to_json(answer), *raw]


def _packed(texts: np.ndarray) -> bytes:
    return b"".join(len(data).to_bytes(4, "little") + data for data in map(str.encode, texts))


def _accepted(model: Model) -> dict[str, Spec]:
    inputs = {"reset": _RESET} | model.inputs if model.first_carry else model.inputs
    return inputs | {EPISODE: _EPISODE} if isinstance(model, Exploring) else inputs


def _require_its_way(asked: _Body, model: Model) -> None:
    for wanted in (asked.get("actions"), (asked.get("parameters") or {}).get("actions")):
        if wanted is None or wanted == model.acts:
            continue
        why = "this agent has only its own way of acting"
        if model.acts:
            key = "production" if isinstance(model, Exploring) else "evaluate.actions"
            why = f"this agent's actions are '{model.acts}', as its recipe's `{key}` says"
        raise InputError(f"A request cannot ask for {wanted!r:.40} actions: {why}. Leave it out.")


def _episodes(data: Any, rows: int) -> list[bytes]:
    """The data is a JSON list, or a binary tensor in which each name follows its length."""
    names: list[Any] = []
    if isinstance(data, list):
        listed = (each[0] if isinstance(each, list) and len(each) == 1 else each for each in data)
        names = [each.encode() if isinstance(each, str) else None for each in listed]
    while isinstance(data, memoryview) and data and len(names) <= rows:
        end = 4 + int.from_bytes(data[:4], "little")
        names.append(bytes(data[4:end]) if end <= len(data) else None)
        data = data[end:]
    if len(names) != rows or any(name is None or len(name) > _LONGEST_EPISODE for name in names):
        raise InputError(
            f"'{EPISODE}' must hold a text for each of the {rows} rows, of at most "
            f"{_LONGEST_EPISODE} bytes."
        )
    return names


def _require_form(tensor: _Input, spec: Spec) -> None:
    name, shape = tensor["name"], tensor["shape"]
    # MLServer's codec sends a batch of scalars as a column.
    if not shape or tuple(shape[1:]) not in (spec.shape, spec.shape or (1,)):
        expected = ", ".join(map(str, ["batch", *spec.shape]))
        raise InputError(f"'{name}' must have the shape [{expected}], but has {shape}.")
    if tensor["datatype"] not in (("BYTES",) if spec is _EPISODE else _DTYPES):
        raise InputError(
            f"'{name}' has the datatype {tensor['datatype']}. Use {_NAMES[spec.dtype]}."
        )


def _rows(sent: dict[str, _Input], model: Model, most_rows: int) -> int:
    first = model.first_carry
    fresh = first.keys().isdisjoint(sent)
    if missing := [key for key in model.inputs if not (key in sent or (fresh and key in first))]:
        hint = " Send all of the memory, or none to start an episode." * (missing[0] in first)
        raise InputError(f"The request lacks the input '{missing[0]}'.{hint}")
    rows, *others = sorted({tensor["shape"][0] for tensor in sent.values()}) or [0]
    if others:
        raise InputError(f"All inputs need one batch size, but have {rows} and {others[0]}.")
    if not 1 <= rows <= most_rows:
        raise InputError(f"A request holds 1 to {most_rows} rows (--max-batch), not {rows}.")
    return rows


def _array(tensor: _Input, spec: Spec) -> np.ndarray:
    name, shape = tensor["name"], tensor["shape"]
    try:
        parts = [_converted(name, values, spec.dtype) for values in _pieces(tensor)]
        return (np.concatenate(parts) if parts[1:] else parts[0]).reshape(shape[0], *spec.shape)
    except ValueError as error:
        raise InputError(
            f"The data of '{name}' must be the {math.prod(shape)} values of its shape {shape}."
        ) from error


def _pieces(tensor: _Input) -> Iterable[np.ndarray]:
    """The data may be a JSON list, the text of one, or a view of a binary tensor."""
    data: object = tensor.get("data", [])
    if isinstance(data, list):
        return [np.array(data)]
    count, sent = math.prod(tensor["shape"]), _DTYPES[tensor["datatype"]]
    if isinstance(data, memoryview) and len(data) == count * sent.itemsize:
        return [np.frombuffer(data, np.uint8 if sent.kind == "b" else sent)]
    if isinstance(data, bytes):
        return json_tensors.pieces(data, count)
    raise ValueError("the values do not fill the shape")


def _converted(name: str, values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if values.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            array = values.astype(dtype)
        # Floats may lose digits, but pixels that were scaled to 0..1 must not be rounded to bytes.
        exact = np.isfinite(array) if dtype.kind == "f" else array == values
        if np.count_nonzero(exact) == array.size:
            return array
    raise InputError(f"'{name}' must hold finite numbers that fit {DATATYPES[dtype]}.")


def _fill_memory(inputs: Arrays, model: Model, rows: int) -> None:
    reset = None if "reset" in model.inputs else inputs.pop("reset", None)
    for key, start in model.first_carry.items():
        if key not in inputs:
            inputs[key] = start.repeat(rows, axis=0)
        elif reset is not None:
            inputs[key][reset] = start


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
