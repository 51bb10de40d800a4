"""The models that a server holds, and the thread that follows the line's registry."""

import logging
import threading
import time
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from sparring.common.errors import SparringError
from sparring.export.models import Model, answer_fault, tensor_differences
from sparring.export.onnx import loader
from sparring.loop.agents import Agent, load_reference
from sparring.store.forgotten import endings
from sparring.store.line import Line
from sparring.store.records.registry import Event, Registry
from sparring.store.upkeep import rebuild

log = logging.getLogger("sparring.serve")

Cause = Literal["untrained", "differs", "faulty", "unreadable"]
"""Why the registry's champion is not the one that is served."""

_KEPT = 4
_PAUSE_AFTER_FAILURE = 5


class HeldBackError(SparringError):
    def __init__(self, cause: Cause, message: str) -> None:
        super().__init__(message)
        self.cause = cause


class _Loaded(NamedTuple):
    agent: Agent
    model: Model


@dataclass
class _Shelf:
    """What is known of one line. A new line that takes the name gets a shelf of its own."""

    registry: Registry
    loaded: dict[int, _Loaded] = field(default_factory=dict)

    def is_of(self, registry: Registry) -> bool:
        return registry.history[0] == self.registry.history[0]


class Champions:
    """`current` changes only to a model that is loaded and compiled, so no request sees a gap."""

    def __init__(self, line: Line, generation: int, most_rows: int, *, follows: bool) -> None:
        self.line, self.follows, self.most_rows = line, follows, most_rows
        self.held_back: HeldBackError | None = None
        self._loading = threading.Lock()
        self._shelf = _Shelf(line.registry())
        self._current: _Loaded | None = None
        self._refused: tuple[tuple[Event, int], HeldBackError] | None = None
        if follows and (untrained := self._untrained(generation, self._shelf.registry)):
            self._hold(untrained)
        else:
            self._current = self._load(self._shelf, generation)
        self.confirmed = time.time()
        """When the store last agreed that `current` is the one to serve."""

    @property
    def current(self) -> Model | None:
        """None until the line has a champion that is fit to serve."""
        return self._current.model if self._current else None

    def versions(self) -> list[int]:
        """A request may name any of these, since episodes may finish on a former champion."""
        return _champions(self._shelf.registry) if self.follows else list(self._shelf.loaded)

    def at_hand(self, generation: int) -> Model | None:
        found = self._shelf.loaded.get(generation)
        return found.model if found else None

    def fetch(self, generation: int) -> Model | None:
        """Reads the store, since another replica can learn of a promotion sooner."""
        if not self.follows:
            return self.at_hand(generation)
        shelf, registry = self._shelf, self.line.registry()
        known = shelf.is_of(registry) and generation in _champions(registry)
        return self._load(shelf, generation).model if known else None

    def follow(self, seconds: float, stopped: threading.Event) -> None:
        pause = seconds
        while not stopped.wait(pause):
            pause = seconds
            try:
                self.refresh()
            except HeldBackError as error:
                self._hold(error)
            except Exception as error:  # noqa: BLE001 (whatever it is, the last champion serves on)
                self._hold(HeldBackError("unreadable", str(error) or repr(error)))
                pause = max(seconds, _PAUSE_AFTER_FAILURE)
            else:
                if self.held_back:
                    log.info("Following %s again.", self.line.name)
                self.held_back = None

    def refresh(self) -> None:
        """Changes to the registry's champion, or raises the reason not to."""
        registry = self.line.find_registry()
        try:
            self._change_to(registry or self.line.registry())
        finally:
            self._drop_withdrawn(registry)

    def _change_to(self, registry: Registry) -> None:
        shelf = self._shelf if self._shelf.is_of(registry) else _Shelf(registry)
        shelf.registry, champion = registry, registry.champion
        if not (shelf is self._shelf and self.current and self.current.generation == champion):
            which = registry.history[0], champion
            if self._refused and self._refused[0] == which:
                raise self._refused[1].with_traceback(None)
            if untrained := self._untrained(champion, registry):
                raise untrained
            loaded = self._load(shelf, champion)
            if objection := self._objection(loaded, is_new_line=shelf is not self._shelf):
                self._refused = which, objection
                raise objection
            self._shelf, self._current = shelf, loaded
            log.info("Serving %s.", loaded.agent.name)
        self.confirmed = time.time()

    def _drop_withdrawn(self, registry: Registry | None) -> None:
        """What `forget` has taken is served no longer, even if nothing can take its place."""
        shelf = self._shelf
        if registry and shelf.is_of(registry):
            withdrawn = registry.withdrawn()
        else:
            ended = [each.order.history[:1] for each in endings(self.line)]
            withdrawn = set(shelf.loaded) if shelf.registry.history[:1] in ended else set()
        for number in withdrawn & set(shelf.loaded):
            with self._loading:
                shelf.loaded.pop(number, None)
        if self.current and self.current.generation in withdrawn:
            self._current = None

    def _untrained(self, generation: int, registry: Registry) -> HeldBackError | None:
        """Generation 0 is served if a person went back to it, but not after repair or forget."""
        by_people = (e for e in registry.history if e.who != rebuild.WHO and not e.withdrawn)
        chosen = any(event.champion == 0 and event.previous for event in by_people)
        if chosen or not self.line.is_untrained(generation):
            return None
        return HeldBackError(
            "untrained",
            f"The champion of '{self.line.name}' is its untrained generation 0, so the server "
            f"waits for the first promotion. To try that generation, serve {self.line.name}@0.",
        )

    def _objection(self, new: _Loaded, *, is_new_line: bool) -> HeldBackError | None:
        name = f"{new.agent.name} (of a new line)" if is_new_line else new.agent.name
        if self._current and (found := _differences(self._current, new)):
            return HeldBackError(
                "differs",
                f"The inputs or outputs of {name} mean something else: {'; '.join(found)}. Once "
                "the clients are ready for that, restart the server.",
            )
        is_onnx = new.model.platform == loader.PLATFORM
        if is_onnx and (fault := answer_fault(new.model, sorted({1, min(3, self.most_rows)}))):
            return HeldBackError("faulty", f"{name} does not answer. {fault}")
        return None

    def _hold(self, reason: HeldBackError) -> None:
        if str(reason) != str(self.held_back):
            state = f"Still serving {self._current.agent.name}" if self._current else "Not ready"
            log.warning("%s. %s", state, reason)
        self.held_back = reason

    def _load(self, shelf: _Shelf, generation: int) -> _Loaded:
        if found := shelf.loaded.get(generation):
            return found
        with self._loading:
            if not (found := shelf.loaded.get(generation)):
                found = self._read(generation)
                if len(shelf.loaded) >= _KEPT:
                    spare = (n for n, each in shelf.loaded.items() if each is not self._current)
                    del shelf.loaded[next(spare)]
                shelf.loaded[generation] = found
            return found

    def _read(self, generation: int) -> _Loaded:
        agent = load_reference(self.line.store, f"{self.line.name}@{generation}")
        return _Loaded(agent, agent.model(self.most_rows))


def _differences(old: _Loaded, new: _Loaded) -> list[str]:
    if (found := old.agent.differences(new.agent)) or old.agent.baseline or new.agent.baseline:
        return found  # A rule has no memory, whatever the network that follows it has.
    return tensor_differences(old.model, new.model)


def _champions(registry: Registry) -> list[int]:
    return sorted({event.champion for event in registry.history} - registry.withdrawn())
