"""What `benchmarks.chaos` puts into a command's processes: a kill, and storage calls that fail.

The processes share a file, to which each adds a step's name as it starts, and a dot for each
moment at which it could be killed: before a storage call, in the middle of a write, after a call.
"""

import json
import os
import random
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any

import psutil

from sparring.reporting import events
from sparring.store.objects import TransientError
from sparring.store.objects.bucket import Bucket
from sparring.store.objects.folder import Folder

VARIABLE = "SPARRING_CHAOS"


def members(session: int) -> list[int]:
    """A command's living processes. Its steps have process groups of their own."""

    def is_member(pid: int) -> bool:
        with suppress(ProcessLookupError, psutil.Error):
            return (
                os.getsid(pid) == session and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
            )
        return False

    return list(filter(is_member, psutil.pids()))


def send(pids: list[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def install() -> None:
    settings = json.loads(os.environ[VARIABLE])
    trace, kill, draw = Path(settings["trace"]), settings["kill"], random.Random(settings["seed"])
    emit = events.emit

    def note(text: str, path: Path = trace) -> None:
        with path.open("a") as file:
            file.write(text)

    def noting_steps(event: str, **fields: Any) -> bool:
        if event == "start" and fields["step"].partition(" ")[2] in ("", "0"):
            note(f"\n{fields['step'].split()[0]} ")
        return emit(event, **fields)

    def moment() -> None:
        note(".")
        stage, _, dots = trace.read_text().rpartition("\n")[2].partition(" ")
        if kill and stage == kill["stage"] and len(dots) > kill["moment"]:
            with suppress(FileExistsError):
                trace.with_suffix(".killed").touch(exist_ok=False)
                me, command = os.getpid(), os.getsid(0)
                everything = sorted(members(command), key=me.__eq__)
                victims = {"itself": [me], "command": [command], "everything": everything}
                send(victims[kill["victim"]], kill["signal"])

    def killable(call: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(call)
        def within_moments(*arguments: Any) -> Any:
            moment()
            result = call(*arguments)
            moment()
            return result

        return within_moments

    def failing(self: Bucket, verb: str, key: str, request: Callable[[], Any]) -> Any:
        """Below the retries. Half of the failures are answers that get lost."""

        def once() -> Any:
            fate = draw.choice(["refused", "unanswered", "sound", "sound"])
            note(fate[0], trace.with_suffix(".requests"))
            if fate == "sound":
                return request()
            if fate == "unanswered":
                with suppress(Exception):
                    request()
            raise TransientError(f"The request was {fate}.")

        self._sleep = lambda seconds: None
        return retried(self, verb, key, once)

    events.emit, retried = noting_steps, Bucket._retried
    Bucket._retried = killable(failing)
    os.fsync = lambda descriptor: moment()  # No kill loses what the kernel has.
    for name in ("read", "create", "replace", "put", "delete", "list"):
        setattr(Folder, name, killable(getattr(Folder, name)))
