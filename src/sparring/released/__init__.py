"""Keeps the import paths of earlier releases working. Nothing else in Sparring uses them."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from sparring.released.paths import MOVED


class MovedModules:
    """An import hook that answers an old path with the module that took its place."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name.startswith("sparring.") and name.removeprefix("sparring.") in MOVED:
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__.removeprefix("sparring.")
        if not any(name.startswith(f"{old}.") for name in MOVED):
            sys.modules[module.__name__] = import_module(f"sparring.{MOVED[old]}")
            return
        # A package stays apart from its successor, whose own modules it would otherwise shadow.
        module.__path__ = []
