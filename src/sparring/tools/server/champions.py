"""The models that a server holds, and the thread that follows the line's registry."""

import logging
import threading
import time

from sparring.export.models import Model
from sparring.export.onnx import loader
from sparring.loop.checkpoints import load_reference
from sparring.store.folders import files_of
from sparring.store.line import Line
from sparring.store.records.registry import Registry
from sparring.store.upkeep.gone import require_checkpoint

log = logging.getLogger("sparring.serve")

_KEPT = 4
_PAUSE_AFTER_FAILURE = 5


class Champions:
    """`current` changes only to a model that is loaded and compiled, so no request sees a gap."""

    def __init__(self, line: Line, generation: int, most_rows: int, *, follows: bool) -> None:
        self.line, self.follows, self.most_rows = line, follows, most_rows
        self.loaded: dict[int, Model] = {}
        self._loading = threading.Lock()
        self._registry = line.registry()
        self.current = self._load(generation)
        self.confirmed = time.time()
        """When the store last agreed that `current` is the one to serve."""

    def versions(self) -> list[int]:
        """Those that a request may name: every champion, as an episode may outlast a reign."""
        return _champions(self._registry) if self.follows else [self.current.generation]

    def fetch(self, generation: int) -> Model | None:
        """May read the store, since another replica can learn of a promotion sooner."""
        known = generation in self.versions() or (
            self.follows and generation in _champions(self.line.registry())
        )
        return self._load(generation) if known else None

    def follow(self, seconds: float, stopped: threading.Event) -> None:
        problem = None
        while not stopped.wait(max(seconds, _PAUSE_AFTER_FAILURE) if problem else seconds):
            try:
                self._refresh()
            except Exception as error:  # noqa: BLE001 (whatever it is, the last champion serves on)
                if str(error) != problem:
                    log.warning("Still serving %s. %s", self._name(self.current.generation), error)
                problem = str(error) or repr(error)
            else:
                if problem:
                    log.info("Following %s again.", self.line.name)
                problem = None

    def _refresh(self) -> None:
        registry = self.line.registry()
        if registry.history[0] != self._registry.history[0]:  # A new line has taken the name.
            self.loaded = {}
        self._registry = registry
        if (model := self._load(registry.champion)) is not self.current:
            self.current = model
            log.info("Serving %s.", self._name(model.generation))
        self.confirmed = time.time()

    def _load(self, generation: int) -> Model:
        if model := self.loaded.get(generation):
            return model
        with self._loading:
            if not (model := self.loaded.get(generation)):
                model = self._read(generation)
                spare = [each for each in self.loaded if each != self._registry.champion]
                if len(self.loaded) >= _KEPT:
                    del self.loaded[spare[0]]
                self.loaded[generation] = model
            return model

    def _read(self, generation: int) -> Model:
        store, name = self.line.store, self._name(generation)
        require_checkpoint(self.line, generation)
        manifest = self.line.manifest(generation, "train")
        if not files_of(manifest):
            from sparring.tools.server import jax_models

            return jax_models.load_model(load_reference(store, name), self.most_rows)
        return loader.load_stored(store, manifest)

    def _name(self, generation: int) -> str:
        return f"{self.line.name}@{generation}"


def _champions(registry: Registry) -> list[int]:
    return sorted({event.champion for event in registry.history})
