"""How two resolved recipes differ."""

from typing import Any


def changed_keys(before: dict[str, Any], after: dict[str, Any]) -> dict[str, list[Any]]:
    """`[before, after]` by dotted key. Lists compare whole; an absent key counts as None."""
    changes: dict[str, list[Any]] = {}
    for key in before | after:
        old, new = before.get(key), after.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            changes |= {f"{key}.{inner}": pair for inner, pair in changed_keys(old, new).items()}
        elif old != new:
            changes[key] = [old, new]
    return changes
