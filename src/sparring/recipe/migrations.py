"""Keys that have changed their name, and keys that stored recipes of earlier releases lack.

An earlier name goes on working in files, overrides, stored recipes and Python. JSON keeps it,
since programs read that, and so a rename changes neither a recipe's hash nor its stored form.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic import BaseModel, Field

_ALWAYS_STORED = {"description", "seed", "generations", "start_from", "data", "collect", "train"}


def formerly(name: str, default: Any) -> Any:
    """Declares a field whose key used to be `name`."""
    return Field(default, alias=name)


@cache
def renamed(section: type[BaseModel]) -> dict[str, str]:
    """Each earlier name in a section, with today's."""
    return {info.alias: name for name, info in section.model_fields.items() if info.alias}


@dataclass(frozen=True)
class _Before:
    value: Any


def since(default: Any, *, before: Any) -> Any:
    """Declares a new top-level field. Recipes that were stored without it behaved as `before`."""
    field = Field(default)
    field.metadata.append(_Before(before))
    return field


def earlier_values(recipe: type[BaseModel], stored: dict[str, Any]) -> dict[str, Any]:
    """The values of the new keys that `stored` lacks, if a release wrote it and not a person."""
    if not stored.keys() >= _ALWAYS_STORED:
        return {}
    return {
        name: mark.value
        for name, info in recipe.model_fields.items()
        for mark in info.metadata
        if isinstance(mark, _Before) and name not in stored
    }
