"""Loads a `policy.onnx`, for the server and for the trial of a challenger's export."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from sparring.common.errors import InputError, missing_extra
from sparring.export.models import DATATYPES, Arrays, Model, Spec
from sparring.store import folders
from sparring.store.exports import ONNX_FILE
from sparring.store.records.manifests import Manifest
from sparring.store.store import Store

PLATFORM = "onnx_onnxv1"
_NUMPY_NAMES = {"float": "float32", "double": "float64"}
_DTYPES = {dtype.name: dtype for dtype in DATATYPES}


def load_stored(store: Store, checkpoint: Manifest) -> Model:
    """The file in another program's folder, with weights beside it such as `policy.onnx.data`."""
    name, files = f"{checkpoint.line}@{checkpoint.generation}", folders.files_of(checkpoint)
    if ONNX_FILE not in files:
        raise InputError(
            f"{name} cannot be served: its folder has no {ONNX_FILE}. Have train.command write "
            "one there."
        )
    with tempfile.TemporaryDirectory(prefix="sparring-") as scratch:
        for file in files:
            if file.startswith(ONNX_FILE) and "/" not in file:
                with Path(scratch, file).open("w+b") as copy:
                    store.read_into(checkpoint.id, checkpoint.blobs[folders.FILES + file], copy)
        return load_model(name, checkpoint.generation or 0, Path(scratch, ONNX_FILE))


def load_model(name: str, generation: int, data: bytes | Path) -> Model:
    """An input `X` with an output `next_X` is memory, which starts as zeros."""
    try:
        import onnxruntime
    except ImportError as error:
        raise missing_extra(f"Running the {ONNX_FILE} of {name}", "onnx") from error
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # It would print each error that it also raises.
    # Idle threads would spin on the cores that read the requests.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        session = onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors share no other base class.
        cause = str(error).replace(f"{data.parent}/", "") if isinstance(data, Path) else error
        raise InputError(
            f"The {ONNX_FILE} of {name} cannot be loaded: {cause}\n"
            f"It must be a whole ONNX file, with its weights inside or in {ONNX_FILE}.data."
        ) from error
    inputs = {each.name: _spec(name, each, free=False) for each in session.get_inputs()}
    if not inputs:
        raise InputError(f"The {ONNX_FILE} of {name} has no input. Export it with one.")
    given = [each.name for each in session.get_outputs()]
    carry = {
        key: np.zeros((1, *spec.shape), spec.dtype)
        for key, spec in inputs.items()
        if f"next_{key}" in given
    }
    names = [key[5:] if key.startswith("next_") and key[5:] in carry else key for key in given]
    specs = [_spec(name, each, free=True) for each in session.get_outputs()]
    one_by_one = any(each.shape[0] == 1 for each in session.get_inputs())

    def run(batch: Arrays) -> Arrays:
        if not one_by_one:
            return dict(zip(names, session.run(None, batch), strict=True))
        rows = zip(*(array[:, None] for array in batch.values()), strict=True)
        results = [session.run(None, dict(zip(batch, row, strict=True))) for row in rows]
        return dict(zip(names, map(np.concatenate, zip(*results, strict=True)), strict=True))

    outputs = dict(zip(names, specs, strict=True))
    return Model(generation, PLATFORM, inputs, outputs, carry, run)


def _spec(name: str, tensor: Any, *, free: bool) -> Spec:
    """Exporters often leave the later axes of an output unsized, so those may be `free`."""
    kind = tensor.type.removeprefix("tensor(").removesuffix(")")
    dtype = _DTYPES.get(_NUMPY_NAMES.get(kind, kind))
    shape = [size if isinstance(size, int) else -1 for size in tensor.shape]
    if dtype is None or shape[:1] not in ([-1], [1]) or (-1 in shape[1:] and not free):
        raise InputError(
            f"In the {ONNX_FILE} of {name}, '{tensor.name}' is {tensor.type} of the shape "
            f"{tensor.shape}. Export it with numbers or booleans, a batch axis first (free, or "
            "of size 1), and fixed sizes after it."
        )
    return Spec(tuple(shape[1:]), dtype)
