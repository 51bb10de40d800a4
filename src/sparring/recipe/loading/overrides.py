"""`dotted.key=value` from a command line."""

import re
from contextlib import suppress
from pathlib import Path
from types import NoneType
from typing import Any

from sparring.common.errors import InputError
from sparring.recipe.loading.field_types import FieldType
from sparring.recipe.loading.nodes import Node, Origin
from sparring.recipe.loading.yaml12 import MAX_DEPTH, parse_yaml

_PART = r'"[^"]+"|[^."=]+'
_OVERRIDE = re.compile(rf"((?:{_PART})(?:\.(?:{_PART})){{0,{MAX_DEPTH}}})=(.*)", re.DOTALL)
_QUOTED = re.compile(r""""([^"\\]|\\.)*"|'([^']|'')*'""")


def parse_override(override: str, recipe: FieldType, folder: Path | None) -> Node:
    """The mapping that sets just this key. Relative paths in it start from `folder`."""
    if not (match := _OVERRIDE.fullmatch(override)):
        raise InputError(
            f"{override!r} is not an override. Write KEY=VALUE, as in train.steps=200."
        )
    name, text = match.groups()
    origin = Origin(f"override {name}", folder, lenient=True)
    if re.search("[\ud800-\udfff]", override):
        raise InputError(f"{origin.name}: this is not UTF-8 text. Check the terminal's encoding.")
    key, field = _walk(name, recipe, origin)
    if key == ["extends"]:
        raise InputError(f"{origin.name}: only a file can extend a recipe.")
    return _value(text, field, origin).under(key)


def assignment(name: str, value: Any, recipe: FieldType, origin: Origin) -> Node:
    """The mapping that sets a dotted key to a value that needs no parsing."""
    return Node.of(value, origin).under(_walk(name, recipe, origin)[0])


def _walk(name: str, field: FieldType, origin: Origin) -> tuple[list[str], FieldType]:
    parts = [part.strip('" ') for part in re.findall(_PART, name)]
    key: list[str] = []
    while parts:
        if field.allows(list, tuple) and not (field.allows(dict) or field.sections):
            whole = ".".join(key)
            raise InputError(f"{origin.name}: {whole} is a list. Set all of it: '{whole}=[a, b]'.")
        child = field.child(parts[0])
        # Nothing lies below an entry of a mapping of scalars, so further dots belong to its key.
        is_entry = field.allows(dict) and not (child.sections or child.allows(dict, Any))
        taken = len(parts) if is_entry else 1
        key.append(".".join(parts[:taken]))
        parts, field = parts[taken:], child
    return key, field


def _value(text: str, field: FieldType, origin: Origin) -> Node:
    is_list = field.allows(list, tuple)
    if (is_list or field.sections or field.allows(dict)) and text.lstrip().startswith(("[", "{")):
        return parse_yaml(text, origin)
    if _QUOTED.fullmatch(text) and not is_list:
        return parse_yaml(text, origin)
    if text in ("", "~", "null", "Null", "NULL") and (field.allows(NoneType) or is_list):
        return Node(None if field.allows(NoneType) else [], origin, text=text)
    if is_list and not field.allows(str, int, float):
        return Node([_value(text, field.child(0), origin)], origin)
    is_word = re.fullmatch(r"[-+]?[\w.][-+\w.]*", text) and field.allows(int, float, bool)
    if field.allows(str) and not is_word:
        return Node(text, origin, text=text)
    if not field.options:
        # The key is unknown so far, and that is a better complaint than one about its value.
        with suppress(InputError):
            return parse_yaml(text, origin)
        return Node(text, origin, text=text)
    return parse_yaml(text, origin)
