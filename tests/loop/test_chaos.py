"""Real runs that are killed, or that race, end with the parameters of an undisturbed one."""

import random
import subprocess
import sys
from signal import SIGKILL, SIGTERM

import pytest

from benchmarks.chaos_go import RECIPE, Kill, Subject, survive
from tests.support import ROOT
from tests.support.launcher import started

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    subject = Subject(tmp_path_factory.mktemp("chaos"), "unbroken")
    return subject, subject.run().seconds


def test_kills_in_every_stage_change_nothing(unbroken, tmp_path):
    # Early moments, since the unbroken run that they are measured by had to compile everything.
    draw = random.Random(0)
    kills = [
        Kill("ingest", SIGTERM, "everything", draw.uniform(0, 0.3)),
        Kill("collect 2", SIGKILL, "step", draw.uniform(0, 0.1)),
        Kill("train", SIGKILL, "everything", draw.uniform(0.4, 0.6), of_work=True),
        Kill("evaluate", SIGTERM, "command", draw.uniform(0, 0.1)),
        Kill("promote", SIGKILL, "everything", draw.random()),
    ]
    result = survive(kills, Subject(tmp_path, "broken"), *unbroken)

    assert result.hashes == result.unbroken_hashes
    assert len(set(result.hashes)) == len(result.hashes) >= 2
    assert result.resumed == 1
    assert (result.shards_kept, result.shards_redone) == (2, 0)


def test_of_two_runs_at_once_one_finishes_and_the_other_does_or_says_why_not(unbroken, tmp_path):
    raced = Subject(tmp_path, "raced")
    command = [sys.executable, "-m", "sparring", "run", RECIPE, "--store", raced.line.store.uri]
    with started(command, tmp_path / "a") as one, started(command, tmp_path / "b") as other:
        winner, loser = sorted((one, other), key=lambda run: run.process.wait(600))
        winner.ends(0)
        if loser.process.returncode:
            assert "run one at a time" in loser.ends(1)
    raced.verify()
    assert raced.hashes()[:2] == unbroken[0].hashes()[:2]


def test_kills_in_stages_and_upkeep_commands_change_nothing():
    command = [sys.executable, "-m", "benchmarks.chaos", "--kills", "8"]
    printed = subprocess.run(
        command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True
    ).stdout
    assert "have the unbroken line's bits" in printed
