"""The Optax transforms that a recipe may chain. Names and arguments are Optax's own.

The arguments are listed here because reading Optax's signatures would import JAX.
"""

from functools import cache
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveFloat,
    SerializeAsAny,
    create_model,
)

from sparring.recipe.base import SettingError, Settings
from sparring.recipe.sections.schedules import Schedule

TRANSFORMS: dict[str, dict[str, Any]] = {
    "scale_by_adam": {"b1": 0.9, "b2": 0.999, "eps": 1e-8, "nesterov": False},
    "scale_by_amsgrad": {"b1": 0.9, "b2": 0.999, "eps": 1e-8},
    "scale_by_belief": {"b1": 0.9, "b2": 0.999, "eps": 1e-16},
    "scale_by_lion": {"b1": 0.9, "b2": 0.99},
    "scale_by_rms": {"decay": 0.9, "eps": 1e-8},
    "scale_by_rss": {},
    "scale_by_sign": {},
    "scale_by_trust_ratio": {},
    "trace": {"decay": 0.9, "nesterov": False},
    "ema": {"decay": 0.9},
    "clip": {"max_delta": ...},
    "clip_by_global_norm": {"max_norm": ...},
    "clip_by_block_rms": {"threshold": ...},
    "add_decayed_weights": {"weight_decay": ...},
    "scale": {"step_size": ...},
}
"""Each argument has its default, or `...` if a recipe must give it."""


def _stays_under_one(value: float | Schedule) -> float | Schedule:
    if isinstance(value, Schedule) and value.start * max(value.factor, 1) >= 1:
        raise SettingError("start", "the schedule of a decay rate must stay under 1")
    return value


_Momentum = Annotated[
    Annotated[float, Field(ge=0, lt=1)] | Schedule, AfterValidator(_stays_under_one)
]
_TYPES = {"eps": PositiveFloat, "nesterov": bool} | dict.fromkeys(("b1", "b2", "decay"), _Momentum)


class Transform(Settings):
    """Its variants add the arguments."""

    name: str
    """This names one of the [Optax transforms](optimisers.md#chains), whose arguments are further
    keys beside it."""

    @staticmethod
    @cache
    def variant(name: str) -> type["Transform"]:
        if name not in TRANSFORMS:
            raise SettingError(
                "name", f"there is no transform {name!r}. Choose from {', '.join(TRANSFORMS)}"
            )
        arguments: dict[str, Any] = {
            key: (_TYPES.get(key, PositiveFloat | Schedule), default)
            for key, default in TRANSFORMS[name].items()
        }
        return create_model(f"Link_{name}", __base__=Transform, **arguments)


def _by_name(value: object) -> object:
    if isinstance(value, dict) and isinstance(value.get("name"), str):
        return Transform.variant(value["name"]).model_validate(value)
    return value


Link = Annotated[SerializeAsAny[Transform], BeforeValidator(_by_name)]
