"""What the schema's type annotations allow at a key, and fitting written values to them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel

from sparring.recipe.base import SettingError
from sparring.recipe.loading.nodes import Node


def _alternatives(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Annotated:
        return _alternatives(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [option for member in get_args(annotation) for option in _alternatives(member)]
    return [annotation]


def _kind(option: Any) -> Any:
    kind = get_origin(option) or option
    return {Mapping: dict, Sequence: list}.get(kind, kind)


def _variant_name(section: type[BaseModel], written: Node | None) -> str | None:
    if not hasattr(section, "variant"):
        return None
    if written and (name := written.find("name")):
        return name.text or str(name.value)
    implied = getattr(section, "implied_variants", {})
    found = (name for key, name in implied.items() if written and written.find(key))
    return next(found, getattr(section, "default_variant", None))


@dataclass(frozen=True)
class FieldType:
    """The types that one key may have. It has none where the schema has no such key."""

    options: tuple[Any, ...]
    written: Node | None = field(default=None, compare=False)
    selector: str | None = None
    """The key that decides which other keys there are."""
    is_chosen: bool = False
    """Whether pydantic has already named one alternative of the union."""

    @classmethod
    def of(cls, *annotations: Any, written: Node | None = None) -> "FieldType":
        """A section with a class method `variant(name)` has the keys of the one written."""
        options = tuple(dict.fromkeys(o for each in annotations for o in _alternatives(each)))
        sections = cls(options).sections
        if len(sections) == 1 and (name := _variant_name(sections[0], written)):
            # An unknown name is left for validation to explain.
            with suppress(SettingError):
                variant = sections[0].variant(name)  # type: ignore[attr-defined]
                return cls(tuple(variant if o in sections else o for o in options), written, "name")
        return cls(options, written, "kind" if len(sections) > 1 else None)

    @property
    def sections(self) -> list[type[BaseModel]]:
        return [o for o in self.options if isinstance(o, type) and issubclass(o, BaseModel)]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for s in self.sections for name in s.model_fields))

    @property
    def choices(self) -> list[Any]:
        return [value for o in self.options if _kind(o) is Literal for value in get_args(o)]

    @property
    def is_union(self) -> bool:
        return not self.is_chosen and sum(option is not NoneType for option in self.options) > 1

    def allows(self, *kinds: Any) -> bool:
        found = [*map(_kind, self.options), *map(type, self.choices)]
        return any(kind in found for kind in kinds)

    def child(self, part: str | int) -> "FieldType":
        found = [
            s.model_fields[str(part)].annotation for s in self.sections if part in s.model_fields
        ]
        for option in self.options:
            kind, arguments = _kind(option), get_args(option) or (Any,)
            if kind is Any or (kind is dict and isinstance(part, str)):
                found.append(arguments[-1])
            elif kind in (list, tuple) and isinstance(part, int):
                repeats = kind is list or ... in arguments
                found.extend(arguments[:1] if repeats else arguments[part : part + 1])
        return FieldType.of(*found, written=self.written and self.written.find(part))

    def dotted_keys(self, seen: tuple["FieldType", ...] = ()) -> Iterator[str]:
        for name in self.names if self not in seen else ():
            yield name
            yield from (f"{name}.{key}" for key in self.child(name).dotted_keys((*seen, self)))

    def describe(self) -> str:
        words = {
            bool: "true or false",
            int: "a whole number",
            float: "a number",
            str: "text",
            list: "a list",
            tuple: "a list",
            dict: "a mapping",
        }
        found = [words[kind] for kind in map(_kind, self.options) if kind in words]
        found += ["a mapping"] * bool(self.sections) + [repr(value) for value in self.choices]
        *first, last = dict.fromkeys(found + ["null"] * self.allows(NoneType) or ["another value"])
        return f"{', '.join(first)} or {last}" if first else last

    def fit(self, node: Node, default: Any = None) -> Any:
        """The plain data to validate. It converts only what YAML cannot spell more exactly."""
        value = node.value
        if isinstance(value, dict):
            return self._fit_mapping(value, default)
        if isinstance(value, list):
            items = [self.child(index).fit(item) for index, item in enumerate(value)]
            return tuple(items) if self.allows(tuple) and not self.allows(list) else items
        if self.allows(type(value), Any) or (type(value) is int and self.allows(float)):
            return value
        if type(value) is float and self.allows(int) and value.is_integer() and abs(value) <= 2**53:
            return int(value)
        return node.text if node.origin.lenient and self.allows(str) else value

    def _fit_mapping(self, items: dict[str, Node], default: Any) -> dict[str, Any]:
        section = next((s for s in self.sections if isinstance(default, s)), None)
        if section is None:
            default = None
            section = self.sections[0] if len(self.sections) == 1 else None
        fields = section.model_fields if section else {}
        usual = {name: info.default for name, info in fields.items()}
        # A default such as `Train(steps=5)` must survive a mapping that sets other keys.
        kept = {name: value for name, value in default or () if value != usual.get(name, value)}
        defaults = usual | kept
        if self.selector:
            items = {k: item for k, item in items.items() if item.outdated_by != self.selector}
        return kept | {k: self.child(k).fit(item, defaults.get(k)) for k, item in items.items()}
