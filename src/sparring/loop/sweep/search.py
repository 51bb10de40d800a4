"""Which settings a sweep tries next. Each choice follows from the seed and the scores so far."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.util import find_spec
from itertools import chain, cycle, islice
from typing import Any

import numpy as np

from sparring.common.errors import missing_extra
from sparring.common.seeds import Seed
from sparring.recipe.sections.sweep import Range, Sweep

Values = dict[str, Any]

_FACTOR = 2.0
_ASKS = 4
"""How often TPE is asked for a new setting, before one is drawn at random."""
_PATIENCE = 20
"""Draws for each setting tried, after which none is taken to be left. A last one that is as likely
as the others is missed with a chance of exp(-20)."""


def require_sampler(sweep: Sweep) -> None:
    if sweep.strategy == "tpe" and not find_spec("optuna"):
        raise missing_extra("sweep.strategy=tpe", "tpe")


def propose(
    sweep: Sweep, wave: range, tried: Sequence[tuple[Values, float]], seed: Seed
) -> list[Values]:
    """Distinct settings that have not been tried; fewer than the wave, if no more are left.

    `tried` has the earlier settings, with scores of which higher is better.
    """
    taken = {identity(values) for values, _ in tried}

    def untried(proposals: Iterable[Values]) -> Iterator[Values]:
        for values in proposals:
            if (key := identity(values)) not in taken:
                taken.add(key)
                yield values

    if not sweep.trials:
        return list(untried(sweep.combinations()))
    guided = _by_tpe(sweep, tried, seed.child(wave.start)) if tried else iter(())
    found = []
    for number in wave:
        drawn = islice(_at_random(sweep, seed.child(number)), _PATIENCE * (len(taken) + 1))
        if (new := next(untried(chain(islice(guided, _ASKS), drawn)), None)) is None:
            break
        found.append(new)
    # A population keeps its size: members that start alike go different ways.
    return list(islice(cycle(found), len(wave))) if sweep.strategy == "population" else found


def identity(values: Values) -> str:
    """Equal for equal settings. 1 and 1.0 are equal, but 1 and true are not."""
    plain = json.loads(json.dumps(values), parse_float=_plain)
    return json.dumps(plain, sort_keys=True)


def _plain(text: str) -> float:
    return int(number) if (number := float(text)).is_integer() else number


def _at_random(sweep: Sweep, seed: Seed) -> Iterator[Values]:
    sources = {key: seed.child(key).numpy() for key in sweep.settings}
    while True:
        yield {key: _draw(space, sources[key]) for key, space in sweep.settings.items()}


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


def _by_tpe(sweep: Sweep, tried: Sequence[tuple[Values, float]], seed: Seed) -> Iterator[Values]:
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
    while True:
        asked = study.ask(known).params
        yield {key: decoded(spaces[key], asked[key]) for key in spaces}
