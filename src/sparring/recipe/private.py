"""A recipe as others may see it. A webhook's address, for one, is often its password."""

from typing import Any

from sparring.common.redaction import HIDDEN
from sparring.recipe.schema import PRIVATE


def shareable(recipe: dict[str, Any]) -> dict[str, Any]:
    """The recipe's JSON form with all its keys, but without the texts of its private sections."""
    return {key: _hidden(value) if key in PRIVATE else value for key, value in recipe.items()}


def shareable_changes(changed: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """The same for `[before, after]` by dotted key."""
    return {
        key: _hidden(pair) if key.partition(".")[0] in PRIVATE else pair
        for key, pair in changed.items()
    }


def _hidden(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _hidden(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_hidden(item) for item in value]
    return HIDDEN if isinstance(value, str) else value
