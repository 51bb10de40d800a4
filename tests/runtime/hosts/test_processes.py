"""Real worker processes, joined through jax.distributed on loopback."""

import signal
from contextlib import ExitStack

import pytest

from sparring.runtime.hosts import protocol
from sparring.runtime.hosts.heartbeat import beating
from sparring.store.leases import renew
from sparring.store.line import Line
from sparring.store.store import Store
from tests.support.kube import eventually, free_port
from tests.support.launcher import command, settings, started

pytestmark = pytest.mark.slow

JOINED = "joined [0, 1] on ['127.0.0.1']"


def launched(tmp_path, behaviour):
    both = (tmp_path / "store", settings("line"))
    words = command("launch", *both, "run", "local", *command("work", *both, behaviour))
    return started(words, tmp_path / "log")


def test_workers_meet_on_loopback_and_leave_nothing_in_the_store(tmp_path):
    with launched(tmp_path, "succeed") as launcher:
        assert launcher.ends(0).count(JOINED) == 2
        assert launcher.said(protocol.LEADS) == 1
    assert list(Store.open(str(tmp_path / "store")).objects.list()) == []


def test_the_next_workers_find_what_these_have_compiled(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    monkeypatch.setenv("SPARRING_IMAGE", "images.test/cpu:1")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    hits = []
    for _ in range(2):
        with launched(tmp_path, "compile") as launcher:
            hits.append(launcher.ends(0).count("cache_hits"))
    assert hits[0] == 0 < hits[1]


@pytest.mark.parametrize(
    ("behaviour", "cause"),
    [
        ("crash", "SparringError: Worker 1 failed: ZeroDivisionError: no games"),
        ("die", "SparringError: Worker 1 failed: it was killed"),
    ],
)
def test_the_first_failure_is_blamed_and_not_the_peer_that_it_strands(tmp_path, behaviour, cause):
    with launched(tmp_path, behaviour) as launcher:
        assert launcher.ends(1).splitlines()[-1].startswith(cause)


def test_workers_that_fail_together_wait_for_the_one_that_writes(tmp_path):
    with launched(tmp_path, "refuse") as launcher:
        assert launcher.ends(2).endswith("failed: the batch does not divide\n")
    assert (tmp_path / "store/saved").exists()


def test_sigterm_reaches_the_workers_and_they_have_time_to_save(tmp_path):
    with launched(tmp_path, "train") as launcher:
        eventually(lambda: launcher.said(JOINED) == 2)
        launcher.process.send_signal(signal.SIGTERM)
        last = launcher.ends(1).splitlines()[-1]
    assert last.startswith("TerminatedError")
    assert last.endswith("saved at step 12.")
    assert (tmp_path / "store/saved").exists()


def test_the_workers_of_a_killed_launcher_save_and_exit_at_once(tmp_path):
    with launched(tmp_path, "train") as launcher:
        eventually(lambda: launcher.said(JOINED) == 2)
        launcher.process.kill()
        eventually(lambda: launcher.said("heartbeat has stopped") == 2, seconds=60)
    assert (tmp_path / "store/saved").exists()


def pod(tmp_path, index, port, grace):
    """A worker as a JobSet starts it: its launcher is not its parent."""
    words = command("work", tmp_path / "store", settings("line", grace_seconds=grace), "train")
    environment = {
        protocol.COORDINATOR: f"127.0.0.1:{port}",
        protocol.COUNT: 2,
        protocol.INDEX: index,
        protocol.TERMINATION_MESSAGE: tmp_path / f"words-{index}",
    }
    return started(words, tmp_path / f"log-{index}", **environment)


def test_workers_go_on_while_it_beats_then_save_and_exit_for_good(tmp_path):
    line, port, grace = Line(Store.open(str(tmp_path / "store")), "line"), free_port(), 3
    renew(line, "run", "train 1 of 1")
    with ExitStack() as stack:
        with beating(line, "run", grace):
            workers = [stack.enter_context(pod(tmp_path, index, port, grace)) for index in (0, 1)]
            eventually(lambda: all(worker.said(JOINED) for worker in workers))
            with pytest.raises(AssertionError):
                eventually(lambda: workers[1].process.poll() is not None, seconds=1.5 * grace)
        for worker in workers:
            worker.ends(protocol.ABANDONED)
    assert (tmp_path / "store/saved").exists()
    assert "heartbeat has stopped" in (tmp_path / "words-1").read_text()


def test_an_abandoned_worker_does_not_wait_for_a_peer_that_never_comes(tmp_path):
    with pod(tmp_path, 0, free_port(), grace=1) as worker:
        worker.ends(protocol.ABANDONED)


def test_a_command_that_does_not_exist_is_named(tmp_path):
    words = command(
        "launch", tmp_path / "store", settings("line"), "run", "local", "no-such-python"
    )
    with started(words, tmp_path / "log") as launcher:
        assert "Could not start the worker no-such-python" in launcher.ends(1)
