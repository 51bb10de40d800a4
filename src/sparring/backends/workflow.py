"""What an Argo Workflow tells of a run's steps. Kubeflow's runs are Workflows too."""

import base64
import gzip
import json
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from sparring.loop.graph import Graph, Step
from sparring.loop.outcome import OrchestratorReport
from sparring.loop.table import STAGES, stage_named
from sparring.recipe.cluster.placement import Pod
from sparring.recipe.schema import Recipe
from sparring.runtime.pod_faults import explain, is_misconfigured
from sparring.store.outcomes import Failure

LINE = "sparring/line"
"""An annotation of every step's pod."""
RESULT = "result: "
"""Starts the last line of the report's log, for `submit --wait`, which may not reach the store."""
RETRIED, NOT_RETRIED = "sparring: ", "sparring, not retried: "
"""How a step's termination message starts. The cluster's retry strategy reads it."""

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
    def __init__(self, resource: dict[str, Any], recipe: Recipe) -> None:
        self._resource, self._recipe = resource, recipe
        self._status = resource.get("status") or {}
        self._nodes = self._status.get("nodes") or {}
        if packed := self._status.get("compressedNodes"):
            self._nodes = json.loads(gzip.decompress(base64.b64decode(packed)))
        self.name: str = resource.get("metadata", {}).get("name", "")
        self.phase: str = self._status.get("phase") or "Pending"
        self.ended = self.phase in ("Succeeded", *_FAILED)
        graph = Graph.of(recipe)
        self._steps = {(step.stage, step.number): step for step in (*graph.steps, graph.exit)}
        self.attempts = self._newest_attempts()

    def title(self, attempt: Attempt) -> str:
        return self._at_work(attempt)[0].title(self._recipe, attempt.shard)

    def stuck(self, now: datetime) -> dict[Attempt, str]:
        """The steps whose pods have waited for too long to start, with the causes."""
        found = {}
        for attempt in self.attempts:
            limit = self._pod(attempt).start_timeout_seconds
            if is_misconfigured(attempt.message):
                limit = min(limit, _MISCONFIGURED_SECONDS)
            if attempt.phase == "Pending" and (now - attempt.started).total_seconds() > limit:
                late = f"its pod did not start in {limit} s."
                key = f"cluster.{self._key(attempt)}"
                check = f" Check {key}.volumes." if self._pod(attempt).volumes else ""
                advice = f"{check} If it needs longer, raise {key}.start_timeout_seconds."
                found[attempt] = self.cause(attempt) or late + advice
        return found

    def report(self) -> OrchestratorReport:
        spec = self._resource.get("spec", {})
        # Kubeflow terminates a run by giving it a deadline of 0.
        cancelled = bool(spec.get("shutdown")) or spec.get("activeDeadlineSeconds") == 0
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
        created = self._resource.get("metadata", {}).get("creationTimestamp")
        submitted = datetime.fromisoformat(created).timestamp() if created else None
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


def _moment(node: dict[str, Any], field: str = "startedAt") -> datetime:
    return datetime.fromisoformat(node[field]) if node.get(field) else datetime.now(UTC)
