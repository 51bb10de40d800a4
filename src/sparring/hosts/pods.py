"""What the workers' pods have to tell: their logs, why they wait, and how they ended."""

import sys
import time

from sparring.errors import SparringError
from sparring.hosts.api import Api, Object
from sparring.hosts.jobset import CONTAINER, INDEX_ANNOTATION
from sparring.hosts.protocol import Exit

_ATTEMPT_LABEL = "jobset.sigs.k8s.io/restart-attempt"
_TAIL_LINES = 50
_CANNOT_START = (
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "CreateContainerConfigError",
)


class CannotStartError(SparringError):
    """A worker's image or Secret is missing."""


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


class Pods:
    """Follows one JobSet's pods. It remembers their ends, since controllers delete them."""

    def __init__(self, api: Api, name: str, patience: float) -> None:
        self.running = False
        self._api = api
        self._name = name
        self._patience = patience
        self._started = time.monotonic()
        self._exits: dict[str, tuple[int, str, Exit]] = {}
        self._relayed: dict[str, str] = {}
        self._stuck_since: dict[str, float] = {}
        self._said: set[str] = set()

    def look(self) -> None:
        pods = self._api.pods(self._name)
        self.running = any("running" in _state(pod) for pod in pods)
        if not pods and not self._exits and time.monotonic() - self._started > self._patience:
            self._say_once(
                f"The JobSet {self._name} has no pods yet. Is its controller running? See also: "
                f"kubectl get events -n {self._api.namespace}"
            )
        for pod in pods:
            state, uid = _state(pod), pod["metadata"]["uid"]
            if uid in self._exits:
                continue
            if ended := state.get("terminated"):
                # A pod that was removed, as the peers of a failed one are, is not the cause.
                code = 0 if "deletionTimestamp" in pod["metadata"] else ended["exitCode"]
                if code or _index(pod) == 0:
                    self._relay(pod)
                words = "out of memory." if ended.get("reason") == "OOMKilled" else None
                ending = Exit(_index(pod), code, words or ended.get("message", ""))
                attempt = int(pod["metadata"]["labels"].get(_ATTEMPT_LABEL, 0))
                self._exits[uid] = (attempt, ended.get("finishedAt") or "", ending)
            elif "running" not in state:
                self._explain_wait(pod)
            elif _index(pod) == 0:
                self._relay(pod)

    def failures(self, attempt: int) -> list[Exit]:
        """The workers that failed after `attempt` restarts, in the order of their ends."""
        endings = sorted(self._exits.values())
        return [ending for during, _, ending in endings if during == attempt and ending.code]

    def _relay(self, pod: Object) -> None:
        """Worker 0's log in full, as it reports for all; of the others, the end."""
        uid, index = pod["metadata"]["uid"], _index(pod)
        seen = self._relayed.get(uid, "")
        query = {"tailLines": str(_TAIL_LINES)} if index else {"sinceTime": seen} if seen else {}
        try:
            text = self._api.log(pod["metadata"]["name"], query)
        except SparringError as error:
            self._say_once(f"Could not read the log of worker {index}: {error}")
            return
        # `sinceTime` counts whole seconds, so lines come twice. The times sort as text.
        for entry in text.split("\n"):
            moment, _, words = entry.partition(" ")
            if moment > seen:
                say(f"[worker {index}] {words}")
                self._relayed[uid] = max(moment, self._relayed.get(uid, ""))

    def _explain_wait(self, pod: Object) -> None:
        for condition in pod["status"].get("conditions", []):
            if condition["type"] == "PodScheduled" and condition["status"] == "False":
                self._say_once(f"Workers wait for nodes: {condition.get('message', '')}")
        waiting = _state(pod).get("waiting", {})
        if waiting.get("reason") not in _CANNOT_START:
            return
        cause = f"{waiting['reason']}: {waiting.get('message', '')}"
        self._say_once(f"Workers cannot start yet. {cause}")
        since = self._stuck_since.setdefault(pod["metadata"]["uid"], time.monotonic())
        # Such a pod holds its accelerators, and Kubernetes would try until the deadline.
        if time.monotonic() - since > self._patience:
            raise CannotStartError(f"Worker {_index(pod)} cannot start. {cause}")

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            say(text)


def _index(pod: Object) -> int:
    return int(pod["metadata"]["annotations"][INDEX_ANNOTATION])


def _state(pod: Object) -> Object:
    statuses = pod["status"].get("containerStatuses", [])
    return next((status["state"] for status in statuses if status["name"] == CONTAINER), {})
