"""Creates a train step's JobSet, or finds it again, and follows it to its end."""

import time
from collections.abc import Callable

from sparring.common import pulse
from sparring.common.errors import (
    ConflictError,
    GaveUpError,
    HungError,
    ServerError,
    SparringError,
    TerminatedError,
)
from sparring.recipe.schema import Recipe
from sparring.runtime.hosts import protocol
from sparring.runtime.hosts.heartbeat import BEATS_PER_GRACE
from sparring.runtime.hosts.jobset import RUN_ID
from sparring.runtime.hosts.pods import CannotStartError, Pods, say
from sparring.runtime.hosts.remote import Object, RemoteJobSet

_POLL_SECONDS = 5
_REMOVAL_SECONDS = 5 * protocol.SAVE_SECONDS


def run_jobset(recipe: Recipe, generation: int, run_id: str, stop: Callable[[], bool]) -> None:
    """Returns when the JobSet has completed. Only workers that are getting on outlive this call."""
    try:
        _Launcher(recipe, generation, run_id, stop).run()
    except ServerError as error:
        if error.status not in (401, 403):
            raise
        raise SparringError(
            f"{str(error).rstrip('.')}. Give Sparring's controller the rights that "
            "docs/controller.md lists."
        ) from error


class _Launcher:
    def __init__(
        self, recipe: Recipe, generation: int, run_id: str, stop: Callable[[], bool]
    ) -> None:
        self._recipe, self._run_id, self._stop = recipe, run_id, stop
        self._grace = recipe.cluster.workers.grace_seconds
        self._api = RemoteJobSet(run_id, generation, recipe.train.hosts, self._grace, self._outage)
        self._name = self._api.name

    def run(self) -> None:
        while True:
            jobset, inherited = self._take()
            pods = Pods(self._api, self._recipe)
            try:
                status = self._follow(jobset, pods)
            except (CannotStartError, HungError):
                self._api.delete(jobset)
                raise
            if status["terminalState"] == "Completed":
                self._api.delete(jobset)
                return
            failures = pods.failures(status.get("restarts", 0))
            error = self._explain(status, failures)
            self._api.delete(jobset)
            # They may have been leaving already when this attempt's first heartbeat came.
            if not (inherited and any(ended.code == protocol.ABANDONED for ended in failures)):
                raise error

    def _take(self) -> tuple[Object, bool]:
        """The JobSet to follow, and whether an earlier attempt of this step made it."""
        deadline = time.monotonic() + _REMOVAL_SECONDS
        while time.monotonic() < deadline:
            found = self._api.jobset()
            if found is None:
                if created := self._api.create():
                    say(f"Started the JobSet {self._name}.")
                    return created, False
            elif "deletionTimestamp" not in found["metadata"]:
                failed = found.get("status", {}).get("terminalState") == "Failed"
                if not failed and found["metadata"]["annotations"].get(RUN_ID) == self._run_id:
                    say(f"Re-attached to the JobSet {self._name}.")
                    return found, True
                why = "has failed" if failed else "belongs to another run"
                say(f"Replacing the JobSet {self._name}, which {why}.")
                self._api.delete(found)
            self._pause()
            if self._stop():
                raise TerminatedError("Told to stop before any worker had started.")
        raise SparringError(
            f"The old JobSet {self._name} is not going away. Look at its pods and finalizers."
        )

    def _follow(self, jobset: Object, pods: Pods) -> Object:
        """The JobSet's final status."""
        restarts = 0
        while True:
            current = self._api.jobset()
            if (
                current is None
                or current["metadata"]["uid"] != jobset["metadata"]["uid"]
                or "deletionTimestamp" in current["metadata"]
            ):
                raise ConflictError(
                    f"The JobSet {self._name} was deleted: another run has taken this generation "
                    "over, or someone removed it. The next run goes on from what was saved."
                )
            pods.look(current)
            status: Object = current.get("status", {})
            if status.get("terminalState"):
                return status
            pods.require_progress()
            if status.get("restarts", 0) > restarts:
                restarts = status["restarts"]
                say(f"Restart {restarts}: the workers go on from their last checkpoint.")
            if self._stop():
                raise self._leave(jobset, pods)
            self._pause()

    def _leave(self, jobset: Object, pods: Pods) -> TerminatedError:
        if not pods.running:
            # Pending pods do not watch the heartbeat, and have nothing to save.
            self._api.delete(jobset)
            return TerminatedError("Told to stop while no worker was running.")
        return TerminatedError(
            f"Told to stop. The JobSet {self._name} goes on for {self._grace:g} s, for a retry to "
            "re-attach; without one, its workers save and exit."
        )

    def _explain(self, status: Object, failures: list[protocol.Exit]) -> SparringError:
        job = _failure((self._api.job() or {}).get("status", {}))
        if job.get("reason") == "DeadlineExceeded":
            return GaveUpError(
                "The workers reached cluster.workers.deadline_seconds, which counts the wait for "
                "nodes too. The next run goes on from what they saved."
            )
        if failures:
            error = protocol.root_cause(failures)
            return GaveUpError(str(error)) if type(error) is SparringError else error
        messages = [found["message"] for found in (_failure(status), job) if found.get("message")]
        return SparringError(f"The JobSet {self._name} failed. {' '.join(messages)}".strip())

    def _outage(self, error: BaseException) -> None:
        pulse.beat()
        if self._stop():
            raise TerminatedError(f"Told to stop. {error}")

    def _pause(self) -> None:
        pulse.beat()  # Each wait has a limit of its own, and hung workers are this step's to end.
        until = time.monotonic() + min(_POLL_SECONDS, self._grace / BEATS_PER_GRACE)
        while time.monotonic() < until and not self._stop():
            time.sleep(0.05)


def _failure(status: Object) -> Object:
    conditions = status.get("conditions", [])
    return next((c for c in conditions if c["type"] == "Failed" and c["status"] == "True"), {})
