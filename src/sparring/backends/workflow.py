"""What an Argo Workflow tells of a run's steps. Kubeflow's runs are Workflows too."""

import base64
import gzip
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from sparring.loop.graph import Graph, Step
from sparring.loop.outcome import OrchestratorReport
from sparring.loop.table import STAGES, stage_named
from sparring.recipe.cluster.placement import Pod
from sparring.recipe.schema import Recipe
from sparring.runtime.pod_faults import explain, is_misconfigured, why_waiting
from sparring.store.outcomes import Failure

LINE = "sparring/line"
"""An annotation of every step's pod."""
RESULT = "result: "
"""Starts the last line of the report's log, for `submit --wait`, which may not reach the store."""
RETRIED, NOT_RETRIED = "sparring: ", "sparring, not retried: "
"""How a step's termination message starts. The retry strategy reads it."""
WORTH_RETRYING = (
    f'not (lastRetry.message matches "{NOT_RETRIED}'
    '|longer than the specified deadline|^pods .* is forbidden")'
)
"""Bad input, a step's own time-out and a pod that the API server refuses would all happen again."""
PID_FILE = "/tmp/sparring-step.pid"
"""On Kubeflow, a preStop hook signals this process, and holds the pod until the file is gone."""

WATCHED = "sparring/watched"
"""This and the next three are annotations that the controller puts on a Workflow."""
STOPPED = "sparring/stopped"
"""The failures for which it ended the run."""
REASONS = "sparring/reasons"
"""Why each pending pod waits. Argo says nothing of a queue, or of an init container's image."""
NOTE = "sparring/note"
"""What the whole run waits for."""
UNNOTICED = (
    "no workflow controller has taken the run up. Check that one is running and manages this "
    "namespace; if it has an instanceID, give its label in cluster.workflow_labels."
)

_FAILED = ("Failed", "Error")
_MISCONFIGURED_SECONDS = 300
_NUMBER = r"(?:-(\d+))?(?=[-.(]|$)"
_STEP = re.compile(rf"\.({'|'.join(stage.name for stage in STAGES)}){_NUMBER}")
_OWN_WORDS = re.compile(f"(?:{RETRIED}|{NOT_RETRIED})(.*)", re.DOTALL)
_STOPPED_WITH_THE_RUN = re.compile("workflow shutdown with strategy|Step exceeded its deadline")


@dataclass(frozen=True)
class Attempt:
    """The newest pod of one step. On Kubeflow that is at first the step's driver."""

    stage: str
    number: int
    """With `stage`, it names a step of the graph."""
    shard: int | None
    driver: bool
    phase: str
    message: str
    started: datetime
    finished: datetime
    pod: str


class Workflow:
    def __init__(
        self,
        resource: dict[str, Any],
        recipe: Recipe,
        pods: Sequence[dict[str, Any]] = (),
        graph: Graph | None = None,
    ) -> None:
        """The run's `pods` stand in for nodes that Argo keeps where they cannot be read."""
        self._resource, self._recipe = resource, recipe
        self._status, spec = resource.get("status") or {}, resource.get("spec", {})
        self._notes = resource.get("metadata", {}).get("annotations", {})
        self._nodes = _nodes(self._status) or {each["id"]: each for each in map(_as_node, pods)}
        self.watched = WATCHED in self._notes
        # Kubeflow terminates a run by giving it a deadline of 0.
        self.cancelled = bool(spec.get("shutdown")) or spec.get("activeDeadlineSeconds") == 0
        self.name: str = resource.get("metadata", {}).get("name", "")
        self.phase: str = self._status.get("phase") or "Pending"
        if self.phase == "Succeeded" and self.cancelled and not self._nodes:
            self.phase = "Failed"  # Argo calls it a success if it ends a run that awaits its mutex.
        self.ended = self.phase in ("Succeeded", *_FAILED)
        graph = graph or Graph.of(recipe)
        self._steps = {(step.stage, step.number): step for step in (*graph.steps, graph.exit)}
        self._pods = {pod["metadata"]["name"]: pod for pod in pods}
        reasons = {name: why_waiting(pod) for name, pod in self._pods.items()}
        reasons = reasons or json.loads(self._notes.get(REASONS, "{}"))
        self.attempts = [
            replace(each, message=reasons[each.pod])
            if each.phase == "Pending" and reasons.get(each.pod)
            else each
            for each in self._newest_attempts()
        ]

    def title(self, attempt: Attempt) -> str:
        return self._at_work(attempt)[0].title(self._recipe, attempt.shard)

    def stuck(self, now: datetime) -> dict[Attempt, str]:
        """The steps whose pods have waited for too long to start, with the causes."""
        found = {}
        for attempt in self.attempts:
            limit = self._pod(attempt).start_timeout_seconds
            waited = (now - attempt.started).total_seconds()
            # A registry's hiccup must not end a pod that has waited long for its node.
            placed = self._pods.get(attempt.pod, {}).get("status", {})
            there = (now - _moment(placed, "startTime")).total_seconds() if placed else waited
            hopeless = is_misconfigured(attempt.message) and there > _MISCONFIGURED_SECONDS
            overdue = attempt.phase == "Pending" and waited > limit
            overdue = overdue and self._in_vain(attempt, now) > limit
            if overdue or (attempt.phase == "Pending" and hopeless):
                late = f"its pod did not start in {limit} s."
                key = f"cluster.{self._key(attempt)}"
                check = f" Check {key}.volumes." if self._pod(attempt).volumes else ""
                advice = f"{check} If it needs longer, raise {key}.start_timeout_seconds."
                found[attempt] = self.cause(attempt) or late + advice
        return found

    def _in_vain(self, attempt: Attempt, now: datetime) -> float:
        """Its seconds of waiting since the run's own pods last held nodes of the kind it needs.

        More shards than nodes take turns, and the last of them has not failed to start.
        """

        def pool(each: Attempt) -> object:
            pod = self._pod(each)
            return pod.node_selector, pod.accelerator and pod.accelerator.kind, pod.queue

        held = [
            now if each.phase == "Running" else each.finished
            for each in self.attempts
            if each.phase != "Pending" and not each.driver and pool(each) == pool(attempt)
        ]
        return (now - max([attempt.started, *held])).total_seconds()

    def reasons_to_stop(self, now: datetime) -> list[Failure]:
        """Argo would wait for ever for a pod that cannot start, and a schedule for that run."""
        age = now - _moment(self._resource.get("metadata", {}), "creationTimestamp")
        if not self._status.get("phase") and age.total_seconds() > _MISCONFIGURED_SECONDS:
            return [Failure(step="ingest", cause=UNNOTICED)]
        stuck = self.stuck(now)
        late = [Failure(step=self.title(each), cause=stuck[each]) for each in stuck]
        if stuck and all(each.stage == "report" for each in stuck):
            return list(self.report().failures) or late  # An earlier failure matters more.
        return late

    def held_up(self) -> str | None:
        """What the whole run waits for. On Argo, a mutex keeps a line's runs apart."""
        if self.phase == "Pending" and "/Mutex/" in self._status.get("message", ""):
            return "another run of the line is still under way."
        return None if self.ended else self._notes.get(NOTE)

    def doing(self) -> str:
        """Where a run that is under way stands."""
        if note := self.held_up():
            return f"waiting: {note}"
        for attempt in self.attempts:
            if attempt.phase == "Pending" and (cause := self.cause(attempt)):
                return f"{self.title(attempt)}, waiting: {cause}"
        return self.title(self.attempts[-1]) if self.attempts else "starting"

    def seconds_since_end(self) -> float:
        return (datetime.now(UTC) - _moment(self._status, "finishedAt")).total_seconds()

    def report(self) -> OrchestratorReport:
        created = self._resource.get("metadata", {}).get("creationTimestamp")
        submitted = datetime.fromisoformat(created).timestamp() if created else None
        if stopped := self._notes.get(STOPPED):
            failures = [Failure(**each) for each in json.loads(stopped)]
            until = _moment(self._status, "finishedAt").timestamp()
            return OrchestratorReport(failures, False, submitted, until)
        cancelled = self.cancelled
        ending = "the run was terminated."
        if not cancelled:
            ending = "the run's time was up. Raise cluster.run_timeout_seconds."
        failed = []
        for attempt in self.attempts:
            cut_off = cancelled or _STOPPED_WITH_THE_RUN.search(attempt.message)
            if attempt.phase in _FAILED and not (cut_off and attempt.stage == "report"):
                cause = ending if cut_off else self.cause(attempt) or "its pod failed."
                failed.append(Failure(step=self.title(attempt), cause=cause))
        # When no pod can start, one cause stands for all.
        failed = [each for each in failed if each.step != "report"] or failed
        if not failed and self.phase in _FAILED:
            last = self.title(self.attempts[-1]) if self.attempts else "ingest"
            cause = ending if cancelled else self._status.get("message") or ending
            failed = [Failure(step=last, cause=cause)]
        return OrchestratorReport(failed, cancelled, submitted)

    def cause(self, attempt: Attempt) -> str:
        """Kubernetes's words about a pod, with the key to change."""
        # A step's last words are out of date if its container then ran out of memory.
        if (own := self._at_work(attempt)[1]) and "OOMKilled" not in attempt.message:
            return own
        said = " ".join(attempt.message.split()).rstrip(".")
        pod, image = self._pod(attempt), "of Kubeflow's driver" if attempt.driver else ""
        if known := explain(said, pod, self._recipe.cluster, self._key(attempt), image):
            return known
        if said in ("", "PodInitializing", "ContainerCreating"):
            return ""
        return f"Kubeflow's driver failed: {said}." if attempt.driver else f"{said}."

    def _key(self, attempt: Attempt) -> str:
        # A step that starts workers takes only its retries and its time-out from cluster.train.
        starts_workers = attempt.stage == "train" and self._recipe.train.hosts > 1
        if starts_workers and (attempt.phase == "Pending" or "OOMKilled" in attempt.message):
            return "defaults"
        return self._at_work(attempt)[0].entry.placed_as(self._recipe)

    def _pod(self, attempt: Attempt) -> Pod:
        return self._step(attempt).pod(self._recipe)

    def _step(self, attempt: Attempt) -> Step:
        """The Workflow of an earlier release may have steps that today's graph lacks."""
        stage = stage_named(attempt.stage)
        offset = None if stage.per == "run" else attempt.number - 1
        return self._steps.get((attempt.stage, attempt.number)) or Step.of(stage, offset)

    def _at_work(self, attempt: Attempt) -> tuple[Step, str]:
        """The step or, if its pod's last words name one of its parts, that part; and the words."""
        found, step = _OWN_WORDS.search(attempt.message), self._step(attempt)
        words = found[1].strip() if found else ""
        named, _, cause = words.partition(": ")
        for part in step.parts if cause else ():
            if part.title(self._recipe) == named.partition(",")[0]:
                return part, cause
        return step, words

    def _newest_attempts(self) -> list[Attempt]:
        """In the order in which they began."""
        pods = [node for node in self._nodes.values() if node.get("type") == "Pod"]
        newest: dict[tuple[Any, ...], Attempt] = {}
        for node in sorted(pods, key=_moment):
            path = node["name"].removeprefix(self.name)
            # Kubeflow's driver of a whole DAG belongs to no step, so it counts as the first one's.
            found = _STEP.search(path)
            # The runs of Sparring 0.1 have a step `watch`, which does none of the work.
            if not found and ("for-loop" in path or ".watch" in path):
                continue
            first = next(iter(self._steps))
            stage, number = (found[1], int(found[2] or 1)) if found else first
            shard = int(item[1]) if (item := re.search(r"\((\d+):", path)) else None
            driver, phase, message = "-driver" in path, node["phase"], node.get("message", "")
            times = _moment(node), _moment(node, "finishedAt")
            pod = f"{self.name}-{node.get('templateName')}-{node['id'].rpartition('-')[2]}"
            if not (driver and phase == "Succeeded"):
                newest[stage, number, shard] = Attempt(
                    stage, number, shard, driver, phase, message, *times, pod
                )
        return list(newest.values())


def _nodes(status: dict[str, Any]) -> dict[str, Any]:
    """There are none if Argo has moved them to its database, or has not compressed with gzip."""
    packed = base64.b64decode(status.get("compressedNodes", ""))
    gzipped = packed.startswith(b"\x1f\x8b")
    return dict(json.loads(gzip.decompress(packed)) if gzipped else status.get("nodes") or {})


def _as_node(pod: dict[str, Any]) -> dict[str, Any]:
    metadata, status = pod["metadata"], pod.get("status", {})
    notes = metadata["annotations"]
    workflow = metadata["labels"]["workflows.argoproj.io/workflow"]
    ends = [each["state"].get("terminated") for each in status.get("containerStatuses", [])]
    words = [f"{e.get('reason')}: {e.get('message', '')}" for e in ends if e and e["exitCode"]]
    return {
        "id": notes["workflows.argoproj.io/node-id"],
        "name": notes["workflows.argoproj.io/node-name"],
        "templateName": metadata["name"].removeprefix(f"{workflow}-").rpartition("-")[0],
        "type": "Pod",
        "phase": status.get("phase", "Pending"),
        "message": status.get("message") or " ".join(words),
        "startedAt": metadata["creationTimestamp"],
        "finishedAt": max(
            (end["finishedAt"] for end in ends if end and end.get("finishedAt")),
            default=metadata["creationTimestamp"],
        ),
    }


def _moment(node: dict[str, Any], field: str = "startedAt") -> datetime:
    return datetime.fromisoformat(node[field]) if node.get(field) else datetime.now(UTC)
