"""Every way in which a step can end is stored with its true cause, and leaves no process."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from sparring.backends.local.runner import run_recipe
from sparring.common import pulse
from sparring.common.errors import SparringError, TerminatedError
from sparring.loop.outcome import last_run
from sparring.recipe.loading import recipe_from_json
from sparring.reporting import events
from sparring.runtime import supervisor
from sparring.runtime.watchdog import Watchdog
from sparring.store.line import Line
from sparring.store.store import Store

PLUGIN = """
import os, signal, subprocess, sys, time
from sparring.recipe.schema import Recipe
from sparring.reporting import events

class Faulty(Recipe):
    pass

if "sparring.loop.step" in sys.orig_argv:
    exec(os.environ["FAULT"])
"""
HANG = """
signal.signal(signal.SIGTERM, signal.SIG_IGN)
helper = subprocess.Popen(["sleep", "600"], start_new_session=True)
events.emit("hanging", pids=[os.getpid(), helper.pid])
time.sleep(600)
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a method whose module misbehaves in the step's process."""
    info = tmp_path / "faulty-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: faulty\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[sparring.methods]\nfaulty = faulty:Faulty\n")
    (tmp_path / "faulty.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    def run(fault, listen=None, **settings):
        monkeypatch.setenv("FAULT", fault)
        recipe = recipe_from_json({"name": "line", "method": "faulty"} | settings)
        with pytest.raises(SparringError) as failure:
            run_recipe(recipe, str(tmp_path / "store"), listen)
        return failure.value, last_run(Line(Store.open(str(tmp_path / "store")), "line"))

    return run


def gone(pid):
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.01)
    return False


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("raise SystemExit(0)", "its code called sys.exit(0)"),
        ("os._exit(0)", "its process exited with status 0"),
        ("import ctypes; ctypes.string_at(0)", "its process was killed by SIGSEGV"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "its process was killed by SIGKILL"),
        ("{}['key']", "KeyError: 'key'"),
    ],
)
def test_an_end_is_stored_with_its_cause(run, monkeypatch, fault, cause):
    monkeypatch.setattr(supervisor, "_oom_kills", lambda: 0)
    error, last = run(fault)
    assert f"The step 'ingest' failed: {cause}" in str(error)
    assert (last["state"], last["failed_steps"]) == ("failed", ["ingest"])
    assert last["cause"].startswith(f"ingest: {cause}")


def test_a_kill_by_the_kernel_is_called_lack_of_memory(run, monkeypatch):
    monkeypatch.setattr(supervisor, "_oom_kills", iter(range(2)).__next__)
    assert "out of memory" in run("os.kill(os.getpid(), signal.SIGKILL)")[1]["cause"]


def test_a_step_that_ignores_a_stop_is_killed_with_all_that_it_started(run, monkeypatch):
    monkeypatch.setattr(supervisor, "GRACE_SECONDS", 0.2)
    pids = []

    def stop(event):
        if event["event"] == "hanging":
            pids.extend(event["pids"])
            os.kill(os.getpid(), signal.SIGTERM)

    error, last = run(HANG, stop)
    assert isinstance(error, TerminatedError)
    assert (last["state"], last["cause"]) == ("cancelled", "ingest: it was told to stop.")
    assert [gone(pid) for pid in pids] == [True, True]


def test_a_hung_step_is_killed_with_all_that_it_started_stored_with_its_stack_and_retried(
    run, tmp_path, monkeypatch
):
    pids, hanging = [], set()
    # The time before the hang is the machine's, and must not count.
    monkeypatch.setattr(Watchdog, "silence", lambda self: float(bool(hanging)))

    def listen(event):
        if event["event"] == "hanging":
            pids.extend(event["pids"])
            hanging.add(True)
        elif event["event"] in ("start", "failure"):
            hanging.clear()

    locked = HANG.replace("time.sleep(600)", "import re; re.match('(a+)+$', 'a' * 99 + 'b')")
    error, last = run(locked, listen, watchdog={"seconds": 0.1, "retries": 1})
    assert "it hung: no progress for 0.1 s" in str(error)
    assert last["cause"].startswith("ingest: it hung")
    assert len(last["hangs"]) == 2
    assert [gone(pid) for pid in pids] == [True] * 4
    stacks = [path.read_text() for path in (tmp_path / "store").rglob("stack.txt")]
    assert ["faulty.py" in stack for stack in stacks] == [True, True]


def test_only_a_beat_ends_a_silence(tmp_path, monkeypatch):
    now, file = [0], tmp_path / "pulse"
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(pulse, "_last", -1)
    monkeypatch.setenv(pulse.VARIABLE, str(file))
    watchdog = Watchdog(0, file)
    file.touch()
    out = Store.open(str(tmp_path / "store")).attempt("line/000001/train")
    for work in (lambda: events.progress("train")(1, 2), lambda: out.write("a", b"")):
        os.utime(file, (1, 1))
        watchdog.silence()
        now[0] += 100
        assert watchdog.silence() == 100
        work()
        assert watchdog.silence() == 0


def test_a_step_does_not_outlive_a_killed_command(run, tmp_path, monkeypatch):
    (tmp_path / "recipe.yaml").write_text("name: line\nmethod: faulty\n")
    killer = "print(os.getpid(), file=open('pid', 'w'), flush=True); os.kill(os.getppid(), 9)"
    monkeypatch.setenv("FAULT", f"{killer}; time.sleep(600)")
    command = subprocess.run([sys.executable, "-m", "sparring", "run", "recipe.yaml"], cwd=tmp_path)
    assert command.returncode == -signal.SIGKILL
    assert gone(int((tmp_path / "pid").read_text()))
    assert last_run(Line(Store.open(str(tmp_path / "store")), "line"))["state"] == "stopped"
