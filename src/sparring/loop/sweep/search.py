"""Which settings a sweep tries next. Each choice follows from the seed and the scores so far."""

import math
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from itertools import islice
from typing import Any

import numpy as np

from sparring.errors import missing_extra
from sparring.recipe.sections.sweep import Range, Sweep
from sparring.seeds import Seed

Values = dict[str, Any]

_FACTOR = 2.0


def require_sampler(sweep: Sweep) -> None:
    if sweep.strategy == "tpe" and not find_spec("optuna"):
        raise missing_extra("sweep.strategy=tpe", "tpe")


def propose(
    sweep: Sweep, wave: range, tried: Sequence[tuple[Values, float]], seed: Seed
) -> list[Values]:
    """`tried` has the earlier settings, with scores of which higher is better."""
    if not sweep.trials:
        return list(islice(sweep.combinations(), wave.start, wave.stop))
    if tried:
        return _by_tpe(sweep, len(wave), tried, seed.child(wave.start))
    return [
        {key: _draw(space, seed.child(n, key).numpy()) for key, space in sweep.settings.items()}
        for n in wave
    ]


def perturbed(sweep: Sweep, values: Mapping[str, Any], seed: Seed) -> Values:
    """Each a step up or down. Only `log_uniform` may leave its range, which may have been poor."""
    changed = {}
    for key, space in sweep.settings.items():
        step, value = int(seed.child(key).numpy().choice([-1, 1])), values[key]
        if not isinstance(space, Range):
            changed[key] = space[min(max(space.index(value) + step, 0), len(space) - 1)]
        elif space.log_uniform:
            changed[key] = value * _FACTOR**step
        else:
            low, high = space.ends
            size = math.ceil((high - low) / 5) if space.integers else (high - low) / 5
            changed[key] = min(max(value + step * size, low), high)
    return changed


def _draw(space: list[Any] | Range, random: np.random.Generator) -> Any:
    if not isinstance(space, Range):
        return space[random.integers(len(space))]
    low, high = space.ends
    if space.integers:
        return int(random.integers(low, high + 1))
    drawn = (
        low * (high / low) ** random.random() if space.log_uniform else random.uniform(low, high)
    )
    return _rounded(drawn, space)


def _rounded(value: float, space: Range) -> float:
    """To a thousandth of the range, or to three digits, so that people can read and type it."""
    low, high = space.ends
    digits = 2 - math.floor(math.log10(value if space.log_uniform else high - low))
    return float(min(max(round(value, digits), low), high))


def _by_tpe(
    sweep: Sweep, count: int, tried: Sequence[tuple[Values, float]], seed: Seed
) -> list[Values]:
    """The study is built afresh each time, since the store has all that it would hold."""
    import optuna
    from optuna import distributions

    def distribution(space: list[Any] | Range) -> distributions.BaseDistribution:
        if not isinstance(space, Range):
            return distributions.CategoricalDistribution(range(len(space)))
        low, high = space.ends
        if space.integers:
            return distributions.IntDistribution(low, high)
        return distributions.FloatDistribution(low, high, log=bool(space.log_uniform))

    def encoded(space: list[Any] | Range, value: Any) -> Any:
        return value if isinstance(space, Range) else space.index(value)

    def decoded(space: list[Any] | Range, value: Any) -> Any:
        if not isinstance(space, Range):
            return space[value]
        return value if space.integers else _rounded(value, space)

    spaces = sweep.settings
    known = {key: distribution(space) for key, space in spaces.items()}
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(seed=seed.integer(), n_startup_trials=sweep.wave)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for values, score in tried:
        params = {key: encoded(spaces[key], value) for key, value in values.items()}
        study.add_trial(optuna.trial.create_trial(params=params, distributions=known, value=score))
    asked = [study.ask(known).params for _ in range(count)]
    return [{key: decoded(spaces[key], each[key]) for key in spaces} for each in asked]
