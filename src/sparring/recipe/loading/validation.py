"""Validates a recipe's nodes, and words each fault with its file, line, key and way out."""

import difflib
import json
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from sparring.common.errors import InputError
from sparring.recipe.base import SettingError
from sparring.recipe.loading.counts import Excess, counts_over_limit, products_over_limit
from sparring.recipe.loading.field_types import FieldType
from sparring.recipe.loading.foreign_names import keys_for
from sparring.recipe.loading.nodes import Key, Node, dotted
from sparring.recipe.schema import LINE_NAME

M = TypeVar("M", bound=BaseModel)

_MOST_FAULTS = 10
_OLD_BOOLEANS = {"yes": "true", "on": "true", "no": "false", "off": "false"}


def validate(model: type[M], root: Node, source: str) -> M:
    """`source` is blamed for keys that were written nowhere."""
    validated, found = _validated(model, root)
    if validated is None or found:
        raise rejection(model, root, found, source)
    return validated


def faults(model: type[BaseModel], root: Node) -> dict[Key, ErrorDetails]:
    return _validated(model, root)[1]


def _validated(model: type[M], root: Node) -> tuple[M | None, dict[Key, ErrorDetails]]:
    field = FieldType.of(model, written=root)
    if found := _as_faults(counts_over_limit(field, root)):
        return None, found
    try:
        validated = model.model_validate(field.fit(root))
    except ValidationError as invalid:
        return None, dict(_meant(invalid.errors(), field))
    return validated, _as_faults(products_over_limit(validated, root))


def _as_faults(excesses: Iterable[Excess]) -> dict[Key, ErrorDetails]:
    return {
        key: {"type": "limit", "loc": key, "msg": text, "input": None, "ctx": {"error": text}}
        for key, text in excesses
    }


def rejection(
    model: type[BaseModel], root: Node, found: dict[Key, ErrorDetails], source: str
) -> InputError:
    lines, field = [], FieldType.of(model, written=root)
    for key in list(found)[:_MOST_FAULTS]:
        node = root.find(*key) or _nearest_written(root, key)
        where = node.where if node and node is not root else source
        lines.append(f"{where}: {_explain(key, found[key], root.find(*key), field)}")
    if len(found) > _MOST_FAULTS:
        lines.append(f"... and {len(found) - _MOST_FAULTS} more.")
    return InputError("\n".join(lines))


def suggest(word: str, known: Iterable[str], what: str) -> str:
    """The end of an error about a misspelt word: the nearest known one, or else all of them."""
    spellings = {name.lower(): name for name in known}
    if near := difflib.get_close_matches(word.lower()[:100], spellings, n=1):
        return f"Did you mean {spellings[near[0]]}?"
    return f"The {what} are: {', '.join(spellings.values()) or 'none'}."


def show(node: Node) -> str:
    if isinstance(node.value, dict | list):
        return "a mapping" if isinstance(node.value, dict) else "a list"
    if isinstance(node.value, str):
        return repr(_shortened(node.value))
    return _shortened(json.dumps(node.value) if node.text is None else node.text or "empty")


def _shortened(text: str) -> str:
    return text if len(text) <= 120 else f"{text[:117]}..."


def _meant(
    errors: list[ErrorDetails], field: FieldType, depth: int = 0
) -> list[tuple[Key, ErrorDetails]]:
    """Each error with its key, leaving out a union's alternatives that the user did not mean."""
    found: list[tuple[Key, ErrorDetails]] = []
    groups: dict[str | int, list[ErrorDetails]] = {}
    for error in errors:
        if len(error["loc"]) > depth and error["loc"][depth] != "[key]":
            groups.setdefault(error["loc"][depth], []).append(error)
        else:
            found.append((_blamed(error), error))
    if field.is_union and groups:
        # Below a union, pydantic first names the alternative that it tried.
        chosen = replace(field, is_chosen=True)
        return found + min((_meant(g, chosen, depth + 1) for g in groups.values()), key=_distance)
    for part, group in groups.items():
        found += [((part, *key), e) for key, e in _meant(group, field.child(part), depth + 1)]
    return found


def _distance(faults: list[tuple[Key, ErrorDetails]]) -> tuple[bool, bool, int]:
    """How badly an alternative fits: the wrong type, then the wrong `kind`, then more faults."""
    wrong_type = any(not key and has_wrong_type(error) for key, error in faults)
    wrong_kind = any(len(key) == 1 and error["type"] == "literal_error" for key, error in faults)
    return wrong_type, wrong_kind, len(faults)


def _blamed(error: ErrorDetails) -> Key:
    """The key that an error names below the place where it was raised."""
    context = error.get("ctx", {})
    if error["type"].startswith("union_tag"):
        return (context["discriminator"].strip("'"),)
    if not isinstance(context.get("error"), SettingError):
        return ()
    parts = re.findall(r"[^.\[\]]+", context["error"].key)
    return tuple(int(part) if part.isdecimal() else part for part in parts)


def _nearest_written(root: Node, key: Key) -> Node | None:
    """For a key left at its default or dotted by a validator, the mapping that holds it."""
    for length in reversed(range(len(key))):
        if node := root.find(*key[:length]):
            return node.find(".".join(map(str, key[length:]))) or node
    return None


def _field_at(field: FieldType, key: Key) -> FieldType:
    return _field_at(field.child(key[0]), key[1:]) if key else field


def has_wrong_type(error: ErrorDetails) -> bool:
    return error["type"].endswith(("_type", "literal_error", "union_tag_invalid"))


def _explain(key: Key, error: ErrorDetails, node: Node | None, recipe: FieldType) -> str:
    name, field = _shortened(dotted(key)) or "the recipe", _field_at(recipe, key)
    if error["type"] == "extra_forbidden":
        return f"{name} is not a setting. {_nearest_key(key, recipe)}"
    if error["type"] in ("missing", "union_tag_not_found"):
        return f"{name} is missing. Set it to {field.describe()}."
    if cause := error.get("ctx", {}).get("error"):
        problem = str(cause) if str(cause).endswith((".", "?")) else f"{cause}."
        return problem if problem.startswith(name) else f"{name}: {problem}"
    given = f", not {show(node)}" if node else ""
    if has_wrong_type(error):
        return f"{name} must be {field.describe()}{given}. {_hint(node, field)}".rstrip()
    if LINE_NAME in error.get("ctx", {}).get("pattern", ""):
        allowed = "up to 100 letters, digits, '.', '_' and '-', the first a letter or digit"
        return f"{name} must be {allowed}{given}."
    rule, worded = re.subn(r"^\w+ should ", "must ", error["msg"].replace(" after validation", ""))
    if not worded:
        return f"{name}: {rule}."
    if error["type"] in ("too_short", "too_long"):
        given = ""
    words = "".join(f" or {choice!r}" for choice in field.choices)
    return f"{name} {rule}{words}{given}."


def _hint(node: Node | None, field: FieldType) -> str:
    if node is None or isinstance(node.value, dict | list):
        return ""
    text = node.text or str(node.value)
    if text.lower() in _OLD_BOOLEANS:
        return f"Write {_OLD_BOOLEANS[text.lower()]}." if field.allows(bool) else ""
    choices = list(map(str, field.choices))
    if near := difflib.get_close_matches(text.lower()[:100], choices, n=1, cutoff=0.7):
        return f"Did you mean {near[0]}?"
    if node.value is None:
        return "Give it a value, or leave the key out."
    if str in field.options:
        return "Put it in quotes."
    if field.allows(list, tuple):
        return "Put it in [brackets]."
    return ""


def _nearest_key(key: Key, recipe: FieldType) -> str:
    word = str(key[-1])
    everywhere = list(recipe.dotted_keys())
    if theirs := [known for known in keys_for(word) if known in everywhere]:
        return f"Here it is {' and '.join(theirs)}."
    if "." in word and dotted(key) in everywhere:
        return f"In a file, {dotted(key)} is written as nested mappings, without dots."
    beside = _field_at(recipe, key[:-1]).names + ["extends"] * (len(key) == 1)
    beside = [name for name in beside if name != word]
    elsewhere = [known for known in everywhere if known.endswith(f".{word}") or known == word]
    near = difflib.get_close_matches(
        word.lower()[:100], beside, n=1, cutoff=0.8 if elsewhere else 0.6
    )
    # An abbreviation: `lr` for `learning_rate`, `batch` for `batch_size`.
    near += [n for n in beside if word in ("".join(p[:1] for p in n.split("_")), *n.split("_"))]
    if found := [dotted((*key[:-1], name)) for name in near[:1]] or elsewhere[:3]:
        return f"Did you mean {' or '.join(found)}?"
    names = sorted({known.rpartition(".")[2] for known in everywhere} - {word})
    for name in difflib.get_close_matches(word[:100], names, n=1, cutoff=0.85):
        return f"Did you mean {next(k for k in everywhere if f'.{k}'.endswith(f'.{name}'))}?"
    return f"The keys here are: {', '.join(beside) or 'none'}."
