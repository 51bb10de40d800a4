"""Values that remember where they were written, so that an error can point there."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

Key = tuple[str | int, ...]


@dataclass(frozen=True)
class Origin:
    name: str
    """A file's path, or a phrase such as `override train.steps`."""
    folder: Path | None = None
    """What relative paths written there start from; None leaves them as they are."""
    lenient: bool = False
    """A shell eats quotes, so in an override `123` is text wherever text is expected."""


STORED = Origin("the stored recipe")
"""Of values that passed the checks of their day."""


@dataclass(frozen=True)
class Node:
    value: Any
    """A scalar, a list of nodes, or a dict from text to nodes."""
    origin: Origin
    line: int | None = None
    text: str | None = None
    """A scalar as it was spelled."""
    outdated_by: str | None = None
    """`name` or `kind`, if this value was inherited and that key beside it has changed since."""

    @classmethod
    def of(cls, value: Any, origin: Origin) -> "Node":
        if isinstance(value, dict):
            return cls({str(key): cls.of(item, origin) for key, item in value.items()}, origin)
        if isinstance(value, list | tuple):
            return cls([cls.of(item, origin) for item in value], origin)
        return cls(value, origin)

    @property
    def where(self) -> str:
        return self.origin.name if self.line is None else f"{self.origin.name}:{self.line}"

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: item.plain() for key, item in self.value.items()}
        if isinstance(self.value, list):
            return [item.plain() for item in self.value]
        return self.value

    def find(self, *key: str | int) -> "Node | None":
        if not key:
            return self
        first = key[0]
        in_list = isinstance(self.value, list) and first in range(len(self.value))
        in_mapping = isinstance(self.value, dict) and first in self.value
        return self.value[first].find(*key[1:]) if in_list or in_mapping else None

    def under(self, key: Sequence[str]) -> "Node":
        """Nested mappings that hold nothing but this node, at `key`."""
        node = self
        for part in reversed(key):
            node = Node({part: node}, self.origin, self.line)
        return node

    def without(self, *key: str | int) -> "Node":
        """This node less the value at `key`, if it has one."""
        if self.find(*key) is None:
            return self
        items = self.value.copy()
        if key[1:]:
            items[key[0]] = items[key[0]].without(*key[1:])
        else:
            del items[key[0]]
        return replace(self, value=items)

    def merged(self, *others: "Node") -> "Node":
        """Later nodes win. Mappings merge key by key; anything else, lists too, is replaced."""
        node = self
        for other in others:
            if isinstance(node.value, dict) and isinstance(other.value, dict):
                items = node._inherited_by(other)
                for key, item in other.value.items():
                    items[key] = items[key].merged(item) if key in items else item
                other = replace(other, value=items)
            node = other
        return node

    def _inherited_by(self, other: "Node") -> dict[str, "Node"]:
        for selector in ("name", "kind"):
            old, new = self.find(selector), other.find(selector)
            if old and new and old.value != new.value:
                return {
                    key: item if item.origin.lenient else replace(item, outdated_by=selector)
                    for key, item in self.value.items()
                }
        return dict(self.value)


def dotted(key: Key) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key)[1:]
