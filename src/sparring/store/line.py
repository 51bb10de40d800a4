"""A line: the generations trained under one name, and references to them."""

import random
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache

from sparring.common.errors import ConflictError, InputError
from sparring.recipe.schema import LINE_NAME
from sparring.store.objects import MissingError, PreconditionError
from sparring.store.records.checksummed_json import is_sealed, seal, unseal
from sparring.store.records.manifests import Manifest
from sparring.store.records.plan import Plan
from sparring.store.records.registry import Registry
from sparring.store.records.results import Trained
from sparring.store.store import LINES, DamagedError, Store, manifest_key
from sparring.store.sweeps import SweepRecords

_SWAP_SECONDS = 120


@lru_cache(2)
def _parsed(data: bytes, kind: type[Registry], location: str) -> Registry:
    """A registry grows with its line, and is read far more often than its bytes change."""
    return unseal(data, kind, location)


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
        self.copy_key = manifest_key(f"{name}/registry-copy")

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
        with self.store.skip_damaged():
            first = self.manifest(0, "plan")
            return f"{self.name}/{first.run_id}/{first.created}"
        return self.name

    def is_untrained(self, generation: int) -> bool:
        """Whether it acts by weights that no training has touched. A baseline acts by its rule."""
        if generation or self.manifest(0, "train").result(Trained).baseline:
            return False
        return self.has_untrained_weights(0)

    def has_untrained_weights(self, generation: int) -> bool:
        """Generation 0 has them, unless it comes from a trained one, through any chain of forks."""
        if generation:
            return False
        plan, seen = self.manifest(0, "plan"), {self.name}
        while parent := plan.result(Plan).parent:
            name, number, _ = parent.split("/")
            if int(number):
                return False
            origin = self.store.find_undamaged(Line(self.store, name).id(0, "plan"))
            if not origin or name in seen:  # A fork may outlive its origin.
                return not self.manifest(0, "train").result(Trained).updates
            plan, seen = origin, seen | {name}
        return True

    def ancestry(self, generation: int) -> Iterator[int]:
        """The generation and its ancestors in this line."""
        parent: str | None = self.id(generation, "train")
        while parent and parent.startswith(f"{self.name}/"):
            yield (number := int(parent.split("/")[1]))
            parent = self.manifest(number, "plan").result(Plan).parent

    def newest_manifest(self, generation: int) -> Manifest:
        """One that has this generation's recipe or, if all those are damaged, an earlier one's."""
        for number in range(generation, -1, -1):
            for step in ("plan", "train", "promote", "evaluate"):
                if manifest := self.store.find_undamaged(self.id(number, step)):
                    return manifest
        return self.manifest(generation, "plan")

    def find_registry(self) -> Registry | None:
        """None only if the line has not begun. A damaged registry is read from its copy."""
        store, missing = self.store, False
        try:
            return store.load(self.registry_key, Registry, _parsed)[0]
        except MissingError:
            damage, missing = store.damage(self.registry_key, "is missing"), True
        except DamagedError as error:
            damage = error
        copy = store.load_sound(self.copy_key, Registry)
        # Sparring 0.1.0 decides on generations without writing the copy.
        if copy and not store.has(self.id(copy.latest + 1, "promote")):
            store.passed_over[damage.key] = str(damage)
            return copy
        if missing and not any(store.objects.list(LINES + self.id(1, ""))):
            return None
        raise damage

    def registry(self) -> Registry:
        if registry := self.find_registry():
            return registry
        if SweepRecords(self.store, self.name).newest():
            raise InputError(f"'{self.name}' is a sweep. See: sparring sweep FILE --results")
        if self.name in (known := self.store.line_names()):
            raise InputError(
                f"'{self.name}' has no generation yet, since no run has got past its ingest. "
                f"See: sparring status {self.name}"
            )
        raise InputError(
            f"There is no line '{self.name}' in the store {self.store.uri} (it has: "
            f"{', '.join(known) or 'no lines'}). Check --store, or train it with `sparring run`."
        )

    def unfinished(self, registry: Registry) -> int | None:
        """The generation that has been planned and has not ended."""
        number = registry.latest + 1
        return number if self.store.has(self.id(number, "plan")) else None

    def require_generation(self, registry: Registry, number: int) -> None:
        if not 0 <= number <= registry.latest:
            raise InputError(
                f"'{self.name}' has no generation {number}: it has 0 to {registry.latest}."
            )

    def start(self, registry: Registry) -> Registry:
        """Creates the registry, unless another run just has."""
        with suppress(PreconditionError):
            self.store.objects.create(self.registry_key, seal(registry))
        return self.update(lambda stored: stored)

    def restore(self, registry: Registry) -> None:
        """Puts a rebuilt registry in the place of one that is lost along with its copy."""
        self._fill(self.registry_key, lambda: registry)
        self._fill(self.copy_key, self.registry)

    def update(self, change: Callable[[Registry], Registry]) -> Registry:
        """Applies `change` by compare-and-swap, again on a fresh copy whenever another writer wins.

        `change` returns its argument to leave the registry as it is. Either way, the registry and
        its copy are whole and equal afterwards.
        """
        deadline = time.monotonic() + _SWAP_SECONDS
        while time.monotonic() < deadline:
            try:
                before, version = self.store.load(self.registry_key, Registry, _parsed)
            except (MissingError, DamagedError):
                self._fill(self.registry_key, self.registry)
                continue
            if (after := change(before)) != before:
                after = after.model_copy(update={"revision": before.revision + 1})
                try:
                    self.store.objects.replace(self.registry_key, seal(after), version)
                except PreconditionError:
                    time.sleep(random.uniform(0, 0.05))
                    continue
            self._fill(self.copy_key, self.registry)
            return after
        raise ConflictError(f"Other writers keep changing '{self.name}'. Try again later.")

    def _fill(self, key: str, source: Callable[[], Registry]) -> None:
        """The source is read after the version to replace, so an older one never wins."""
        objects = self.store.objects
        while True:
            old, version = b"", None
            with suppress(MissingError):
                old, version = objects.read(key)
            if (new := seal(source())) == old:
                return None
            with suppress(PreconditionError):
                if version is None:
                    return objects.create(key, new)
                if not is_sealed(old):
                    self.store.keep_damaged(key, old)
                return objects.replace(key, new, version)


def resolve(store: Store, reference: str, *, at_gate: bool = False) -> tuple[Line, int]:
    """The line and generation of `LINE`, `LINE@champion`, `LINE@latest` or `LINE@7`.

    With `at_gate`, the number may be that of a challenger which is trained and not yet judged.
    """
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
    if not (at_gate and store.has(line.id(int(which), "train"))):
        line.require_generation(registry, int(which))
    return line, int(which)
