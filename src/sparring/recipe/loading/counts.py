"""Finds the counts that exceed `recipe.limits`. What a stored recipe holds is never blamed."""

import math
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from sparring.recipe import limits
from sparring.recipe.loading.field_types import FieldType
from sparring.recipe.loading.nodes import STORED, Key, Node, dotted

Excess = tuple[Key, str]

_ADVICE = {"generations": " Run it again or schedule it: every run continues the line."}
_WORDS = {"sweep.count": "the sweep's settings"}


def counts_over_limit(field: FieldType, root: Node) -> Iterator[Excess]:
    """Reads what was written, since a section's own validators may loop over a count."""
    yield from _below(field, root, (), "")
    if held_out := root.find("evaluate", "env"):
        yield from _below(field.child("env"), held_out, ("evaluate", "env"), "env")


def products_over_limit(recipe: BaseModel, root: Node) -> Iterator[Excess]:
    """Blames the largest factor that was written."""
    for names, most in limits.PRODUCTS.items():
        values = [_value(recipe, name) for name in names]
        if not all(type(value) is int for value in values) or math.prod(values) <= most:
            continue
        keys = [tuple(name.split(".")) for name in names]
        written = [pair for pair in zip(values, keys, strict=True) if _is_new(root.find(*pair[1]))]
        if written:
            factors = " × ".join(_WORDS.get(name, name) for name in names)
            numbers = " × ".join(f"{value:,}" for value in values)
            yield max(written)[1], f"{factors} must be at most {most:,}, not {numbers}. Lower one."


def _below(field: FieldType, node: Node, key: Key, name: str) -> Iterator[Excess]:
    if isinstance(node.value, dict):
        for part, item in node.value.items():
            child = field.child(part)
            declared = [s.model_fields[part] for s in field.sections if part in s.model_fields]
            if child.sections or not any(map(limits.declares_limit, declared)):
                yield from _below(child, item, (*key, part), f"{name}.{part}".lstrip("."))
    elif isinstance(node.value, list) and limits.fits(name, limits.SUMMED):
        total = sum(item.value for item in node.value if _is_count(field.child(0), item))
        if total > (most := _limit(name)):
            yield key, f"{dotted(key)} must add up to at most {most:,}, not {_shown(total)}."
    elif isinstance(node.value, list):
        for index, item in enumerate(node.value):
            yield from _below(field.child(index), item, (*key, index), name)
    elif _is_count(field, node) and node.value > (most := _limit(name)):
        problem = f"{dotted(key)} must be at most {most:,}, not {_shown(node.value)}."
        yield key, problem + _ADVICE.get(name, "")


def _value(section: Any, name: str) -> Any:
    for part in name.split("."):
        section = getattr(section, part, None)
    return section


def _limit(name: str) -> float:
    if limits.fits(name, limits.NO_COUNTS):
        return math.inf
    return limits.stated_limit(name) or limits.OTHER_COUNTS


def _is_new(node: Node | None) -> bool:
    return node is not None and node.origin != STORED


def _is_count(field: FieldType, node: Node) -> bool:
    whole = int in field.options and not field.allows(float, Any)
    return whole and type(node.value) in (int, float) and _is_new(node)


def _shown(count: float) -> str:
    return f"{int(count):,}" if count < 1e18 else "a number of over 18 digits"
