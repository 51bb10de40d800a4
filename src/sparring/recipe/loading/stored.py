"""Reads a stored recipe that today's schema rejects, so that its checkpoints stay usable."""

import logging
from collections.abc import Sequence
from functools import cache
from typing import Any, cast

from sparring.recipe.loading.field_types import FieldType
from sparring.recipe.loading.nodes import Node, dotted
from sparring.recipe.loading.validation import faults, has_wrong_type, rejection
from sparring.recipe.schema import OPERATIONAL, Recipe


def as_stored(model: type[Recipe], stored: Node, overrides: Sequence[Node], source: str) -> Recipe:
    """Leaves out unknown keys, and keeps values that passed the checks of their day.

    What the overrides break is still refused, as is an agent that this release cannot build.
    """
    for key, fault in reversed(faults(model, stored).items()):
        if fault["type"] == "extra_forbidden" or (has_wrong_type(fault) and key[0] in OPERATIONAL):
            _warn_once(f"this release cannot read {dotted(key)} in {source}, and leaves it out.")
            stored = stored.without(*key)
    excused = {
        (key, fault["msg"])
        for key, fault in faults(model, stored).items()
        # A fault in `env.name` or the like means that the class for its section is not installed.
        if not (has_wrong_type(fault) or fault["type"] == "missing" or key[1:][-1:] == ("name",))
    }
    root = stored.merged(*overrides)
    if new := {k: f for k, f in faults(model, root).items() if (k, f["msg"]) not in excused}:
        raise rejection(model, root, new, source)
    field = FieldType.of(model, written=root)
    return cast(Recipe, _unchecked(field, field.fit(root)))


def _unchecked(field: FieldType, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_unchecked(field.child(n), item) for n, item in enumerate(value))
    if not isinstance(value, dict):
        return value
    items = {name: _unchecked(field.child(name), item) for name, item in value.items()}
    for section in field.sections:
        kinds = FieldType.of(section).child("kind").choices
        if len(field.sections) == 1 or items.get("kind") in (*kinds, None):
            return section.model_construct(**items)
    return items


@cache
def _warn_once(message: str) -> None:
    logging.getLogger(__name__).warning("warning: %s", message)
