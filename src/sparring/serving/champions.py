"""The models that a server holds, and the thread that follows the line's registry."""

import logging
import threading
import time
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from sparring.common.errors import InputError, SparringError, StoreError
from sparring.export.models import Model, answer_fault, tensor_differences
from sparring.export.onnx import loader
from sparring.loop.agents import Agent, load_reference
from sparring.recipe.sections.production import Production
from sparring.serving.routing import Episodes, Split
from sparring.store.decisions.head import find_head
from sparring.store.decisions.in_force import is_served, production_of
from sparring.store.decisions.rows import OWN_COLUMNS
from sparring.store.forgotten import endings
from sparring.store.line import Line
from sparring.store.records.registry import Event, Registry
from sparring.store.upkeep import rebuild
from sparring.store.watched import Watched, read_watch

log = logging.getLogger("sparring.serve")

Cause = Literal["missing", "untrained", "differs", "faulty", "unreadable"]
"""Why the registry's champion is not the one that is served."""

_KEPT = 5
_PAUSE_AFTER_FAILURE, _PAUSE_AFTER_CANARY = 5, 30
_LONGEST_HANDOVER, _LATE_EXCHANGES = 2, 3


class HeldBackError(SparringError):
    def __init__(self, cause: Cause, message: str) -> None:
        super().__init__(message)
        self.cause = cause


class _Loaded(NamedTuple):
    agent: Agent
    own: Model
    model: Model
    """As it is served: `own`, with exploration if the line has a `production` section."""


class Serving(NamedTuple):
    """What answers a request that names no generation."""

    split: Split
    models: dict[int, Model]
    """The champion, and the canary if there is one."""
    front: Model
    """The champion. A rule's also takes and gives the memory of a network that serves beside it."""

    def without_canary(self) -> "Serving":
        champion = self.split.champion
        return self._replace(split=Split(champion), models={champion: self.models[champion]})


@dataclass
class _Shelf:
    """What is known of one line under one `production`. Any other gets a shelf of its own."""

    registry: Registry
    production: Production | None
    loaded: dict[int, _Loaded] = field(default_factory=dict)

    def is_of(self, registry: Registry) -> bool:
        return registry.history[0] == self.registry.history[0]


class Champions:
    """`serving` changes only to models that are loaded and compiled, so no request sees a gap."""

    def __init__(self, line: Line, generation: int, most_rows: int, *, follows: bool) -> None:
        self.line, self.follows, self.most_rows = line, follows, most_rows
        self.held_back: HeldBackError | None = None
        self.serving: Serving | None = None
        """None until the line has a champion that is fit to serve."""
        self.registry: Registry | None = None
        self.production: Production | None = None
        self.watched: Watched | None = None
        """These three are as the store last gave them."""
        self.barred: Split | None = None
        """The trial whose canary has failed on a request here."""
        self.episodes = Episodes(line)
        self._loading = threading.Lock()
        self._shelf: _Shelf | None = None
        self._current: _Loaded | None = None
        self._refused: tuple[tuple[Event, int], HeldBackError] | None = None
        self._failed_canary: tuple[Split, float] | None = None
        self._exchanges = 0
        try:
            shelf = self._shelf = self._shelf_for(line.find_registry())
            if follows and (untrained := self._untrained(generation, shelf.registry)):
                raise untrained
            self._serve(shelf, self._load(shelf, generation), 0)
        except HeldBackError as reason:
            self._hold(reason)
        self.confirmed = time.time()
        """When the store last agreed that `current` is the one to serve."""

    @property
    def current(self) -> Model | None:
        return self._current.model if self._current else None

    def versions(self) -> list[int]:
        """A request may name any of these, since episodes may finish on a former champion."""
        if not (shelf := self._shelf):
            return []
        return _served(shelf.registry) if self.follows else list(shelf.loaded)

    def at_hand(self, generation: int) -> Model | None:
        found = self._shelf and self._shelf.loaded.get(generation)
        return found.model if found else None

    def fetch(self, generation: int) -> Model | None:
        """Reads the store, since another replica can learn of a promotion sooner."""
        if not (self.follows and (shelf := self._shelf)):
            return self.at_hand(generation)
        registry = self.line.registry()
        known = shelf.is_of(registry) and generation in _served(registry)
        return self._load(shelf, generation).model if known else None

    def bar(self, split: Split, error: Exception) -> None:
        """A failed request leaves no row, so the trial would see only what the canary answers."""
        if self.barred != split:
            message = "The canary %s gets no more episodes, since it failed on a request: %s"
            log.warning(message, split.canary, error)
        self.barred = split
        if (serving := self.serving) and serving.split == split:
            self.serving = serving.without_canary()

    def follow(self, seconds: float, stopped: threading.Event) -> None:
        pause = seconds
        while not stopped.wait(pause):
            pause = seconds
            try:
                self.refresh(min(seconds, _LONGEST_HANDOVER))
            except HeldBackError as error:
                self._hold(error)
            except Exception as error:  # noqa: BLE001 (whatever it is, the last champion serves on)
                self._hold(HeldBackError("unreadable", str(error) or repr(error)))
                pause = max(seconds, _PAUSE_AFTER_FAILURE)
            else:
                if self.held_back:
                    log.info("Following %s again.", self.line.name)
                self.held_back = None

    def refresh(self, handover: float = 0) -> None:
        """Changes to the registry's champion, or raises the reason not to.

        In production it first gives other replicas `handover` seconds to tell of their episodes.
        """
        registry = self.line.find_registry()
        try:
            self._change_to(self._shelf_for(registry), handover)
        finally:
            self._drop_withdrawn(registry)
        if self._exchanges:
            self._exchanges -= 1
            self._exchange()

    def _shelf_for(self, registry: Registry | None) -> _Shelf:
        try:
            registry = registry or self.line.registry()
        except InputError as error:
            if self._shelf:
                raise
            raise HeldBackError("missing", str(error)) from error
        self.registry, self.production = registry, production_of(self.line, registry)
        self.watched = read_watch(self.line) if self.production and self.follows else None
        shelf = self._shelf
        if not (shelf and shelf.is_of(registry) and shelf.production == self.production):
            return _Shelf(registry, self.production)
        shelf.registry = registry
        return shelf

    def _change_to(self, shelf: _Shelf, handover: float) -> None:
        registry, champion, loaded = shelf.registry, shelf.registry.champion, self._current
        if not loaded:
            self._shelf = shelf
        if not (shelf is self._shelf and loaded and loaded.model.generation == champion):
            which = registry.history[0], champion
            if self._refused and self._refused[0] == which:
                raise self._refused[1].with_traceback(None)
            if untrained := self._untrained(champion, registry):
                raise untrained
            loaded = self._load(shelf, champion)
            is_new_line = not (self._shelf and self._shelf.is_of(registry))
            if objection := self._objection(self._current, loaded, is_new_line=is_new_line):
                self._refused = which, objection
                raise objection
        self._serve(shelf, loaded, handover)
        self.confirmed = time.time()

    def _serve(self, shelf: _Shelf, champion: _Loaded, handover: float) -> None:
        front, before = champion.model, self.serving
        split, models = Split(front.generation), {front.generation: front}
        if canary := self._canary(shelf, champion):
            split, models[canary.generation] = Split.of(shelf.registry), canary
        if before and before.split == split and champion is self._current:
            return
        if shelf.production:
            beside = (each.model for each in list(shelf.loaded.values()) if each.model.first_carry)
            if champion.agent.baseline and (other := next(beside, None)):
                inputs, outputs = other.inputs | front.inputs, other.outputs | front.outputs
                front = replace(
                    front, inputs=inputs, outputs=outputs, first_carry=other.first_carry
                )
            self._exchange()
            if before and handover:
                time.sleep(handover)
                self._exchange()
            self._exchanges = _LATE_EXCHANGES
        self._shelf, self._current, self.serving = shelf, champion, Serving(split, models, front)
        trial = f", and {split.canary} as a canary for {100 * split.share:g}%" * bool(canary)
        log.info("Serving %s%s.", champion.agent.name, trial)

    def _canary(self, shelf: _Shelf, champion: _Loaded) -> Model | None:
        """One that cannot be served leaves all episodes to the champion, outside the trial."""
        split = Split.of(shelf.registry)
        on_trial = split.share and split.champion == champion.model.generation
        if not (self.follows and shelf.production and on_trial) or split == self.barred:
            return None
        if shelf is self._shelf and self.serving and self.serving.split == split:
            return self.serving.models[split.canary]
        failed, until = self._failed_canary or (None, 0)
        if failed == split and time.monotonic() < until:
            return None
        try:
            canary = self._load(shelf, split.canary)
            if objection := self._objection(champion, canary, is_new_line=False):
                raise objection
        except Exception as error:  # noqa: BLE001 (whatever it is, the champion serves on)
            if failed != split:
                log.warning("The canary %s gets no episodes. %s", split.canary, error)
            self._failed_canary = split, time.monotonic() + _PAUSE_AFTER_CANARY
            return None
        return canary.model

    def _exchange(self) -> None:
        try:
            self.episodes.tell()
            self.episodes.hear()
        except StoreError as error:
            log.warning("Other replicas' episodes may change their generation here. %s", error)

    def _drop_withdrawn(self, registry: Registry | None) -> None:
        """What `forget` has taken is served no longer, even if nothing can take its place."""
        if not (shelf := self._shelf):
            return
        if registry and shelf.is_of(registry):
            withdrawn = registry.withdrawn()
        else:
            ended = [each.order.history[:1] for each in endings(self.line)]
            withdrawn = set(shelf.loaded) if shelf.registry.history[:1] in ended else set()
        for number in withdrawn & set(shelf.loaded):
            with self._loading:
                shelf.loaded.pop(number, None)
        if not (self.serving and withdrawn & set(self.serving.models)):
            return
        if self.serving.split.champion in withdrawn:
            self._current = self.serving = None
        else:
            self.serving = self.serving.without_canary()

    def _untrained(self, generation: int, registry: Registry) -> HeldBackError | None:
        """Generation 0 is served if a person went back to it, but not after repair or forget."""
        by_people = (e for e in registry.history if e.who != rebuild.WHO and not e.withdrawn)
        chosen = any(event.champion == 0 and event.previous for event in by_people)
        if chosen or is_served(self.line, registry, generation):
            return None
        return HeldBackError(
            "untrained",
            f"The champion of '{self.line.name}' is its untrained generation 0, so the server "
            f"waits for the first promotion. To try that generation, serve {self.line.name}@0.",
        )

    def _objection(
        self, old: _Loaded | None, new: _Loaded, *, is_new_line: bool
    ) -> HeldBackError | None:
        name = f"{new.agent.name} (of a new line)" if is_new_line else new.agent.name
        if old and (found := _differences(old, new)):
            return HeldBackError(
                "differs",
                f"The inputs or outputs of {name} mean something else: {'; '.join(found)}. Once "
                "the clients are ready for that, restart the server.",
            )
        is_onnx = new.model.platform == loader.PLATFORM
        if is_onnx and (fault := answer_fault(new.own, sorted({1, min(3, self.most_rows)}))):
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
                found = self._read(generation, shelf.production)
                if len(shelf.loaded) >= _KEPT:
                    needed = self.serving.models if self.serving else {}
                    del shelf.loaded[next(n for n in shelf.loaded if n not in needed)]
                shelf.loaded[generation] = found
            return found

    def _read(self, generation: int, production: Production | None) -> _Loaded:
        agent = load_reference(self.line.store, f"{self.line.name}@{generation}")
        if not production:
            return _Loaded(agent, model := agent.model(self.most_rows), model)
        model = agent.greedy().model(self.most_rows)
        explorer = agent.explorer(production, model)
        self._require_loggable(agent, {key: model.inputs[key].shape for key in explorer.observed})
        return _Loaded(agent, model, explorer.served(production))

    def _require_loggable(self, agent: Agent, inputs: dict[str, tuple[int, ...]]) -> None:
        with self.line.store.skip_damaged():
            shapes = find_head(self.line).shapes_kept.items()
            logged = {name: tuple(shape) for name, shape in shapes if name not in OWN_COLUMNS}
            if logged and logged != inputs:
                raise HeldBackError(
                    "differs",
                    f"{agent.name} takes the inputs {inputs}, but the line's log holds {logged}, "
                    f"so its decisions would be lost. Roll back, and go on in a new line: "
                    f"name={self.line.name}-2 start_from={agent.name}",
                )


def _differences(old: _Loaded, new: _Loaded) -> list[str]:
    if (found := old.agent.differences(new.agent)) or old.agent.baseline or new.agent.baseline:
        return found  # A rule has no memory, whatever the network that follows it has.
    return tensor_differences(old.own, new.own)


def _served(registry: Registry) -> list[int]:
    """The generations that have been champions or canaries."""
    tried = {
        event.canary.generation
        for event in registry.history
        if event.action == "canary" and event.canary
    }
    return sorted(({event.champion for event in registry.history} | tried) - registry.withdrawn())
