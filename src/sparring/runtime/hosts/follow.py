"""Creates a train step's JobSet, or finds it again, and follows it to its end."""

import time
from collections.abc import Callable

from sparring.common.errors import ConflictError, SparringError, TerminatedError
from sparring.common.kube import Kubernetes, KubernetesError, Object
from sparring.recipe.cluster.section import Cluster
from sparring.runtime.hosts import protocol
from sparring.runtime.hosts.api import JobSetApi
from sparring.runtime.hosts.heartbeat import BEATS_PER_GRACE
from sparring.runtime.hosts.jobset import FINGERPRINT
from sparring.runtime.hosts.pods import CannotStartError, Pods, say

_POLL_SECONDS = 5
_REMOVAL_SECONDS = 5 * protocol.SAVE_SECONDS


def run_jobset(manifest: Object, cluster: Cluster, stop: Callable[[], bool]) -> None:
    """Returns when the JobSet has completed. Only running workers outlive this call."""
    try:
        _Launcher(manifest, cluster, stop).run()
    except KubernetesError as error:
        if error.status not in (401, 403):
            raise
        raise SparringError(
            f"{str(error).rstrip('.')}. Apply an overlay from k8s/ to this namespace, and set "
            "cluster.service_account to the account that it names."
        ) from error


class _Launcher:
    def __init__(self, manifest: Object, cluster: Cluster, stop: Callable[[], bool]) -> None:
        self._manifest = manifest
        self._name = manifest["metadata"]["name"]
        self._cluster = cluster
        self._grace = cluster.workers.grace_seconds
        self._stop = stop
        kube = Kubernetes(patience=self._grace, on_retry=self._give_up_if_stopped)
        self._api = JobSetApi(kube, self._name)

    def run(self) -> None:
        while True:
            jobset, inherited = self._take()
            pods = Pods(self._api, self._cluster)
            try:
                status = self._follow(jobset, pods)
            except CannotStartError:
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
                if created := self._api.create(self._manifest):
                    say(f"Started the JobSet {self._name} in {self._api.namespace}.")
                    return created, False
            elif "deletionTimestamp" not in found["metadata"]:
                failed = found.get("status", {}).get("terminalState") == "Failed"
                if not failed and _fingerprint(found) == _fingerprint(self._manifest):
                    say(f"Re-attached to the JobSet {self._name}.")
                    return found, True
                why = "has failed" if failed else "belongs to another run or other settings"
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
            pods.look()
            status: Object = current.get("status", {})
            if status.get("terminalState"):
                return status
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
            return SparringError(
                "The workers reached cluster.workers.deadline_seconds, which counts the wait for "
                "nodes too. The next run goes on from what they saved."
            )
        if failures:
            return protocol.root_cause(failures)
        messages = [found["message"] for found in (_failure(status), job) if found.get("message")]
        return SparringError(f"The JobSet {self._name} failed. {' '.join(messages)}".strip())

    def _give_up_if_stopped(self, error: BaseException) -> None:
        if self._stop():
            raise TerminatedError(f"Told to stop. {error}")

    def _pause(self) -> None:
        until = time.monotonic() + min(_POLL_SECONDS, self._grace / BEATS_PER_GRACE)
        while time.monotonic() < until and not self._stop():
            time.sleep(0.05)


def _fingerprint(jobset: Object) -> object:
    return jobset["metadata"].get("annotations", {}).get(FINGERPRINT)


def _failure(status: Object) -> Object:
    conditions = status.get("conditions", [])
    return next((c for c in conditions if c["type"] == "Failed" and c["status"] == "True"), {})
