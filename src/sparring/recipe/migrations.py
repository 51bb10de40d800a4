"""Brings the recipes that earlier releases stored up to today's keys."""

from copy import deepcopy
from typing import Any

from pydantic import BaseModel

_ALWAYS_STORED = {"description", "seed", "generations", "start_from", "data", "collect", "train"}
_ENTROPY = {"algorithm.entropy": "entropy_weight", "algorithm.anneal.entropy": "entropy_weight"}
FORMER_KEYS = {
    "selfplay": {"network": "model", "collect.games": "episodes"},
    "metagradient": {"loss": "algorithm"},
    "memory": _ENTROPY,
    "ppo": _ENTROPY,
    "plasticity": _ENTROPY,
}
"""By method: each dotted key that Sparring 0.1 stored, with the name that its last part has now."""
_ADDED_KEYS = {"spaces_version": 1}
"""Each new top-level key has the value that describes the recipes that were stored without it."""


def with_todays_keys(stored: dict[str, Any]) -> dict[str, Any]:
    stored = deepcopy(stored)
    for former, name in FORMER_KEYS.get(str(stored.get("method")), {}).items():
        *path, last = former.split(".")
        section: Any = stored
        for key in path:
            section = section.get(key) if isinstance(section, dict) else None
        if isinstance(section, dict) and last in section:
            section[name] = section.pop(last)
    return stored


def earlier_values(recipe: type[BaseModel], stored: dict[str, Any]) -> dict[str, Any]:
    """The values of the new keys that `stored` lacks, if a release wrote it and not a person."""
    if not stored.keys() >= _ALWAYS_STORED:
        return {}
    lacking = recipe.model_fields.keys() - stored.keys()
    return {name: value for name, value in _ADDED_KEYS.items() if name in lacking}
