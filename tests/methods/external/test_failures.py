"""Commands that go wrong."""

import signal
import subprocess
import sys
import time

import psutil
import pytest

from sparring.common.errors import InputError, SparringError
from sparring.store.line import Line
from sparring.store.store import Store
from tests.support import sparring
from tests.support.counter import counter
from tests.support.loop import run_generations, start

SAY = "print('last words', flush=True)\n"
LOG = "open(os.environ['SPARRING_METRICS'], 'w').write"
FORK_AND_HANG = """
import time
if not os.fork():
    open(params["note"] + "~", "w").write(str(os.getpid()))
    os.rename(params["note"] + "~", params["note"])
time.sleep(600)
"""


def soon(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(note):
    try:
        return psutil.Process(int(note.read_text())).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("script", "code", "cause"),
    [
        ("train", "1 / 0", "exited with status 1.*ZeroDivisionError"),
        ("train", "os.kill(os.getpid(), 9)", "killed by SIGKILL"),
        ("train", "os._exit(0)", r"wrote nothing into \$SPARRING_OUTPUT"),
        ("score", "rows[4] = 1.5", "line 5 is not one JSON object"),
        ("score", "os._exit(0)", "0 lines of scores for 20 seeds"),
        ("score", "rows.pop()", "19 lines of scores for 20 seeds"),
        ("score", "rows[2]['cost'] = float('nan')", "'cost' of seed 3 is not finite: NaN"),
        ("score", "rows[0]['return'] = '1.5'", "'return' in line 1 is not a number"),
        ("score", "rows = [{'reward': 1}] * 20", "no 'return', only reward"),
    ],
)
def test_the_step_fails_with_the_cause_and_the_last_lines(project, store, script, code, cause):
    with pytest.raises(SparringError, match=f"(?s){cause}") as caught:
        run_generations(counter(project, **{script: SAY + code}), store)
    assert "last words" in str(caught.value)
    registry = Line(Store.open(str(store)), "counter").registry()
    assert (registry.champion, registry.latest) == (0, 0)


def test_a_loss_that_is_not_finite_abandons_the_generation(project, store):
    with pytest.raises(SparringError, match=r"diverged: train\.command logged loss as NaN"):
        run_generations(counter(project, train=f"""{LOG}('{{"loss": NaN}}')"""), store)
    assert run_generations(counter(project), store).registry().champion == 2


def test_a_mistake_in_generation_0_is_not_frozen(project, store):
    with pytest.raises(InputError, match=r"cannot start 'python train\.py'.*list of words"):
        start(counter(project, "train.command=[python train.py]"), store)
    assert run_generations(counter(project), store).registry().champion == 1


@pytest.mark.parametrize("limit", ["train.timeout_seconds=1.5", "watchdog.seconds=1.5"])
def test_a_command_that_hangs_is_ended_with_its_children(project, store, tmp_path, limit):
    note = tmp_path / "pid"
    start(counter(project), store)
    recipe = counter(project, limit, train=SAY + FORK_AND_HANG, note=str(note))
    with pytest.raises(SparringError, match=f"(?s){limit}.*last words"):
        run_generations(recipe, store)
    soon(lambda: has_ended(note))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_no_process_outlives_its_step(project, store, tmp_path, number):
    note = tmp_path / "pid"
    script = project.with_name("train.py")
    script.write_text(script.read_text() + FORK_AND_HANG)
    command = [sys.executable, "-m", "sparring", "run", project, f"params.note={note}"]
    with subprocess.Popen([*command, "--store", store]) as run:
        soon(note.exists)
        [step] = psutil.Process(run.pid).children()
        step.send_signal(number)
        assert run.wait() == 1
    soon(lambda: has_ended(note))


def test_secrets_that_a_command_prints_are_not_stored(project, store):
    secrets = {"DATABASE": "postgres://me:hunter2@db", "PIN_TOKEN": "x7z1", "PEM": "a\nQUJDREVGRw"}
    code = f"params.train=print(*map(os.getenv, {list(secrets)}), flush=True); os._exit(3)"
    result = sparring("run", project, code, "--store", store, code=1, env=secrets)
    assert "$DATABASE $PIN_TOKEN" in result.stderr
    everything = b"".join(path.read_bytes() for path in store.rglob("*") if path.is_file())
    assert b"exited with status 3" in everything
    assert not [word for word in (b"hunter2", b"x7z1", b"QUJDREVGRw") if word in everything]


def test_a_secret_in_colours_and_pieces_reaches_neither_cause_nor_log(
    project, store, monkeypatch, capsys
):
    monkeypatch.setenv("DATABASE", "port=5432 word=hunter2-hunter2")
    code = """
import time
for piece in os.environ["DATABASE"].partition("-"):
    print(f"\\x1b[33m{piece}\\x1b[0m", end="", flush=True)
    time.sleep(0.03)
os._exit(3)
"""
    with pytest.raises(SparringError, match=r"last lines:\n  \$DATABASE$"):
        run_generations(counter(project, train=code), store)
    assert "hunter2" not in capsys.readouterr().err
