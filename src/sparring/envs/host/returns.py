"""Holds what `reset` and `step` return, apart from the observation, to Gymnasium's contract."""

from collections.abc import Mapping
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from sparring.envs.host.observations import MisfitError, shown


def checked_reset(returned: Any) -> tuple[Any, Any]:
    if not (isinstance(returned, tuple | list) and len(returned) == 2 and _is_info(returned[1])):
        raise MisfitError(f"reset() returned {shown(returned)}, and not (observation, info)")
    return returned[0], returned[1] or {}


def checked_return(returned: Any) -> tuple[Any, Any, Any, Any, Any]:
    """Of `step`."""
    if not (isinstance(returned, tuple | list) and len(returned) == 5 and _is_info(returned[4])):
        raise MisfitError(
            f"step() returned {shown(returned)}, and not (observation, reward, terminated, "
            "truncated, info)"
        )
    observation, reward, terminated, truncated, info = returned
    if not isinstance(reward, float | int):
        reward = _single(reward, "reward", "one number")
    return (
        observation,
        reward,
        _flag(terminated, "terminated"),
        _flag(truncated, "truncated"),
        info or {},
    )


def _is_info(value: Any) -> bool:
    return value is None or type(value) is dict or isinstance(value, Mapping)


def _single(value: Any, name: str, expected: str) -> Any:
    if isinstance(value, Real | Decimal):
        return value
    if (array := np.asarray(value)).size != 1 or array.dtype.kind not in "biuf":
        raise MisfitError(f"{name} is {shown(value)}, and not {expected}")
    return array.item()


def _flag(value: Any, name: str) -> bool:
    if value is False or value is True or value is None:
        return bool(value)
    if (single := _single(value, name, "true or false")) not in (0, 1):
        raise MisfitError(f"{name} is {shown(value)}, and not true or false")
    return bool(single)
