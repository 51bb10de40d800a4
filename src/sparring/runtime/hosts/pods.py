"""What the workers' pods have to tell: their logs, why they wait, and how they ended."""

import sys
import time

from sparring.common.errors import GaveUpError, HungError, ServerError
from sparring.recipe.schema import Recipe
from sparring.reporting import events
from sparring.runtime.hosts.jobset import CONTAINER, INDEX_ANNOTATION, queue_of
from sparring.runtime.hosts.protocol import LEADS, Exit
from sparring.runtime.hosts.remote import Object, RemoteJobSet
from sparring.runtime.pod_faults import explain, is_misconfigured, out_of_memory, why_waiting

_ATTEMPT_LABEL = "jobset.sigs.k8s.io/restart-attempt"
_TAIL_LINES = 50
_OVERLAP_SECONDS = 60  # Longer than a request can take, so that no line falls between two.


class CannotStartError(GaveUpError):
    """The workers have waited too long for a node, an image or a Secret."""


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


class Pods:
    """Follows one JobSet's pods. It remembers their ends, since controllers delete them."""

    def __init__(self, api: RemoteJobSet, recipe: Recipe) -> None:
        self.running, cluster = False, recipe.cluster
        self._hosts, self._longest_silence = recipe.train.hosts, recipe.watchdog.seconds
        self._progressed = self._looked = time.monotonic()
        self._holding, self._waiting_for = 0, ""
        self._api, self._cluster, self._placement = api, cluster, cluster.placement("train")
        self._pending = self._placement.start_timeout_seconds
        self._grace = min(cluster.workers.grace_seconds, self._pending)
        self._exits: dict[str, tuple[int, str, Exit]] = {}
        self._leader: str | None = None
        self._relayed: dict[str, tuple[str, float]] = {}  # a pod's last line's time, and ours
        self._waiting_since: dict[str, float] = {}
        self._said: set[str] = set()

    def look(self, jobset: Object) -> None:
        pods = {pod["metadata"]["uid"]: pod for pod in self._api.pods()}
        running = sum("running" in _state(pod) for pod in pods.values())
        self.running, self._waiting_for = running > 0, ""
        if len(pods) < self._hosts or not all(map(_has_started, pods.values())):
            self._progressed = time.monotonic()  # The wait for nodes has limits of its own.
        queue = queue_of(jobset)
        lacking = "admission" if queue else "pods" if len(pods) < self._hosts else None
        for over in {"admission", "pods"} - {lacking}:
            self._waiting_since.pop(over, None)
        if queue:
            cause = explain("SchedulingGated", self._placement, self._cluster, "train")
            self._wait("admission", self._pending, f"The workers' JobSet waits: {cause}")
        elif lacking and self._waited("pods") > self._grace:
            self._wait("pods", self._pending, self._why_no_pods())
        for uid, pod in pods.items():
            state = _state(pod)
            if uid in self._exits:
                continue
            if ended := state.get("terminated"):
                self._record(pod, ended)
            elif "running" not in state:
                self._explain_wait(pod)
                continue
            failed = bool(ended and self._exits[uid][2].code)
            if failed or uid == self._leader or self._leader not in pods:
                self._relay(pod, failed)
        self._tell_supervisor(running)

    def _tell_supervisor(self, running: int) -> None:
        """What the workers wait for, and their accelerators' seconds since the last look."""
        now, accelerator = time.monotonic(), self._placement.accelerator
        held = self._holding * (now - self._looked)
        self._holding, self._looked = running * accelerator.count if accelerator else 0, now
        events.emit("workers", accelerator_seconds=held, waiting=self._waiting_for)

    def require_progress(self) -> None:
        limit = self._longest_silence
        if limit and time.monotonic() - self._progressed > limit:
            raise HungError(
                f"its workers hung: no progress for {limit:g} s, so they were deleted. If they "
                "were only slow, raise watchdog.seconds."
            )

    def failures(self, attempt: int) -> list[Exit]:
        """The workers that failed after `attempt` restarts, in the order of their ends."""
        endings = sorted(self._exits.values())
        return [ending for during, _, ending in endings if during == attempt and ending.code]

    def _record(self, pod: Object, ended: Object) -> None:
        metadata = pod["metadata"]
        # A pod that was removed, as the peers of a failed one are, is not the cause.
        code = 0 if "deletionTimestamp" in metadata else ended["exitCode"]
        killed = ended.get("reason") == "OOMKilled"
        message = out_of_memory("train") if killed else ended.get("message", "")
        attempt, moment = int(metadata["labels"].get(_ATTEMPT_LABEL, 0)), ended.get("finishedAt")
        self._exits[metadata["uid"]] = (attempt, moment or "", Exit(_index(pod), code, message))

    def _relay(self, pod: Object, failed: bool) -> None:
        """Prints what is new in the leader's log, or the end of a failed worker's.

        On a TPU slice JAX numbers processes by their chips, so any pod may be the one that leads.
        """
        uid, index, now = pod["metadata"]["uid"], _index(pod), time.monotonic()
        seen, read_at = self._relayed.get(uid, ("", 0))
        since = int(now - read_at) + _OVERLAP_SECONDS if seen else None
        try:
            text = self._api.log(pod["metadata"]["name"], since)
        except ServerError as error:
            self._say_once(f"Could not read the log of worker {index}: {error}")
            return
        lines = [line.partition(" ") for line in text.split("\n") if line]
        if LEADS in text:
            self._leader = uid
        elif uid != self._leader:
            lines = lines[-_TAIL_LINES:] if failed else []
        for moment, _, words in lines:
            if moment > seen:  # The times sort as text.
                say(f"[worker {index}] {words}")
                self._progressed = now
        if lines:
            self._relayed[uid] = (max(seen, *(line[0] for line in lines)), now)

    def _why_no_pods(self) -> str:
        if self._api.job() is None:
            return "The JobSet has no Job. Is the JobSet controller running?"
        said = self._api.refusal()
        if "quota" in said and (cause := explain(said, self._placement, self._cluster, "train")):
            return f"A worker of train.hosts cannot start: {cause}"
        return (
            f"Kubernetes does not create the workers' pods{said and f' ({said})'}. Check that the "
            "account in cluster.workers.service_account exists, and read `kubectl get events`."
        )

    def _explain_wait(self, pod: Object) -> None:
        if not (said := why_waiting(pod)):
            return
        cause = explain(said, self._placement, self._cluster, "train") or f"{said.rstrip('.')}."
        # A pod that lacks its image or a Secret holds accelerators, so it gets less time.
        seconds = self._grace if is_misconfigured(said) else self._pending
        what = f"{pod['metadata']['uid']} for {seconds} s"
        self._wait(what, seconds, f"A worker of train.hosts cannot start: {cause}")

    def _waited(self, what: str) -> float:
        return time.monotonic() - self._waiting_since.setdefault(what, time.monotonic())

    def _wait(self, what: str, seconds: float, cause: str) -> None:
        if self._waited(what) > seconds:
            raise CannotStartError(f"{cause} Gave up after {seconds:g} s.")
        self._waiting_for = cause
        self._say_once(f"Waiting for up to {seconds:g} s. {cause}")

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            say(text)


def _has_started(pod: Object) -> bool:
    leaving = "deletionTimestamp" in pod["metadata"]
    return not leaving and bool(_state(pod).keys() & {"running", "terminated"})


def _index(pod: Object) -> int:
    return int(pod["metadata"]["annotations"][INDEX_ANNOTATION])


def _state(pod: Object) -> Object:
    statuses = pod["status"].get("containerStatuses", [])
    return next((status["state"] for status in statuses if status["name"] == CONTAINER), {})
