"""The local commands of docs/production-tutorial.md, as they are written there."""

import re
import shlex
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest
import requests

import sparring
from tests import support
from tests.support.server import eventually, serving

PAGE = support.ROOT / "docs/production-tutorial.md"
URL = "http://127.0.0.1:8000/v2/models/offers"


def follow(store):
    """Yields each command with what it printed. The server takes a free port."""
    with ExitStack() as stack:
        for command in re.findall(r"^\$ (.*)", PAGE.read_text(), re.MULTILINE):
            program, *arguments = shlex.split(command)
            if program == "sleep":
                time.sleep(int(arguments[0]))
            elif command.endswith("&"):
                server = stack.enter_context(serving(arguments[1], store))
            elif program == "sparring":
                done = support.sparring(*arguments)
                yield command, done.stderr + done.stdout
            else:
                eventually(lambda: follows_the_registry(server))  # noqa: B023
                arguments = [server.url if each == URL else each for each in arguments]
                client = [sys.executable, *arguments, "--pause=0"]
                yield command, subprocess.check_output(client, text=True)


def follows_the_registry(server):
    view, metrics = sparring.status("offers"), requests.get(f"{server.root}/metrics").text
    share = float(re.search(r"^sparring_canary_share\S* (\S+)", metrics, re.MULTILINE)[1])
    champion = float(re.search(r"^sparring_generation\S* (\S+)", metrics, re.MULTILINE)[1])
    on_trial = bool(view.canary and view.canary.state == "running")
    return (champion, share > 0) == (view.champion, on_trial)


@pytest.mark.slow
def test_the_rule_is_beaten_and_so_is_its_successor_once_the_world_changes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SPARRING_STORE", str(tmp_path / "store"))
    monkeypatch.setenv("SPARRING_REWARDS_TOKEN", "the-tutorials-own-token")
    printed = ""
    for command, output in follow(tmp_path / "store"):
        print("$", command, "\n", output)
        printed += output
    assert "The world has changed" in printed
    assert sparring.status("offers").champion == 2
    near, far_and_large = [0.5, 0.1, 0.5], [0.9, 0.9, 0.5]
    assert sparring.load_policy("offers")([near, far_and_large]).tolist() == [1, 2]
