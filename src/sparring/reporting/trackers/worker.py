"""The process that runs one tracker.

It reads JSON Lines: the tracker with its line and settings; rows and champions; and last, whether
the step succeeded.
"""

import itertools
import json
import os
import pkgutil
import queue
import signal
import sys
import threading
from typing import Any

from sparring.reporting.trackers.base import TrackedLine, Tracker
from sparring.store.exports import Export
from sparring.store.store import Store


def _read(messages: "queue.SimpleQueue[dict[str, Any]]", seconds: float) -> None:
    last = {"succeeded": False}
    for line in sys.stdin:
        if line.endswith("\n"):  # Else the step was killed while it wrote this one.
            if "succeeded" in (message := json.loads(line)):
                last = message
            else:
                messages.put(message)
    messages.put(last)
    # If the step was killed, nobody else is left to end this process.
    signal.alarm(int(seconds) + 5)


def _work(tracker: Tracker, messages: "queue.SimpleQueue[dict[str, Any]]") -> None:
    while True:
        waiting = [messages.get() for _ in range(max(1, messages.qsize()))]
        for kind, alike in itertools.groupby(waiting, key=min):
            values = [message[kind] for message in alike]
            if kind == "row":
                tracker.log(values)
            elif kind == "champion":
                store = Store.open(tracker.line.store)
                tracker.set_champion(Export(store, store.manifest(values[-1])))
            else:
                tracker.close(values[-1])
                return


def main() -> None:
    task = json.loads(sys.stdin.readline())
    messages: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
    threading.Thread(target=_read, args=(messages, task["seconds"]), daemon=True).start()
    kind: type[Tracker] = pkgutil.resolve_name(task["tracker"])
    _work(kind(TrackedLine(**task["line"]), task["settings"]), messages)


if __name__ == "__main__":
    try:
        main()
    except Exception as error:  # noqa: BLE001 (the step shows the last line as its warning)
        print(f"\n{type(error).__name__}: {' '.join(str(error).split())}", flush=True)
        os._exit(1)  # The library's exit hooks could hang, or print something less useful.
