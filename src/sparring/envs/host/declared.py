"""Gymnasium's spaces as strict JSON, and back."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sparring.common.errors import InputError
from sparring.envs.spaces import numbers_from_json, numbers_to_json


def space_to_json(space: Any) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {"kind": "Dict", "parts": [[_key(k), space_to_json(s)] for k, s in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"kind": "Tuple", "parts": list(map(list, enumerate(map(space_to_json, space))))}
    array = {"shape": [int(side) for side in space.shape], "type": space.dtype.name}
    if isinstance(space, spaces.MultiBinary):
        return {"kind": "MultiBinary", **array}
    if isinstance(space, spaces.Box):
        kind, numbers = "Box", {"low": space.low, "high": space.high}
    elif isinstance(space, spaces.Discrete):
        kind, numbers = "Discrete", {"count": space.n, "start": space.start}
    else:
        kind, numbers = "MultiDiscrete", {"count": space.nvec, "start": space.start}
    return {"kind": kind, **array} | {name: numbers_to_json(n) for name, n in numbers.items()}


def space_from_json(data: dict[str, Any]) -> gym.Space[Any]:
    kind = data["kind"]
    if kind in ("Dict", "Tuple"):
        parts = [(key, space_from_json(part)) for key, part in data["parts"]]
        return spaces.Dict(parts) if kind == "Dict" else spaces.Tuple(part for _, part in parts)
    shape, dtype = tuple(data["shape"]), np.dtype(data["type"]).type

    def numbers(name: str) -> np.ndarray:
        return numbers_from_json(data[name], shape, dtype)

    if kind == "MultiBinary":
        return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
    if kind == "Box":
        return spaces.Box(numbers("low"), numbers("high"), shape, dtype)
    if kind == "MultiDiscrete":
        return spaces.MultiDiscrete(numbers("count"), dtype, start=numbers("start"))
    # Only newer releases of Gymnasium let a Discrete have another type.
    typed: dict[str, Any] = {} if dtype == np.int64 else {"dtype": dtype}
    return spaces.Discrete(data["count"], start=data["start"], **typed)


def _key(key: Any) -> str | int:
    if isinstance(key, str):
        return str.__str__(key)
    if isinstance(key, int | np.integer):
        return int(key)
    raise InputError(f"The key {key!r} of a Dict space cannot be stored. Use a text or an integer.")
