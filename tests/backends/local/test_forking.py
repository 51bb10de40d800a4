"""A forked step must look to `kfp.local` like one that `python` started."""

import subprocess
import sys

import pytest

from sparring.backends.local.forking import forking_python

STEP = """\
import os, signal, sys
print(sys.argv[1:], "jax" in sys.modules, hasattr(os, "touched"), flush=True)
os.touched = True
if sys.argv[1] == "kill":
    os.kill(os.getpid(), signal.SIGKILL)
sys.exit(int(sys.argv[1]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="steps are forked on Linux alone")
def test_steps_start_warm_share_nothing_and_report_how_they_end(tmp_path, monkeypatch):
    (tmp_path / "a_step.py").write_text(STEP)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")

    def run(python, arguments):
        command = ["sh", "-c", f"{python} -m a_step {arguments}"]
        ended = subprocess.run(command, capture_output=True, text=True)
        return ended.returncode, ended.stdout.strip()

    with forking_python() as python:
        assert run(python, "0 'a b'") == (0, "['0', 'a b'] True False")
        assert run(python, "3") == (3, "['3'] True False")
        assert run(python, "kill")[0] == 137
        assert run(python, "nonsense")[0] == 1
    # With the server gone, a step still runs, from cold.
    assert run(python, "0") == (0, "['0'] False False")
