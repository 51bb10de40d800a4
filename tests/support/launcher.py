"""The two sides of training on many hosts, as programs, without the training.

python -m tests.support.launcher launch STORE SETTINGS RUN_ID local|cluster WORD...
python -m tests.support.launcher work STORE SETTINGS BEHAVIOUR
"""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from sparring.common.errors import InputError, SparringError, TerminatedError
from sparring.common.gc_tuning import collect_less_often
from sparring.recipe.schema import Recipe
from sparring.store.line import Line
from sparring.store.store import Store

GENERATION = 7


def command(*arguments):
    return [sys.executable, "-m", "tests.support.launcher", *map(str, arguments)]


def settings(name, hosts=2, silence=3600, **workers):
    recipe = {"name": name, "method": "none", "train": {"hosts": hosts}}
    recipe["watchdog"] = {"seconds": silence}
    return json.dumps(recipe | {"cluster": {"workers": workers}})


class Program:
    def __init__(self, process, log):
        self.process = process
        self.log = log

    def said(self, text):
        return self.log.read_text().count(text)

    def ends(self, code):
        assert self.process.wait(120) == code, self.log.read_text()
        return self.log.read_text()


@contextmanager
def started(words, log, **environment):
    with log.open("w") as output:
        process = subprocess.Popen(
            words,
            cwd=Path(__file__).parents[2],
            stdout=output,
            stderr=subprocess.STDOUT,
            env=os.environ | {name: str(value) for name, value in environment.items()},
            start_new_session=True,
        )
    try:
        yield Program(process, log)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _launch(recipe, line, run_id, where, *words):
    from sparring.runtime.hosts.launch import run_workers

    try:
        run_workers(recipe, line, GENERATION, run_id, list(words), on_cluster=where == "cluster")
    except SparringError as error:
        print(f"{type(error).__name__}: {error}")
        sys.exit(error.exit_code)
    assert "jax" not in sys.modules


def _work(recipe, line, behaviour):
    import jax
    import numpy as np
    import psutil
    from jax.experimental.multihost_utils import process_allgather

    from sparring.runtime.hosts.worker import joined

    told = []
    signal.signal(signal.SIGTERM, lambda *_: told.append(True))
    with joined(recipe, line, "run") as abandoned:
        index = jax.process_index()
        if behaviour == "compile":
            from sparring.loop.worker import _compiled_before

            jax.monitoring.register_event_listener(lambda name: os.write(1, f"{name}\n".encode()))
            with _compiled_before(line, recipe):
                jax.jit(lambda x: x * 7)(process_allgather(np.arange(3)))
            return
        indices = process_allgather(np.array(index)).tolist()
        sockets = psutil.Process().net_connections()
        addresses = sorted({socket.laddr.ip.removeprefix("::ffff:") for socket in sockets})
        os.write(1, f"joined {indices} on {addresses}\n".encode())
        if index == 1 and behaviour == "crash":
            raise ZeroDivisionError("no games")
        if index == 1 and behaviour == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        while behaviour != "succeed":
            stop = behaviour == "refuse" or bool(told) or abandoned()
            if process_allgather(np.array(stop)).any():
                if index == 0:
                    # A launcher waits 2 s for the peers of a failed worker; other workers do not.
                    time.sleep(0.5 if abandoned(0.5) else 3)
                    line.store.objects.put("saved", b"")
                if behaviour == "refuse":
                    raise InputError("the batch does not divide")
                raise TerminatedError("saved at step 12.")
            time.sleep(0.05)


if __name__ == "__main__":
    collect_less_often()
    role, store, text, *rest = sys.argv[1:]
    recipe = Recipe.model_validate_json(text)
    {"launch": _launch, "work": _work}[role](recipe, Line(Store.open(store), recipe.name), *rest)
