"""Importing from a folder of the user's code, apart from the modules of the process."""

import atexit
import importlib
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from sparring.common.user_cache import cache_folder
from sparring.recipe.code import STORED, is_stored
from sparring.recipe.plugins import installed

_PLUG_INS = ("sparring.methods", "sparring.envs", "sparring.formats", "sparring.trackers")

_lock = threading.RLock()
_entered: list["Code"] = []
_lasting = ExitStack()
atexit.register(_lasting.close)


class Code:
    """Several versions of one module can be in use at once, each imported from its own folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._modules: dict[str, Any] = {}
        self._registered: dict[str, Any] = {}

    @contextmanager
    def imported(self) -> Iterator[None]:
        """Within the block, the folder's modules stand in for any others of their names."""
        with _lock, self._swapped():
            yield

    def keep_imported(self) -> None:
        """For a process of Sparring's own. It undoes what an earlier call did."""
        with _lock:
            if _entered[-1:] != [self]:
                _lasting.close()
                _lasting.enter_context(self._swapped())

    @contextmanager
    def _swapped(self) -> Iterator[None]:
        if _entered[-1:] == [self]:
            yield
            return
        others, registered = self._take_modules(), dict(_gymnasium_registry())
        sys.modules.update(self._modules)
        _gymnasium_registry().update(self._registered)
        sys.path.insert(0, folder := str(self.folder))
        _entered.append(self)
        try:
            yield
        finally:
            _entered.remove(self)
            if folder in sys.path:
                sys.path.remove(folder)
            self._modules = self._take_modules()
            sys.modules.update(others)
            self._take_registered(registered)

    @cached_property
    def _names(self) -> frozenset[str]:
        """The top-level modules that the folder supplies. Installed plug-ins stay as they are."""
        names = {file.stem for file in self.folder.glob("*.py")}
        for package in filter(Path.is_dir, self.folder.iterdir()):
            # A folder without __init__.py gives way to an installed package of its name.
            rival = getattr(sys.modules.get(package.name), "__file__", None)
            if (package / "__init__.py").exists() or not rival:
                names.add(package.name)
        plug_ins = {_top(entry.value) for group in _PLUG_INS for entry in installed(group)}
        return frozenset(names - plug_ins - sys.stdlib_module_names - {"__main__", "sparring"})

    def _take_modules(self) -> dict[str, Any]:
        if sys.modules.keys().isdisjoint(self._names):
            return {}
        below = tuple(f"{name}." for name in self._names)
        found = [n for n in list(sys.modules) if n in self._names or n.startswith(below)]
        return {name: sys.modules.pop(name) for name in found}

    def _take_registered(self, before: dict[str, Any]) -> None:
        """Environments that the folder's modules registered go with those modules."""
        registry = _gymnasium_registry()
        for name, spec in list(registry.items()):
            if spec is before.get(name):
                continue
            home = getattr(spec.entry_point, "__module__", spec.entry_point)
            if name in before or _top(str(home)) in self._names:
                self._registered[name] = registry.pop(name)
            if name in before:
                registry[name] = before[name]


def code_in(code: str) -> Code:
    """For the value of the key `code`. A stored copy must have been unpacked into its folder."""
    if is_stored(code):
        return _unpacked(code)
    importlib.invalidate_caches()  # The user's own folder may have been edited.
    return next((each for each in _entered if each.folder == Path(code)), Code(Path(code)))


@cache
def _unpacked(code: str) -> Code:
    return Code(_cache() / code.removeprefix(STORED))


@cache
def _cache() -> Path:
    return cache_folder("code")


def _top(name: str) -> str:
    return name.partition(":")[0].partition(".")[0]


def _gymnasium_registry() -> dict[str, Any]:
    return getattr(sys.modules.get("gymnasium.envs.registration"), "registry", {})
