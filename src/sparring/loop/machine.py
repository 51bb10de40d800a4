"""What a checkpoint was trained on, beyond its plan: the libraries and the device."""

import os
import platform
import re
import sys
from contextlib import suppress
from pathlib import Path

from sparring.recipe.batch_checks import core_count
from sparring.recipe.schema import Recipe

MACHINE_BLOB = "machine.json"


def describe_machine(recipe: Recipe) -> dict[str, dict[str, object]]:
    device: dict[str, object] = {"processor": _processor(), "cores": core_count()}
    if recipe.runs_in_process:
        import jax

        device["devices"] = f"{jax.device_count()} × {jax.local_devices()[0].device_kind}"
        device["XLA_FLAGS"] = os.environ.get("XLA_FLAGS")
    return {"libraries": {"python": platform.python_version(), **_packages()}, "device": device}


def _packages() -> dict[str, str]:
    """From the folders' standard names. Reading each one's metadata takes a third of a second."""
    found = (
        each.stem for folder in reversed(sys.path) for each in Path(folder).glob("*.dist-info")
    )
    return dict(
        sorted({name.lower(): v for name, _, v in (f.partition("-") for f in found)}.items())
    )


def _processor() -> str:
    with suppress(FileNotFoundError):
        if found := re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M):
            return found[1]
    return platform.machine()
