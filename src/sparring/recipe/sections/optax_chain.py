"""The Optax transforms that a recipe may chain. Names and arguments are Optax's own."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, SerializeAsAny

from sparring.recipe.base import SettingError, Settings
from sparring.recipe.sections.schedules import Schedule


def _stays_under_one(value: float | Schedule) -> float | Schedule:
    if isinstance(value, Schedule) and value.start * max(value.factor, 1) >= 1:
        raise SettingError("start", "the schedule of a decay rate must stay under 1")
    return value


Momentum = Annotated[
    Annotated[float, Field(ge=0, lt=1)] | Schedule, AfterValidator(_stays_under_one)
]
Amount = PositiveFloat | Schedule


class Transform(Settings):
    """Subclasses add the arguments."""

    name: str

    @staticmethod
    def variant(name: str) -> type["Transform"]:
        if name not in TRANSFORMS:
            raise SettingError(
                "name", f"there is no transform {name!r}. Choose from {', '.join(TRANSFORMS)}"
            )
        return TRANSFORMS[name]


class _Moments(Transform):
    b1: Momentum = 0.9
    b2: Momentum = 0.999
    eps: PositiveFloat = 1e-8


class _Adam(_Moments):
    nesterov: bool = False


class _Belief(_Moments):
    eps: PositiveFloat = 1e-16


class _Lion(Transform):
    b1: Momentum = 0.9
    b2: Momentum = 0.99


class _Average(Transform):
    decay: Momentum = 0.9


class _Rms(_Average):
    eps: PositiveFloat = 1e-8


class _Trace(_Average):
    nesterov: bool = False


class _Clip(Transform):
    max_delta: Amount


class _ClipNorm(Transform):
    max_norm: Amount


class _ClipBlocks(Transform):
    threshold: Amount


class _WeightDecay(Transform):
    weight_decay: Amount


class _Scale(Transform):
    step_size: Amount


TRANSFORMS: dict[str, type[Transform]] = {
    "scale_by_adam": _Adam,
    "scale_by_amsgrad": _Moments,
    "scale_by_belief": _Belief,
    "scale_by_lion": _Lion,
    "scale_by_rms": _Rms,
    "scale_by_rss": Transform,
    "scale_by_sign": Transform,
    "scale_by_trust_ratio": Transform,
    "trace": _Trace,
    "ema": _Average,
    "clip": _Clip,
    "clip_by_global_norm": _ClipNorm,
    "clip_by_block_rms": _ClipBlocks,
    "add_decayed_weights": _WeightDecay,
    "scale": _Scale,
}


def _by_name(value: object) -> object:
    if isinstance(value, dict) and isinstance(value.get("name"), str):
        return Transform.variant(value["name"]).model_validate(value)
    return value


Link = Annotated[SerializeAsAny[Transform], BeforeValidator(_by_name)]
