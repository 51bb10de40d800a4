"""Runs steps in warm child processes, and stores the true cause however one of them ends.

It imports no JAX and none of the user's training code, so no crash or hang takes it along.
"""

import os
import re
import signal
import time
import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar

from sparring.common import pulse
from sparring.common.errors import (
    AbandonedError,
    ConflictError,
    GaveUpError,
    HungError,
    InputError,
    SparringError,
    StoreError,
    TerminatedError,
)
from sparring.common.redaction import redact
from sparring.common.signals import handling_stop_signals
from sparring.recipe.batch_checks import DeviceSetup, core_count
from sparring.recipe.cluster import ACCELERATOR_VARIABLE
from sparring.recipe.schema import Recipe
from sparring.reporting import events
from sparring.runtime.pod_faults import out_of_memory
from sparring.runtime.processes import POLL_SECONDS, Process, StepProcesses, how_it_ended
from sparring.runtime.watchdog import Watchdog, hang_cause, killing_descendants, unless_hung
from sparring.store.leases import RENEWAL_SECONDS, renew
from sparring.store.line import Line
from sparring.store.outcomes import record_failure
from sparring.store.records.manifests import Provenance

GRACE_SECONDS = 60
"""How long a step that was told to stop has to save, before it is killed with all it started."""


class Task(Protocol):
    """What the supervisor knows of a step. The child process is sent `dumps()`, and does it."""

    @property
    def run_id(self) -> str: ...
    @property
    def recipe(self) -> Recipe: ...
    @property
    def line(self) -> Line: ...
    @property
    def title(self) -> str: ...
    @property
    def label(self) -> str: ...
    @property
    def placed_as(self) -> str | None: ...
    @property
    def timeout_seconds(self) -> int | None: ...
    def provenance(self) -> Provenance: ...
    def generation_and_devices(self) -> tuple[int | None, DeviceSetup]: ...
    def dumps(self) -> str: ...


T = TypeVar("T")
Chain = Generator[Task, None, None]
"""Yields its next task when the one before has ended."""

_HUNG_GRACE_SECONDS = 5


class StepError(SparringError):
    """A step has failed. Its cause is in the store already."""

    def __init__(self, failure: events.Event) -> None:
        super().__init__(f"{failure['step']}: {failure['cause']}")
        self.step, self.generation = failure["step"], failure["generation"]
        self.cause, self.exit_code, self.final = failure["cause"], failure["code"], failure["final"]
        self.hung, self.outside = "stack" in failure, failure.get("outside", False)


@dataclass
class _Job:
    """A task that a child is doing."""

    task: Task
    chain: Chain
    generation: int | None
    watchdog: Watchdog
    oom_kills: int
    """The machine's count when the task began."""
    renewed: float = 0
    began: float = field(default_factory=time.monotonic)


@dataclass
class _Child:
    process: Process
    devices: DeviceSetup
    pulse_file: Path
    job: _Job | None = None


@contextmanager
def supervising(processes: StepProcesses, listen: events.Listener) -> Iterator["Supervisor"]:
    """SIGTERM and Ctrl-C ask the running steps to save and stop. A second Ctrl-C kills them."""
    processes.events_file.touch()
    with processes.events_file.open("rb") as stream, events.sent_to(processes.events_file):
        stream.seek(0, os.SEEK_END)
        supervisor = Supervisor(processes, events.Tail(stream), listen)
        try:
            with handling_stop_signals(supervisor.stop):
                yield supervisor
        finally:
            supervisor.close()


class Supervisor:
    def __init__(
        self, processes: StepProcesses, tail: events.Tail, listen: events.Listener
    ) -> None:
        self.stopping = False
        self._processes, self._tail, self._listen = processes, tail, listen
        self._children: list[_Child] = []
        self._kill_at = float("inf")
        self._shareable = False
        """Whether steps are known to compute on the CPU."""
        self._on_accelerator = ACCELERATOR_VARIABLE in os.environ
        """Two processes would fight over it."""
        self._progress: tuple[int, int] | None = None
        self._waiting = ""
        """What a train step's workers wait for."""

    def interleave(self, chains: Iterable[Chain], most: int | None = None, least: int = 1) -> None:
        """Runs each chain's tasks in turn, and up to `most` chains side by side.

        On the CPU, `least` of them do so however few the cores are.
        A task's failure is raised in its chain. If it comes out again, no more tasks are started.
        """
        waiting, failed = deque[tuple[Chain, Task]](), list[SparringError]()
        unbegun = deque(chains)

        def advance(chain: Chain, error: SparringError | None = None) -> None:
            try:
                task = chain.throw(error) if error else next(chain)
                waiting.append((chain, task))
            except StopIteration:
                pass
            except SparringError as escaped:
                failed.append(escaped)

        while (busy := [child for child in self._children if child.job]) or waiting or unbegun:
            free = len(busy) < min(most or len(busy) + 1, self._width(busy, least))
            if waiting and (failed or self.stopping):
                chain, task = waiting.popleft()
                advance(chain, TerminatedError(f"The run was stopped before {task.title}."))
            elif unbegun and failed:
                unbegun.clear()
            elif waiting and free:
                chain, task = waiting.popleft()
                try:
                    self._assign(chain, task).send(task.dumps())
                except StepError as error:
                    advance(chain, error)
            elif unbegun and free:
                advance(unbegun.popleft())
            else:
                for chain, failure in self._poll(busy):
                    advance(chain, failure)
        if failed:
            raise failed[0]

    def _width(self, busy: list[_Child], least: int) -> int:
        if self._on_accelerator:
            return 1
        devices = max((child.devices.cpus for child in busy), default=1)
        return max(core_count() // devices if self._shareable else 1, least, 1)

    def run_here(self, task: Task, work: Callable[[], T]) -> T:
        """A step that runs none of the user's code."""
        events.emit("start", step=task.label, generation=None, pid=os.getpid())
        self._relay()
        result = self.check(task, lambda: unless_hung(work, task.recipe.watchdog.seconds))
        events.emit("end", step=task.label, generation=None)
        return result

    def check(self, task: Task, work: Callable[[], T]) -> T:
        """Work whose failure is the task's."""
        try:
            return work()
        except Exception as error:
            raise self._fail(task, None, failure_fields(error)) from error

    def stop(self, number: int, frame: object = None) -> None:
        if self.stopping and number == signal.SIGINT:
            self._kill_at = 0
        self.stopping = True
        self._kill_at = min(self._kill_at, time.monotonic() + GRACE_SECONDS)
        for child in self._children:
            child.process.terminate()

    def release(self) -> None:
        """No more tasks will come, so the children may begin to leave."""
        for child in self._children:
            child.process.send("")

    def close(self) -> None:
        for child in list(self._children):
            self._dismiss(child, 0 if child.job else GRACE_SECONDS)
        self._relay()

    def _assign(self, chain: Chain, task: Task) -> Process:
        """Finds or starts a child for the task, and begins to watch it."""
        generation, devices = self.check(task, task.generation_and_devices)
        for unfit in [each for each in self._children if each.devices != devices and not each.job]:
            self._dismiss(unfit, GRACE_SECONDS)
        child = next((each for each in self._children if not each.job), None)
        if child is None:
            process = self._processes.take()
            pulse_file = pulse.file_of(self._processes.events_file, process.pid)
            self._children.append(child := _Child(process, devices, pulse_file))
        watchdog = Watchdog(child.process.pid, child.pulse_file)
        child.job = _Job(task, chain, generation, watchdog, _oom_kills())
        self._progress, self._waiting = None, ""
        events.emit("start", step=task.label, generation=generation, pid=child.process.pid)
        self._renew_lease(child.job)
        return child.process

    def _poll(self, busy: list[_Child]) -> list[tuple[Chain, StepError | None]]:
        """The chains whose tasks have ended, and how."""
        time.sleep(POLL_SECONDS)
        # In this order, or a child's last answer could be missed.
        codes = [child.process.poll() for child in busy]
        answers = self._relay()
        ended: list[tuple[Chain, StepError | None]] = []
        for child, code in zip(busy, codes, strict=True):
            job, answer = child.job, answers.get(child.process.pid)
            assert job
            limit = job.task.recipe.watchdog.seconds
            if answer and "failure" not in answer:
                child.job = None
                events.emit("end", step=job.task.label, generation=job.generation)
                ended.append((job.chain, None))
            elif answer or code is not None:
                failure = answer["failure"] if answer else self._post_mortem(job, code or 0)
                self._dismiss(child, 5)
                ended.append((job.chain, self._fail(job.task, job.generation, failure)))
            elif time.monotonic() > self._kill_at:
                with killing_descendants(child.process.pid):
                    child.process.kill()
            elif limit and job.watchdog.silence() > limit and not self.stopping:
                stack = redact(job.watchdog.stack())
                with killing_descendants(child.process.pid):
                    child.process.terminate()
                    self._dismiss(child, min(limit, _HUNG_GRACE_SECONDS))
                self._processes.log(stack)
                failure = _worth_retrying(hang_cause(limit, stack)) | {"stack": stack}
                ended.append((job.chain, self._fail(job.task, job.generation, failure)))
            elif (most := job.task.timeout_seconds) and time.monotonic() - job.began > most:
                with killing_descendants(child.process.pid):
                    child.process.terminate()
                    self._dismiss(child, GRACE_SECONDS)
                key = f"cluster.{job.task.placed_as}.timeout_seconds"
                cause = f"it timed out after {most} s. Raise {key}."
                failure = _worth_retrying(cause) | {"final": True}
                ended.append((job.chain, self._fail(job.task, job.generation, failure)))
            elif time.monotonic() - job.renewed > RENEWAL_SECONDS:
                self._renew_lease(job)
                self._listen({"event": "alive"})
        return ended

    def _relay(self) -> dict[int, events.Event]:
        """Passes new events on, and returns the children's answers by their process ids."""
        answers = {}
        for event in self._tail.read():
            if event["event"] == "answer":
                answers[event["pid"]] = event
                continue
            if event["event"] == "progress":
                self._progress = (event["done"], event["total"])
            elif event["event"] == "workers":
                self._waiting = event["waiting"]
            # A sweep's trials each begin too, and the sweep's own word stands.
            elif event["event"] == "begun" and not (self._shareable or self._on_accelerator):
                self._shareable = event["device"] == "cpu"
                self._on_accelerator = not self._shareable
            self._listen(event)
        return answers

    def _renew_lease(self, job: _Job) -> None:
        task, job.renewed = job.task, time.monotonic()
        step = task.title + (self._waiting and f", waiting: {self._waiting}")
        try:
            renew(task.line, task.run_id, step, progress=self._progress)
        except SparringError as error:
            events.warn(f"`sparring status` will not see that this run is alive: {error}")

    def _post_mortem(self, job: _Job, code: int) -> dict[str, Any]:
        if self.stopping:
            return failure_fields(TerminatedError("it was told to stop."))
        if code == -signal.SIGKILL and _oom_kills() > job.oom_kills:
            return _worth_retrying(out_of_memory(job.task.placed_as))
        return _worth_retrying(f"its process {how_it_ended(code)} before the work was done.")

    def _fail(self, task: Task, generation: int | None, failure: dict[str, Any]) -> StepError:
        # Again, since the step's code may have removed a variable from its own process.
        failure |= {"step": task.label, "generation": generation, "cause": redact(failure["cause"])}
        events.emit("failure", **failure)
        try:
            record_failure(
                task.line, task.provenance(), task.title, failure["cause"], failure.get("stack")
            )
        except SparringError as error:
            events.warn(f"The failure could not be recorded in the store: {error}")
        return StepError(failure)

    def _dismiss(self, child: _Child, patience: float) -> None:
        self._children.remove(child)
        child.process.send("")  # An empty line asks the child to leave.
        child.process.end(patience)
        child.pulse_file.unlink(missing_ok=True)


def failure_fields(error: BaseException) -> dict[str, Any]:
    """The fields of a `failure` event.

    `final` says that another try would end the same way; `outside`, that the recipe is blameless.
    """
    if isinstance(error, SparringError):
        final = isinstance(error, InputError | ConflictError | AbandonedError | GaveUpError)
        outside = isinstance(error, StoreError | ConflictError | TerminatedError)
        cause = redact(str(error))
        fields = {"cause": cause, "code": error.exit_code, "final": final, "outside": outside}
        if isinstance(error, HungError):
            fields["stack"] = redact("".join(traceback.format_tb(error.__traceback__)))
        return fields
    cause = f"{type(error).__name__}: {error}"
    if isinstance(error, SystemExit):
        cause = f"its code called sys.exit({error.code!r})."
    return _worth_retrying(redact(cause))


def _worth_retrying(cause: str) -> dict[str, Any]:
    return {"cause": cause, "code": 1, "final": False}


def _oom_kills() -> int:
    """How many processes Linux has killed for lack of memory, in any container."""
    with suppress(FileNotFoundError):
        if found := re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE):
            return int(found[1])
    return 0
