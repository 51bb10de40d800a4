"""Writes the manual's tables of recipe keys from the settings classes: `make docs`.

A table stands between `<!-- keys SOURCE KEY... -->` and `<!-- end -->`. SOURCE is `shared`, a
method or `module:Class`. A KEY that names a section gives all its keys, and `-KEY` leaves one out.
A method's table omits what it inherits unchanged from `shared`. The meaning is the field's
docstring, whose links start from docs/. A nested section with a docstring is one row.
The SOURCE `limits` gives the limits of counts instead.
"""

import pkgutil
import re
from collections.abc import Iterator
from pathlib import Path

import yaml
from pydantic_core import to_jsonable_python

from sparring.recipe import limits
from sparring.recipe.base import Settings
from sparring.recipe.json_schema import docstrings
from sparring.recipe.loading.field_types import FieldType
from sparring.recipe.plugins import installed
from sparring.recipe.schema import Recipe

DOCS = Path(__file__).parent
_TABLE = re.compile(r"(<!-- keys (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)


def _shown(default: object) -> str:
    if isinstance(default, Settings):
        return ""
    plain = to_jsonable_python(default)
    text = yaml.safe_dump([plain], default_flow_style=True, sort_keys=False, width=999)
    return f"`{text.strip()[1:-1]}`"


def _rows(section: type[Settings], values: Settings | None, prefix: str) -> Iterator[tuple]:
    """The key, default and meaning of each field, and of those in nested sections."""
    for name, info in section.model_fields.items():
        key, field = prefix + name, FieldType.of(info.annotation)
        meaning = docstrings(section).get(name, "")
        default = getattr(values, name, info.default)
        if field.choices and not all(f"`{choice}`" in meaning for choice in field.choices):
            meaning = f"{', '.join(f'`{choice}`' for choice in field.choices)}. {meaning}".strip()
        nested = len(field.sections) == 1 and not field.is_union
        if meaning or not nested:
            required = info.is_required() and values is None
            yield key, "required" if required else _shown(default), meaning
        if nested:
            inner = default if isinstance(default, Settings) else None
            yield from _rows(field.sections[0], inner, f"{key}.")


def _limits() -> str:
    rows = [(most, ", ".join(f"`{key}`" for key in keys)) for most, keys in limits.LIMITS.items()]
    rows.append((limits.OTHER_COUNTS, "Any other whole number of a plug-in, except a seed"))
    rows += [(most, " × ".join(f"`{k}`" for k in keys)) for keys, most in limits.PRODUCTS.items()]
    lines = [f"| {most:,} | {keys} |" for most, keys in rows]
    text = "\n".join(["| At most | Keys |", "| --- | --- |", *lines, ""])
    return text.replace("`sweep.count`", "the sweep's settings")


def table(source: str, *keys: str) -> str:
    if source == "limits":
        return _limits()
    if source == "shared" or ":" in source:
        section, inherited = Recipe if source == "shared" else pkgutil.resolve_name(source), []
    else:
        section, inherited = (
            installed("sparring.methods")[source].load(),
            [*_rows(Recipe, None, "")],
        )
    rows = list(_rows(section, None, ""))
    whole = [f"{key}." for key, *_ in rows]

    def under(key: str, start: str) -> bool:
        return f"{key}.".startswith(f"{start}.") or not start

    if unknown := [k for k in keys if not any(under(row[0], k.lstrip("-")) for row in rows)]:
        raise SystemExit(f"{source} has no key {unknown[0]}.")
    lines = ["| Key | Default | Meaning |", "| --- | --- | --- |"]
    for start in [key for key in keys if key[0] != "-"] or [""]:
        hidden = [key[1:] for key in keys if key[0] == "-"]
        folded = tuple(name for name in whole if len(name) > len(start) + 1)
        for row in rows:
            key, default, meaning = row
            wanted = under(key, start) and not any(under(key, name) for name in hidden)
            if wanted and not key.startswith(folded) and (key == start or row not in inherited):
                lines.append(f"| `{key}` | {default} | {meaning.replace('|', '&#124;')} |")
    return "\n".join(lines) + "\n"


def refreshed(page: Path) -> str:
    up = "../" * (len(page.relative_to(DOCS).parts) - 1)

    def fill(match: re.Match[str]) -> str:
        text = re.sub(r"\]\((?!https?:)", f"]({up}", table(*match[2].split()))
        return match[1] + text + match[3]

    return _TABLE.sub(fill, page.read_text(encoding="utf-8"))


if __name__ == "__main__":
    for page in DOCS.rglob("*.md"):
        page.write_text(refreshed(page), encoding="utf-8")
