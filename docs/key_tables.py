"""Writes the manual's tables of recipe keys from the settings classes: `make docs`.

A table stands between `<!-- keys SOURCE KEY... -->` and `<!-- end -->`. SOURCE is `shared`, a
method or `module:Class`. A KEY that names a section gives all its keys, and `-KEY` leaves one out.
A method's table omits what it inherits unchanged from `shared`. The meaning is the field's
docstring, whose links start from docs/. A nested section whose docstring has a link is one row.
The SOURCE `limits` gives the limits of counts instead.
"""

import json
import pkgutil
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import yaml
from pydantic_core import to_json

from sparring.common.docstrings import docstrings
from sparring.recipe import limits
from sparring.recipe.base import Settings
from sparring.recipe.loading.field_types import FieldType
from sparring.recipe.plugins import installed
from sparring.recipe.schema import Recipe

DOCS = Path(__file__).parent
_TABLE = re.compile(r"(<!-- keys (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)


def _shown(default: object) -> str:
    if isinstance(default, Settings):
        return ""
    if isinstance(default, list):
        default = [
            each.model_dump(exclude_defaults=True) if isinstance(each, Settings) else each
            for each in default
        ]
    return _as_yaml(to_json(default))


@cache
def _as_yaml(value: bytes) -> str:
    text = yaml.safe_dump([json.loads(value)], default_flow_style=True, sort_keys=False, width=999)
    return f"`{text.strip()[1:-1]}`"


@dataclass(frozen=True)
class Row:
    key: str
    default: str
    meaning: str
    annotation: object = field(compare=False)


def _rows(
    section: type[Settings], values: Settings | None, prefix: str, opened: Sequence[str] = ()
) -> Iterator[Row]:
    """A row for each field, and for those of nested sections. `opened` keys are never one row."""
    for name, info in section.model_fields.items():
        key, kind = prefix + name, FieldType.of(info.annotation)
        meaning = docstrings(section).get(name, "")
        default = getattr(values, name, info.default)
        if kind.choices and not all(f"`{choice}`" in meaning for choice in kind.choices):
            meaning += f" The choices are {', '.join(f'`{each}`' for each in kind.choices)}."
        asked = any(f"{each}.".startswith(f"{key}.") for each in opened)
        nested = len(kind.sections) == 1 and not kind.is_union and (asked or "](" not in meaning)
        if not (nested and isinstance(default, Settings)):
            required = info.is_required() and values is None
            yield Row(key, "required" if required else _shown(default), meaning, info.annotation)
        if nested:
            inner = default if isinstance(default, Settings) else None
            yield from _rows(kind.sections[0], inner, f"{key}.", opened)


def _limits() -> str:
    rows = [(most, ", ".join(f"`{key}`" for key in keys)) for most, keys in limits.LIMITS.items()]
    rows.append((limits.OTHER_COUNTS, "Any other whole number of a plug-in, except a seed"))
    rows += [(most, " × ".join(f"`{k}`" for k in keys)) for keys, most in limits.PRODUCTS.items()]
    lines = [f"| {most:,} | {keys} |" for most, keys in rows]
    text = "\n".join(["| At most | Keys |", "| --- | --- |", *lines, ""])
    return text.replace("`sweep.count`", "the sweep's settings")


def _under(key: str, start: str) -> bool:
    return f"{key}.".startswith(f"{start}.") or not start


def rows_of(source: str, *keys: str) -> list[Row]:
    wanted, hidden = [k for k in keys if k[0] != "-"], [k[1:] for k in keys if k[0] == "-"]
    if source == "shared" or ":" in source:
        section, inherited = Recipe if source == "shared" else pkgutil.resolve_name(source), []
    else:
        section, inherited = (
            installed("sparring.methods")[source].load(),
            [*_rows(Recipe, None, "")],
        )
    known = [row.key for row in _rows(section, None, "", wanted + hidden)]
    if unknown := [k for k in wanted + hidden if not any(_under(key, k) for key in known)]:
        raise SystemExit(f"{source} has no key {unknown[0]}.")
    return [
        row
        for start in wanted or [""]
        for row in _rows(section, None, "", [start])
        if _under(row.key, start) and not any(_under(row.key, name) for name in hidden)
        if row.key == start or row not in inherited
    ]


def table(source: str, *keys: str) -> str:
    if source == "limits":
        return _limits()
    lines = [
        f"| `{row.key}` | {row.default} | {row.meaning.replace('|', '&#124;')} |"
        for row in rows_of(source, *keys)
    ]
    return "\n".join(["| Key | Default | Meaning |", "| --- | --- | --- |", *lines, ""])


def rebased(text: str, up: str) -> str:
    """A docstring's links start from docs/, to which `up` leads from the page."""
    return re.sub(r"\]\((?!https?:)", f"]({up}", text)


def refreshed(page: Path) -> str:
    up = "../" * (len(page.relative_to(DOCS).parts) - 1)

    def fill(match: re.Match[str]) -> str:
        return match[1] + rebased(table(*match[2].split()), up) + match[3]

    return _TABLE.sub(fill, page.read_text(encoding="utf-8"))


if __name__ == "__main__":
    for page in DOCS.rglob("*.md"):
        page.write_text(refreshed(page), encoding="utf-8")
