"""One pass of the monitor. Any number of them may run at once, beside a run.

A pass folds the log's new rows into the stored state, and swaps it. A verdict is a swap of the
registry, which only the first pass to reach it changes. What is to be announced is stored with the
state, so only the pass whose swap wins sends it, and a later one does if that pass fails.
"""

import random
import time
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from sparring.common import clock, pulse
from sparring.common.errors import ConflictError, InputError, SparringError
from sparring.common.redaction import redact_all
from sparring.loop.delivery import announce
from sparring.loop.monitor.alarms import Alarms, declared_bounds
from sparring.loop.monitor.canary import Running
from sparring.loop.monitor.episodes import Episodes
from sparring.loop.monitor.returns import Returns
from sparring.recipe.schema import Recipe
from sparring.recipe.sections.operations import Notify
from sparring.recipe.sections.production import Canary as CanarySettings
from sparring.recipe.sections.production import Production
from sparring.reporting.events import warn
from sparring.reporting.webhook import notify
from sparring.store.decisions.head import Head, read
from sparring.store.decisions.in_force import production_of
from sparring.store.decisions.joining import settle
from sparring.store.line import Line
from sparring.store.objects import MissingError, PreconditionError
from sparring.store.records.arrays import State
from sparring.store.records.checksummed_json import is_sealed, seal, unseal
from sparring.store.records.manifests import timestamp
from sparring.store.records.registry import Canary, Event, Registry
from sparring.store.watched import (
    LogAlarm,
    Watched,
    canaries,
    newest_canary,
    read_watch,
    watched_key,
)

WHO = "sparring monitor"
_TRIES = 20
_RESEND_SECONDS, _GIVE_UP_SECONDS = 600, 2 * 86_400
_CANARIES_SHOWN = 20


class _Message(State):
    event: str
    about: dict[str, Any]
    made: float
    claimed: float | None = None
    """When a pass last took it on."""


class _Progress(State):
    told: int
    """How many entries of the registry's history have been looked at."""
    cursor: int = 0
    episodes: Episodes = Episodes()
    returns: Returns = Returns()
    alarms: Alarms = Alarms()
    standing: dict[str, LogAlarm] = {}
    running: Running | None = None
    outbox: list[_Message] = []


def monitor(line: Line, webhook: Notify | None = None) -> dict[str, Any]:
    """Returns what `sparring monitor --json` prints."""
    if not (production := production_of(line, line.registry())):
        raise InputError(
            f"'{line.name}' has no log to monitor, since its recipe has no `production` section. "
            "Add one, and run the recipe."
        )
    for _ in range(_TRIES):
        with suppress(PreconditionError):
            done = _Pass(line, production)
            watched = done.run()
            break
        time.sleep(random.uniform(0, 0.2))
    else:
        raise ConflictError(f"Others keep monitoring '{line.name}'. Try again later.")
    if done.claimed:
        newest = line.newest_manifest(done.registry.latest).recipe
        _send(line, webhook or Notify.model_validate(newest["notify"]), done.claimed)
    trials = canaries(done.registry, watched)
    canary = trials[done.concluded] if done.concluded else newest_canary(trials)
    return redact_all(
        {
            "line": line.name,
            "champion": done.registry.champion,
            **done.head.counts.model_dump(),
            "canary": canary and canary.model_dump(),
            "canaries": [each.model_dump() for each in list(trials.values())[-_CANARIES_SHOWN:]],
            "alarms": [alarm.model_dump() for alarm in watched.alarms],
        }
    )


def monitor_in_run(line: Line, recipe: Recipe) -> None:
    """At a run's end. Its own outcome is still to be reported, so a failure here is a warning."""
    try:
        if recipe.production and line.find_registry():
            monitor(line, recipe.notify)
        elif read_watch(line) and not production_of(line, line.registry()):
            line.update(_without_canaries)
            line.store.objects.delete(watched_key(line))
    except SparringError as error:
        warn(f"The log was not monitored. {error}")


class _Pass:
    def __init__(self, line: Line, production: Production) -> None:
        self._line, self._reward = line, production.reward
        self._settings = production.canary or CanarySettings()
        stored, self._version = _load_or_begin(line)
        self._now = clock.now()
        self.head: Head = settle(line, self._reward.wait_seconds, self._reward.if_missing)
        # It is read after the log, so that no row is of a canary that it does not know.
        self.registry = line.registry()
        if self.registry.on_trial() and not production.canary:
            self.registry = line.update(_without_canaries)
        self._progress = _Progress.model_validate(stored.state)
        self._progress.cursor = min(self._progress.cursor, self.head.end)
        self.concluded: int | None = None
        self.claimed: list[_Message] = []

    def run(self) -> Watched:
        progress, head = self._progress, self.head
        self._follow()
        until = min([self._now - self._reward.wait_seconds, *(page.first for page in head.waiting)])
        if progress.cursor < head.end:
            bounds = declared_bounds(self._line, self.registry.champion)
            for rows in read(self._line, progress.cursor, head.end):
                progress.alarms.add_rows(rows, bounds)
                progress.episodes.add(rows)
                self._count(progress.episodes.take(rows["time"][-1], self._longest))
                pulse.beat()
        progress.cursor = head.end
        self._count(progress.episodes.take(until, self._longest))
        self._judge()
        self._tell_of(progress.alarms.standing(head, self._now, until))
        trial, running = self.registry.canary, progress.running
        watched = Watched(
            checked=self._now,
            decisions=head.counts.decisions,
            rewards=head.counts.rewards,
            alarms=list(progress.standing.values()),
            canary=running.measured(trial, self._settings.alpha) if trial and running else None,
            returns=progress.returns.means(),
            state=progress.model_dump(mode="json"),
        )
        _save(self._line, watched, self._version)
        return watched

    @property
    def _longest(self) -> float:
        return self._settings.patience_seconds / 2

    def _follow(self) -> None:
        progress, trial = self._progress, self.registry.canary
        if not trial:
            progress.running = None
        elif not progress.running or progress.running.generation != trial.generation:
            progress.running = Running(generation=trial.generation, since=self._now)
        progress.alarms.follow(self.registry)

    def _count(self, episodes: np.ndarray) -> None:
        progress = self._progress
        progress.returns.add(episodes)
        progress.alarms.add_episodes(episodes)
        if running := progress.running:
            running.add(episodes, progress.episodes.first_open(running.generation), self._reward)

    def _judge(self) -> None:
        while (trial := self.registry.canary) and (verdict := self._verdict(trial)):
            self.registry = self._line.update(partial(_concluded, verdict))
            self.concluded = self.concluded or verdict.generation
            self._follow()
        # A champion that fails is no safer than its challenger, and a larger share tells sooner.
        # A trial that has counted episodes keeps its share, since its plain means assume one.
        running, share = self._progress.running, self._settings.urgent_share
        fresh = running and not (running.every.champion.count or running.every.canary.count)
        if (
            trial
            and fresh
            and trial.share != share
            and self._progress.alarms.returns.detector.alarm
        ):
            self.registry = self._line.update(partial(_widened, trial, share))
            self._follow()

    def _verdict(self, trial: Canary) -> Canary | None:
        running, queued = self._progress.running, self.registry.next_canary
        assert running is not None
        # A trial has nothing to lose if nobody has asked it, or the world has changed under it.
        fall = self._progress.alarms.returns.detector.alarm
        unused = (self.head.newest_decision or 0) < running.since < self._now
        stale = unused or bool(fall and fall.since > running.since)
        age = self._now - self._reward.wait_seconds - running.since
        verdict = running.verdict(trial, self._settings, age, queued, stale)
        if verdict and verdict.found == "better":
            newest = self._line.newest_manifest(self.registry.latest).recipe
            if newest["promotion"]["approval"] == "manual":
                return verdict.model_copy(update={"state": "waiting"})
        return verdict

    def _tell_of(self, standing: dict[str, LogAlarm]) -> None:
        """Puts what is new in the outbox, and claims what is due there."""
        progress, history, now = self._progress, self.registry.history, self._now
        news: list[tuple[str, dict[str, Any]]] = [
            ("verdict", event.model_dump(mode="json"))
            for event in history[progress.told :]
            if event.who == WHO and event.canary and event.canary.found
        ]
        still = tuple(name.partition("@")[0] + "@" for name in standing)
        raised = [alarm for name, alarm in standing.items() if name not in progress.standing]
        cleared = [alarm for name, alarm in progress.standing.items() if not name.startswith(still)]
        for event, changed in (("alarm", raised), ("cleared", cleared)):
            if alarms := [alarm.model_dump() for alarm in changed]:
                news.append((event, {"alarms": alarms, "champion": self.registry.champion}))
        progress.told = len(history)
        progress.standing = {name: progress.standing.get(name, standing[name]) for name in standing}
        progress.outbox = [each for each in progress.outbox if each.made > now - _GIVE_UP_SECONDS]
        progress.outbox += [_Message(event=event, about=about, made=now) for event, about in news]
        for message in progress.outbox:
            if message.claimed is None or message.claimed <= now - _RESEND_SECONDS:
                message.claimed = now
                self.claimed.append(message)


def _without_canaries(registry: Registry) -> Registry:
    registry = registry.model_copy(update={"next_canary": None})
    if not registry.canary:
        return registry
    ended = {"state": "withdrawn", "reason": "the recipe no longer has production.canary"}
    return _concluded(registry.canary.model_copy(update=ended), registry)


def _concluded(verdict: Canary, registry: Registry) -> Registry:
    if registry.canary and registry.canary.generation == verdict.generation:
        return registry.concluding(verdict, WHO, timestamp())
    return registry


def _widened(trial: Canary, share: float, registry: Registry) -> Registry:
    if registry.canary != trial:
        return registry
    wider = trial.model_copy(update={"share": share})
    return registry.trying(wider, WHO, timestamp(), ", since rewards have fallen")


def _send(line: Line, settings: Notify, messages: list[_Message]) -> None:
    sent = []
    for message in messages:
        try:
            if message.event == "verdict":
                announce(line, Event.model_validate(message.about))
            else:
                notify(settings, message.event, {"line": line.name, **message.about})
            sent.append(message.model_dump(mode="json"))
        except SparringError as error:
            warn(f"{error} The monitor tries again in ten minutes.")
    for _ in range(_TRIES if sent else 0):
        watched, version = _load(line)
        with suppress(PreconditionError):
            if watched:
                left = {"outbox": [each for each in watched.state["outbox"] if each not in sent]}
                _save(line, watched.model_copy(update={"state": watched.state | left}), version)
            return


def _load_or_begin(line: Line) -> tuple[Watched, str | None]:
    """Where the news begins is stored before any verdict, so that no later pass starts past one."""
    while True:
        stored, version = _load(line)
        if stored:
            return stored, version
        first = Watched(checked=clock.now(), state={"told": len(line.registry().history)})
        _save(line, first, version)


def _load(line: Line) -> tuple[Watched | None, str | None]:
    """A damaged state is replaced, by reading the log from its start."""
    try:
        data, version = line.store.objects.read(key := watched_key(line))
    except MissingError:
        return None, None
    return unseal(data, Watched, key) if is_sealed(data) else None, version


def _save(line: Line, watched: Watched, version: str | None) -> None:
    if version is None:
        line.store.objects.create(watched_key(line), seal(watched))
    else:
        line.store.objects.replace(watched_key(line), seal(watched), version)
