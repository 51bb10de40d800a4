"""What tests share: running the command, and finding what a test needs."""

import io
import json
import os
import shutil
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

ROOT = Path(__file__).resolve().parents[2]
OLDER_EMITTERS = version("jaxlib").startswith("0.10.")
"""Whether XLA has the option `xla_cpu_use_fusion_emitters`. An unknown flag ends the process."""
OPTIMISED = {"xla_backend_optimization_level": 3} | (
    {"xla_cpu_use_fusion_emitters": True} if OLDER_EMITTERS else {}
)
"""Compiler options that undo conftest's, for the few programs that run longer than they compile."""


def sparring(*arguments, code=0, env=None, **options):
    """Runs the real command in a process of its own and checks its exit status."""
    command = [sys.executable, "-m", "sparring", *map(str, arguments)]
    result = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | (env or {}), **options
    )
    assert result.returncode == code, f"exit {result.returncode}\n{result.stdout}\n{result.stderr}"
    if code == 2:
        assert "Traceback" not in result.stderr
    return result


def sparring_json(*arguments, **options):
    return json.loads(sparring(*arguments, "--json", **options).stdout)


def in_process(*arguments, code=0):
    """Like `sparring`, without the second or more that a new interpreter takes."""
    from sparring.cli import main

    with (
        mock.patch.object(sys, "argv", ["sparring", *map(str, arguments)]),
        redirect_stdout(io.StringIO()) as out,
        redirect_stderr(io.StringIO()) as errors,
        pytest.raises(SystemExit) as ended,
    ):
        main()
    assert (ended.value.code or 0) == code, f"{out.getvalue()}\n{errors.getvalue()}"
    return SimpleNamespace(stdout=out.getvalue(), stderr=errors.getvalue())


def in_process_json(*arguments):
    return json.loads(in_process(*arguments, "--json").stdout)


def shared(path):
    """Test data that may not be distributed lies in a folder `shared` beside the checkout."""
    found = ROOT.parent / "shared" / path
    if not found.exists():
        pytest.skip(f"needs ../shared/{path}, which is not part of the repository")
    return found


def missing(what):
    """Skips the test, except where `.ci/run` has promised to install everything."""
    if os.environ.get("SPARRING_REQUIRE_TOOLS"):
        pytest.fail(f"needs {what}, which .ci/run should have installed")
    pytest.skip(f"needs {what}")


def program(name):
    """The path of a program that the test needs."""
    path = os.pathsep.join(
        [os.environ["PATH"], str(ROOT / ".tools/bin"), "/usr/games", "/usr/sbin"]
    )
    return shutil.which(name, path=path) or missing(f"the program {name}")
