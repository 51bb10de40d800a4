"""A line: the generations trained under one name, and references to them."""

import random
import re
import time
from collections.abc import Callable

from sparring.errors import ConflictError, InputError
from sparring.recipe.schema import LINE_NAME
from sparring.store.objects import MissingError, PreconditionError
from sparring.store.records.checksummed_json import seal, unseal
from sparring.store.records.manifests import Manifest
from sparring.store.records.registry import Registry
from sparring.store.store import Store, manifest_key

_SWAP_SECONDS = 120


class Line:
    def __init__(self, store: Store, name: str) -> None:
        if not re.fullmatch(LINE_NAME, name):
            raise InputError(
                f"{name!r} is not a line's name. Use a recipe's `name`: letters, digits, '.', '_' "
                "and '-'."
            )
        self.store = store
        self.name = name
        self.registry_key = manifest_key(f"{name}/registry")

    def id(self, generation: int, step: str) -> str:
        """The manifest id of `plan`, `collect-0003`, `train`, `evaluate` or `promote`."""
        return f"{self.name}/{generation:06d}/{step}"

    def shard_id(self, generation: int, shard: int) -> str:
        return self.id(generation, f"collect-{shard:04d}")

    def find(self, generation: int, step: str) -> Manifest | None:
        return self.store.find(self.id(generation, step))

    def manifest(self, generation: int, step: str) -> Manifest:
        return self.store.manifest(self.id(generation, step))

    def identity(self) -> str:
        """The same wherever the store is moved, and another for a new line of the same name."""
        first = self.manifest(0, "plan")
        return f"{self.name}/{first.run_id}/{first.created}"

    def find_registry(self) -> Registry | None:
        try:
            return self._read_registry()[0]
        except MissingError:
            return None

    def registry(self) -> Registry:
        if (registry := self.find_registry()) is None:
            known = ", ".join(name for name in self.store.line_names() if name != self.name)
            raise InputError(
                f"There is no line '{self.name}' in the store {self.store.uri} "
                f"(it has: {known or 'no lines'}). Check --store, or train it with `sparring run`."
            )
        return registry

    def start(self, registry: Registry) -> Registry:
        """Creates the registry, unless another run just has."""
        try:
            self.store.objects.create(self.registry_key, seal(registry))
        except PreconditionError:
            return self.registry()
        return registry

    def update(self, change: Callable[[Registry], Registry]) -> Registry:
        """Applies `change` by compare-and-swap, again on a fresh copy whenever another writer wins.

        `change` returns its argument to leave the registry as it is.
        """
        self.registry()
        deadline = time.monotonic() + _SWAP_SECONDS
        while time.monotonic() < deadline:
            before, version = self._read_registry()
            after = change(before)
            if after == before:
                return before
            after = after.model_copy(update={"revision": before.revision + 1})
            try:
                self.store.objects.replace(self.registry_key, seal(after), version)
            except PreconditionError:
                time.sleep(random.uniform(0, 0.05))
            else:
                return after
        raise ConflictError(f"Other writers keep changing '{self.name}'. Try again later.")

    def _read_registry(self) -> tuple[Registry, str]:
        data, version = self.store.objects.read(self.registry_key)
        return unseal(data, Registry, self.store.objects.location(self.registry_key)), version


def resolve(store: Store, reference: str) -> tuple[Line, int]:
    """The line and generation of `LINE`, `LINE@champion`, `LINE@latest` or `LINE@7`."""
    name, at, which = reference.partition("@")
    line = Line(store, name)
    registry = line.registry()
    if not at or which == "champion":
        return line, registry.champion
    if which == "latest":
        return line, registry.latest
    if not re.fullmatch(r"[0-9]{1,9}", which):
        raise InputError(
            f"{reference!r} is not a reference. Use {name}, {name}@champion, {name}@latest or "
            f"a number, such as {name}@{registry.latest}."
        )
    if int(which) > registry.latest:
        raise InputError(f"'{name}' has no generation {which}: it has 0 to {registry.latest}.")
    return line, int(which)
