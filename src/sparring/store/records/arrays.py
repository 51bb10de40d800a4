"""State that is changed in place and stored as JSON, with NumPy arrays in it."""

import base64
import io
import zlib
from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator


def _to_text(array: np.ndarray) -> str:
    np.save(file := io.BytesIO(), array, allow_pickle=False)
    return base64.b64encode(zlib.compress(file.getvalue(), 1)).decode()


def _from_text(given: str | np.ndarray) -> np.ndarray:
    if isinstance(given, np.ndarray):
        return given
    return np.asarray(np.load(io.BytesIO(zlib.decompress(base64.b64decode(given)))))


Array = Annotated[np.ndarray, PlainValidator(_from_text), PlainSerializer(_to_text)]


class State(BaseModel):
    model_config = ConfigDict(defer_build=True)
