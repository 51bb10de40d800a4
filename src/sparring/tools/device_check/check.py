"""Runs the passes, and judges what they found. It imports no JAX, so it holds no accelerator."""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from sparring.common.accelerators import EQUAL_BITS
from sparring.common.errors import InputError
from sparring.common.redaction import redact
from sparring.common.user_cache import compilation_cache
from sparring.common.version import code_version
from sparring.runtime.processes import POLL_SECONDS, Process, how_it_ended
from sparring.tools.device_check.cases import SOURCES

Found = dict[str, Any]

TOLERANCES = {"update_error": 5e-3, "loss_error": 1e-3}

_PATIENCE_SECONDS = 1800
_LINES_KEPT = 30
_VARIABLES = re.compile(
    r"JAX_PLATFORMS|JAX_DEFAULT_MATMUL_PRECISION|XLA_PYTHON_CLIENT_\w+|LIBTPU_INIT_ARGS"
)


def check(methods: Sequence[str], stand_in: bool, tell: Callable[[str], None]) -> Found:
    """With `stand_in`, the CPU takes the accelerator's place, which shows only that this works."""
    methods = list(dict.fromkeys(methods or SOURCES))
    if unknown := [each for each in methods if each not in SOURCES]:
        raise InputError(f"There is no check of '{unknown[0]}'. Name any of: {' '.join(SOURCES)}")
    on_cpu = {"JAX_PLATFORMS": "cpu"}
    usual = compilation_cache() | dict(os.environ) | (on_cpu if stand_in else {})
    usual.setdefault("JAX_NUM_CPU_DEVICES", "1")
    exact = usual | {
        "JAX_DEFAULT_MATMUL_PRECISION": "highest",
        "XLA_FLAGS": f"{usual.get('XLA_FLAGS', '')} {EQUAL_BITS}".strip(),
    }
    with tempfile.TemporaryDirectory(prefix="sparring-") as scratch:
        folder, found = Path(scratch), {method: dict[str, Found]() for method in methods}
        [machine] = run_pass(folder, "machine", methods[:1], usual, lambda _: None).values()
        if machine.get("platform") == "cpu" and not stand_in:
            raise InputError(
                machine["refusal"]
                or "JAX finds no GPU or TPU. Unset JAX_PLATFORMS if it is set, or give --stand-in "
                "to try the check on the CPU."
            )
        if machine.get("refusal"):
            raise InputError(machine["refusal"])
        # With as many devices, the CPU splits each batch in the same way.
        like_it = on_cpu | {"JAX_NUM_CPU_DEVICES": str(machine.get("count"))}
        passes = {"reference": exact | like_it, "compared": exact, "speed": usual}
        for name, environment in ({} if "error" in machine else passes).items():
            due = [m for m in methods if name != "compared" or "error" not in found[m]["reference"]]
            for method, result in run_pass(folder, name, due, environment, tell).items():
                found[method][name] = result
    results = [{"method": method, "faults": faults(own), **own} for method, own in found.items()]
    result = {
        "sparring": code_version(),
        "stand_in": stand_in,
        "passed": not any(each["faults"] for each in results),
        "machine": machine,
        "variables": {name: v for name, v in os.environ.items() if _VARIABLES.fullmatch(name)},
        "tolerances": TOLERANCES,
        "methods": results,
    }
    return dict(_without_private(result, scratch))


def faults(found: dict[str, Found]) -> list[str]:
    """What is wrong with one method's passes, in sentences."""
    if not found:
        return ["JAX did not start."]
    said = [f"The pass '{name}' failed." for name, own in found.items() if "error" in own]
    if (compared := found.get("compared")) and "error" not in compared:
        for key, most in TOLERANCES.items():
            what = f"update of {compared['worst_array']}" if key == "update_error" else "loss"
            if compared[key] is None:
                said.append(f"The {what} cannot be compared with the CPU's.")
            elif compared[key] > most:
                said.append(f"The {what} differs from the CPU's by {compared[key]:.2g}.")
        if (own := compared["collected"]) != (wanted := found["reference"]["collected"]):
            said.append(f"Collection gave {own}, and the CPU's gave {wanted}.")
        if not compared["same_bits"]:
            said.append("Training twice with gpu_deterministic gave other bits.")
    return said


def run_pass(
    folder: Path,
    name: str,
    methods: list[str],
    environment: dict[str, str],
    tell: Callable[[str], None],
) -> dict[str, Found]:
    """One process does all methods. After one that fails or hangs, another does the rest."""
    found: dict[str, Found] = {}
    while due := [method for method in methods if method not in found]:
        command = [sys.executable, "-P", "-m", f"{__package__}.passes", str(folder), name, *due]
        with tempfile.TemporaryFile() as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            process = Process(command, None, env=environment, **streams)
            try:
                for method in due:
                    tell(f"{name}: {method}")
                    if cause := _wait(process, result := folder / method / f"{name}.json"):
                        log.seek(0)
                        said = redact(log.read().decode(errors="replace")).splitlines()
                        found[method] = {"error": "\n".join([*said[-_LINES_KEPT:], cause])}
                        break
                    found[method] = json.loads(result.read_text())
                else:
                    process.end(_PATIENCE_SECONDS / 30)
            finally:
                process.end()
    return found


def _wait(process: Process, result: Path) -> str | None:
    """Why the result will not come, if it does not."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        code = process.poll()
        if result.exists():
            return None
        if code is not None:
            return f"The process {how_it_ended(code)}."
        if time.monotonic() > deadline:
            return f"The process was not done after {_PATIENCE_SECONDS} s."
        time.sleep(10 * POLL_SECONDS)


def _without_private(value: Any, scratch: str) -> Any:
    """Strangers will read the page, so it has no secret, no host's name and no folder's."""
    if isinstance(value, dict):
        return {key: _without_private(each, scratch) for key, each in value.items()}
    if isinstance(value, list):
        return [_without_private(each, scratch) for each in value]
    if not isinstance(value, str):
        return value
    own = Path(__file__).parents[3]
    folders = {scratch, own, sys.prefix, sys.base_prefix, Path.home(), Path.cwd()}
    text = redact(value)
    for folder in sorted(map(str, folders), key=len, reverse=True):
        text = text.replace(f"{folder}/", "…/")
    return re.sub(rf"(?<![\w-]){re.escape(socket.gethostname())}(?![\w-])", "HOST", text)
