"""The most that each count in a recipe may be.

The limits are far above what real runs use. They catch a slip of the exponent before it is frozen
in a plan, where it would fail or stall every night.
"""

from fnmatch import fnmatchcase
from functools import cache
from typing import Annotated, Any, get_args, get_origin

from pydantic.fields import FieldInfo

LIMITS: dict[int, tuple[str, ...]] = {
    100: ("*.retries", "sweep.fresh_seeds"),
    1_024: (
        *("cpu_devices", "*.accelerator.count", "env.workers", "env.hops"),
        *("model.layers", "model.encoder", "model.heads", "model.expansion", "model.frequencies"),
        *("model.history", "actions.chunk", "actions.merge", "meta.bmg.steps"),
        *("evaluate.past_champions", "sweep.trials", "sweep.seeds", "sweep.wave", "sweep.parallel"),
        "replay.horizon",
    ),
    10_000: ("generations", "algorithm.epochs", "collect.quick_simulations", "*.opening_moves"),
    65_536: (
        *("model.*width", "model.*hidden", "model.channels", "model.head_size", "model.window"),
        *("model.*.discount_embedding", "language.size", "data.action_size", "data.state_size"),
        *("actions.angles", "env.size", "env.pairs", "env.samples", "search.considered"),
        *("rollout.count", "train.accumulate", "actions.positions"),
    ),
    2**20: (
        *("train.batch_size", "train.window", "train.cache_megabytes", "collect.parallel_games"),
        *("collect.quick_generations", "algorithm.rollout", "algorithm.chunk", "algorithm.horizon"),
        *("algorithm.minibatches", "algorithm.replay", "rollout.steps", "model.span"),
        *("env.length", "env.delay", "env.trials", "goals.delta", "data.demonstrations"),
        *("evaluate.gate.pairs", "evaluate.gate.batch", "evaluate.pairs", "evaluate.stall_after"),
        *("evaluate.validation_batches", "retention.keep_generations"),
        *("evaluate.floors.episodes", "simulator.max_copies", "cluster.compilation_cache_mb"),
        *("replay.batch_size", "replay.megabytes", "replay.steps", "replay.updates"),
    ),
    10**7: ("collect.episodes", "data.shuffle"),
    10**8: (
        "train.steps",
        "train.average",
        "replay.capacity",
        "replay.warmup",
        "replay.data_updates",
    ),
    10**9: (
        *("*.steps", "*.delay", "*.warmup_steps", "algorithm.anneal.updates", "train.log_every"),
        *("env.time_limit", "evaluate.max_steps", "env.levels", "*_seconds"),
    ),
    10**11: ("train.env_steps", "simulator.max_steps"),
}
"""By dotted key, in which `*` is any text. The longest pattern that fits a key decides."""
OTHER_COUNTS = 10**9
"""Of a plug-in's whole numbers that no pattern fits."""
NO_COUNTS = ("*seed", "sweep.settings.*")
"""A sweep's values are held to the limits of the keys that they are tried for."""
SUMMED = ("model.*hidden", "model.encoder")
"""The lists whose limit is for the sum of their items. In other lists it is for each item."""

PRODUCTS: dict[tuple[str, ...], int] = {
    ("train.batch_size", "algorithm.rollout"): 10**9,
    ("train.batch_size", "algorithm.horizon"): 10**9,
    ("train.batch_size", "rollout.count", "rollout.steps"): 10**9,
    ("train.batch_size", "train.steps"): 10**12,
    ("algorithm.epochs", "algorithm.minibatches"): 10**6,
    ("collect.parallel_games", "search.simulations"): 10**8,
    ("model.layers", "model.width", "model.width"): 10**10,
    ("model.layers", "model.heads", "model.head_size", "model.expansion"): 10**7,
    ("generations", "collect.shards"): 10**6,
    ("generations", "sweep.count", "sweep.seeds"): 10**6,
}
"""Counts that multiply into one array, one network or one run."""


def fits(key: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(key, pattern) for pattern in patterns)


@cache
def stated_limit(key: str) -> int | None:
    """`key` is dotted, without the indices of lists."""
    fitting = [(len(p), most) for most, keys in LIMITS.items() for p in keys if fnmatchcase(key, p)]
    return max(fitting)[1] if fitting else None


def declares_limit(declared: Any) -> bool:
    """Whether a field has an upper bound of its own, which then replaces the limits here."""
    if isinstance(declared, FieldInfo):
        return any(map(declares_limit, [declared.annotation, *declared.metadata]))
    if get_origin(declared) is Annotated or get_args(declared):
        return any(map(declares_limit, get_args(declared)))
    is_constraint = not isinstance(declared, type)
    return is_constraint and any(getattr(declared, b, None) is not None for b in ("le", "lt"))
