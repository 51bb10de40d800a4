"""Looks after each run: ends one that cannot start, and sees that its end is announced.

All that it must remember is in the Workflows' annotations, so it may be restarted at any time.
"""

import json
import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache

from sparring.backends.controller import errands
from sparring.backends.controller.retries import retry_settings
from sparring.backends.outline import ClusterRun
from sparring.backends.witness import WORKFLOWS
from sparring.backends.workflow import NOTE, REASONS, STOPPED, WATCHED, Workflow
from sparring.common.errors import SparringError
from sparring.common.kube import Custom, Kubernetes, Object
from sparring.common.redaction import redact
from sparring.runtime.hosts.api import JobSetApi, every_jobset
from sparring.runtime.hosts.jobset import RUN_ID, queue_of
from sparring.runtime.pod_faults import explain, why_waiting

CLOSED = "sparring/closed"
"""Says that the run's end was announced. It is `ended` once the Workflow has ended too."""
HELD = "sparring/held"
"""Says that the controller has suspended the run."""

IDLE_SECONDS = 30
"""A run that has no step at work for this long gets its lease renewed, and then half as often."""

_LAST_WORDS_SECONDS = 300

log = logging.getLogger(__name__)


@dataclass
class Watched:
    version: str
    run: ClusterRun | None
    """None for a stranger's Workflow."""
    pods: list[Object] = field(default_factory=list)
    workers: list[Object] = field(default_factory=list)
    renew_at: float = field(default_factory=lambda: time.monotonic() + IDLE_SECONDS)
    errand: Future[None] | None = None


@contextmanager
def carrying_on(subject: str) -> Iterator[None]:
    """One run's trouble must not keep the controller from the others."""
    try:
        yield
    except SparringError as error:
        _warn(f"{subject}: {redact(str(error))}", hour=time.monotonic() // 3600)
    except Exception:
        log.exception("%s could not be looked after.", subject)


@lru_cache(256)
def _warn(text: str, hour: float) -> None:
    """Once an hour, since the same trouble is met at every look."""
    log.warning("%s", text)


class Runs:
    def __init__(self, kubernetes: Kubernetes) -> None:
        self._kubernetes, self._workflows = kubernetes, Custom(kubernetes, WORKFLOWS)
        # A Workflow may have a megabyte, so it is read only when it has changed.
        self._listing = Custom(Kubernetes(kubernetes.namespace, metadata_only=True), WORKFLOWS)
        self._watched: dict[str, Watched] = {}
        self._errands = ThreadPoolExecutor(2)

    def look(self) -> None:
        listed = [each["metadata"] for each in self._listing.every()]
        watched = {}
        for metadata in filter(_is_open, listed):
            with carrying_on(name := metadata["name"]):
                watched[name] = self._refreshed(name, metadata["resourceVersion"])
        self._watched = watched
        own = {name: each for name, each in watched.items() if each.run}
        jobsets = list[Object]()
        with carrying_on("The JobSets"):
            jobsets = every_jobset(self._kubernetes) if own else []
        for name, each in own.items():
            with carrying_on(name):
                self._tend(name, each, jobsets)

    def finish_errands(self) -> None:
        for each in self._watched.values():
            if each.errand:
                each.errand.result()

    def calling_from(self, address: str, run_id: str) -> ClusterRun | None:
        """The run, if it is under way and one of its pods has the address."""
        for each in self._watched.values():
            if each.run and each.run.id == run_id and not each.run.workflow().ended:
                live = (pod["status"] for pod in each.pods if _phase(pod) == "Running")
                if any({"ip": address} in status.get("podIPs", []) for status in live):
                    return each.run
        return None

    def _refreshed(self, name: str, version: str) -> Watched:
        watched = self._watched.get(name) or Watched("", None)
        if watched.version != version and (resource := self._workflows.find(name)):
            watched.version = resource["metadata"]["resourceVersion"]
            with carrying_on(name):
                watched.run = ClusterRun.of(resource)
        return watched

    def _tend(self, name: str, watched: Watched, jobsets: list[Object]) -> None:
        run, listing = watched.run, self._kubernetes.core.list_namespaced_pod
        assert run
        selector = f"workflows.argoproj.io/workflow={name}"
        watched.pods = self._kubernetes.call(listing, label_selector=selector)["items"]
        watched.workers = [each for each in jobsets if _notes(each).get(RUN_ID) == run.id]
        workflow, notes = run.workflow(watched.pods), _notes(run.resource)
        if not workflow.ended and notes.get(CLOSED) == "ended":  # It was retried by hand.
            self._patch(run, {CLOSED: None, STOPPED: None})
        elif workflow.ended or STOPPED in notes:
            self._wind_up(watched, run, workflow)
        else:
            self._guide(watched, run, workflow)

    def _guide(self, watched: Watched, run: ClusterRun, workflow: Workflow) -> None:
        if failures := workflow.reasons_to_stop(datetime.now(UTC)):
            log.info("Stopping %s. %s", run.id, "; ".join(map(str, failures)))
            stopped = json.dumps([each.model_dump() for each in failures])
            self._patch(
                run, {WATCHED: "true", STOPPED: stopped}, shutdown="Terminate", suspend=None
            )
            return
        pending = [pod for pod in watched.pods if _phase(pod) == "Pending"]
        reasons = {pod["metadata"]["name"]: why for pod in pending if (why := why_waiting(pod))}
        note = next(filter(None, (self._holding_up(run, each) for each in watched.workers)), None)
        spec = retry_settings(run.resource["spec"]) if run.on_kubeflow else {}
        if earlier := self._held_by(run, workflow):
            note, spec["suspend"] = f"the line's run {earlier.id} is still under way.", True
        elif HELD in _notes(run.resource):
            spec["suspend"] = None
        notes = {WATCHED: "true", NOTE: note, HELD: "true" if earlier else None}
        self._patch(run, notes | {REASONS: json.dumps(reasons) if reasons else None}, **spec)
        steps = [each for each in workflow.attempts if not each.driver]
        if earlier or any(each.phase == "Running" or each.stage == "report" for each in steps):
            watched.renew_at = time.monotonic() + IDLE_SECONDS
        elif time.monotonic() >= watched.renew_at and workflow.attempts:
            watched.renew_at = time.monotonic() + 2 * IDLE_SECONDS
            self._send(watched, lambda: errands.renew(self._kubernetes, run, workflow.doing()))

    def _holding_up(self, run: ClusterRun, jobset: Object) -> str | None:
        """What the workers wait for. The Workflow shows only that their train step runs."""
        if queue := queue_of(jobset):
            return f"the queue {queue} has not admitted the workers."
        pods, cluster = (
            JobSetApi(self._kubernetes, jobset["metadata"]["name"]).pods(),
            run.recipe.cluster,
        )
        reasons = (why_waiting(pod) for pod in pods if _phase(pod) == "Pending")
        if not (said := next(filter(None, reasons), None)):
            return None
        cause = explain(said, cluster.placement("train"), cluster, "train")
        return f"a worker cannot start: {cause or said}"

    def _held_by(self, run: ClusterRun, workflow: Workflow) -> ClusterRun | None:
        """Kubeflow keeps one schedule's runs apart, but not a schedule's and its successor's."""
        if _has_begun(workflow) or workflow.cancelled or not run.on_kubeflow:
            return None
        others = (each.run for each in self._watched.values() if each.run)
        rivals = [each for each in others if each.trains(run.recipe.name, run.store)]
        going = [
            each for each in rivals if not (each.workflow().ended or each.workflow().cancelled)
        ]
        first = min(going, key=_turn)
        return None if first.id == run.id else first

    def _wind_up(self, watched: Watched, run: ClusterRun, workflow: Workflow) -> None:
        for jobset in watched.workers:
            if "deletionTimestamp" not in jobset["metadata"]:
                log.info("Deleting the JobSet %s of %s.", jobset["metadata"]["name"], run.id)
                JobSetApi(self._kubernetes, jobset["metadata"]["name"]).delete(jobset)
        # Argo ends a terminated run at once, while its steps are still saving.
        saving = any(_phase(pod) == "Running" for pod in watched.pods)
        reporting = workflow.ended and any(map(_is_about_to_report, watched.pods))
        if (saving or reporting) and workflow.seconds_since_end() < _LAST_WORDS_SECONDS:
            return
        notes = _notes(run.resource)
        reported = any((a.stage, a.phase) == ("report", "Succeeded") for a in workflow.attempts)

        def close() -> None:
            if not (reported or CLOSED in notes):
                log.info("Announcing the end of %s.", run.id)
                errands.close(self._kubernetes, run, workflow.report())
            # Kubeflow's Retry would leave the order to shut down in place.
            spec = {"shutdown": None} if workflow.ended and STOPPED in notes else {}
            self._patch(run, {CLOSED: "ended" if workflow.ended else "stopped"}, **spec)

        self._send(watched, close)

    def _send(self, watched: Watched, errand: Callable[[], None]) -> None:
        """A store or a webhook may be slow, so errands are done aside, one at a time for a run."""

        def do() -> None:
            with carrying_on(watched.run.id if watched.run else ""):
                errand()

        if not watched.errand:
            watched.errand = self._errands.submit(do)
        elif watched.errand.done():
            watched.errand = None  # What it has changed is read before the next one is sent.

    def _patch(self, run: ClusterRun, notes: dict[str, str | None], **spec: object) -> None:
        old = run.resource
        notes = {key: value for key, value in notes.items() if _notes(old).get(key) != value}
        spec = {key: value for key, value in spec.items() if old["spec"].get(key) != value}
        if notes or spec:
            self._workflows.patch(old["metadata"]["name"], notes, **spec)


def _is_open(metadata: Object) -> bool:
    """Both back ends name a Workflow after its pipeline or schedule, and those after Sparring."""
    completed = metadata.get("labels", {}).get("workflows.argoproj.io/completed") == "true"
    closed = completed and metadata.get("annotations", {}).get(CLOSED) == "ended"
    return metadata["name"].startswith("sparring-") and not closed


def _has_begun(workflow: Workflow) -> bool:
    return any(not each.driver for each in workflow.attempts)


def _turn(run: ClusterRun) -> tuple[bool, str, str]:
    """A run that has begun cannot be held, so it goes first, however old its rival is."""
    return not _has_begun(run.workflow()), run.resource["metadata"]["creationTimestamp"], run.id


def _is_about_to_report(pod: Object) -> bool:
    """Argo lets a report's pod start although its run has ended, and that tells the webhook."""
    metadata = pod["metadata"]
    reports = metadata["labels"].get("sparring/stage") == "report"
    held_up = why_waiting(pod) or "deletionTimestamp" in metadata
    return reports and _phase(pod) == "Pending" and not held_up


def _notes(resource: Object) -> dict[str, str]:
    return dict(resource["metadata"].get("annotations", {}))


def _phase(pod: Object) -> str:
    return str(pod.get("status", {}).get("phase"))
