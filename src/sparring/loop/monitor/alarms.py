"""The alarms that a line's log raises."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import numpy as np

from sparring.arena.changes import DAY, HOUR, WEEK, Detector, Fall, Watch
from sparring.loop.monitor.episodes import lost
from sparring.methods.socket import SPACES_BLOB
from sparring.reporting.units import number, percent
from sparring.store.decisions.head import Head
from sparring.store.decisions.rows import observed
from sparring.store.line import Line
from sparring.store.records.arrays import Array, State
from sparring.store.records.registry import Registry
from sparring.store.watched import LogAlarm

Bounds = dict[str, tuple[np.ndarray, np.ndarray]]

_MOST_FEATURES = 128
_MOST_INPUTS_OF_AN_HOUR = 2000
_UNREWARDED = 200
_EXPECTED = 15
"""A silence is an alarm once this many episodes would have begun in it."""


def declared_bounds(line: Line, generation: int) -> Bounds:
    """Those of each box in an agent's observations, by the server's name for that input."""

    def boxes(name: str, space: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        if space["kind"] == "Box":
            with np.errstate(over="ignore"):
                ends = (np.array(space[end], float).astype(np.float32) for end in ("low", "high"))
                yield name, tuple(ends)
        for key, part in space.get("parts", ()):
            yield from boxes(f"{name}/{key}", part)

    with line.store.skip_damaged():
        if SPACES_BLOB in (train := line.manifest(generation, "train")).blobs:
            interface = json.loads(line.store.read(train, SPACES_BLOB))["interface"]
            if isinstance(interface, dict):
                return dict(boxes("observation", interface["observation"]))
    return {}


class Inputs(State):
    """Each episode's first observation, which no policy has steered and no other depends on."""

    watch: Watch = Watch()
    centre: Array | None = None
    names: list[str] = []

    def add(self, rows: np.ndarray) -> None:
        if not len(rows) or not (parts := observed(rows)):
            return
        hours = np.ptp(rows["time"]) // HOUR + 1
        step = int(len(rows) // (hours * _MOST_INPUTS_OF_AN_HOUR)) + 1
        times = rows["time"][::step]
        flat = np.column_stack([part[::step].reshape(len(times), -1) for part in parts.values()])
        # A wide observation, such as a picture, is watched by the means of neighbouring numbers.
        edges = np.linspace(0, flat.shape[1], min(flat.shape[1], _MOST_FEATURES) + 1).astype(int)
        values = np.add.reduceat(flat, edges[:-1], axis=1, dtype=float) / np.diff(edges)
        values = np.nan_to_num(values).clip(-1e30, 1e30)
        if self.centre is None:
            names = [f"{name}[{n}]" for name, part in parts.items() for n in range(part[0].size)]
            self.centre, self.names = values.mean(axis=0), [names[at] for at in edges[:-1]]
        spread = abs(values - self.centre)
        self.watch.add(times, np.column_stack([values, -values, spread, -spread]))

    def describe(self, fall: Fall) -> str:
        kind, feature = divmod(fall.channel, len(self.names))
        was, now = (number(each * (-1) ** kind) for each in (fall.was, fall.now))
        what = "spread" if kind > 1 else "mean"
        return f"the {what} of {self.names[feature]} went from {was} to about {now}"


class Traffic(State):
    begun: dict[int, int] = {}
    """Episodes by hour, for the last week."""
    first: int | None = None

    def add(self, times: np.ndarray) -> None:
        for hour, count in zip(*np.unique(times // HOUR, return_counts=True), strict=True):
            self.begun[int(hour)] = self.begun.get(int(hour), 0) + int(count)
        if self.begun:
            self.first, oldest = self.first or min(self.begun), max(self.begun) - WEEK // HOUR
            self.begun = {hour: count for hour, count in self.begun.items() if hour >= oldest}

    def expected(self, newest: float, now: float) -> float:
        """In the whole hours of a silence, by the same hours a week or else a day before.

        The last hour is left out, since traffic may only be late.
        """
        if self.first is None:
            return 0
        last, total = int(newest // HOUR), 0.0
        mean = sum(self.begun.values()) / max(last + 1 - self.first, 1)
        for hour in range(last + 1, min(int(now // HOUR) - 1, last + WEEK // HOUR)):
            known = [hour - back for back in (WEEK // HOUR, 24) if hour - back > self.first]
            total += self.begun.get(known[0], 0) if known else mean
        return total


class Alarms(State):
    returns: Watch = Watch(slack=0.1, most_slack=0.25)
    inputs: Inputs = Inputs()
    arrived: Watch = Watch(slack=0.1, least_slack=0.02)
    """The share of each episode's rewards that came."""
    arrived_for_canary: dict[int, Detector] = {}
    traffic: Traffic = Traffic()
    outside: tuple[float, str] | None = None
    """The time of the newest input that was outside its space, and what it was."""
    champion: int | None = None
    trained_before_change: int = 0
    """The newest generation at the time when the inputs were last as usual."""

    def follow(self, registry: Registry) -> None:
        """Before new rows are added."""
        inputs = self.inputs.watch
        if not (fall := inputs.detector.alarm):
            self.trained_before_change = registry.latest
        elif registry.champion > self.trained_before_change:
            fall.accepted = True
        if self.champion != registry.champion:
            if inputs.profile:
                inputs.profile.best[:] = -np.inf
            if profile := self.returns.profile:  # It must soon learn a better champion's level.
                profile.fade(0.5 if profile.weight > 400 else 1)
        self.champion = registry.champion
        tried = [registry.canary.generation] if registry.canary else []
        self.arrived_for_canary = {n: self.arrived_for_canary.get(n, Detector()) for n in tried}

    def add_rows(self, rows: np.ndarray, bounds: Bounds) -> None:
        first = rows[rows["step"] == 0]
        self.inputs.add(first)
        self.traffic.add(first["time"])
        for name in bounds.keys() & observed(rows).keys():
            (low, high), values = bounds[name], rows[name].astype(np.float32)
            if len(wrong := np.flatnonzero((values < low) | (values > high))):
                row, entry = divmod(int(wrong[-1]), values[0].size)
                found = f"{name}[{entry}] was {values[row].flat[entry]:.7g}"
                self.outside = max(self.outside or (0, ""), (float(rows["time"][row]), found))

    def add_episodes(self, episodes: np.ndarray) -> None:
        own = episodes[episodes["generation"] != episodes["canary"]]
        self.returns.add(own["last"], own["return"][:, None])
        self.arrived.add(own["last"], 1 - lost(own)[:, None])
        for generation, detector in self.arrived_for_canary.items():
            own = episodes[episodes["generation"] == generation]
            self.arrived.add(own["last"], 1 - lost(own)[:, None], detector)

    def standing(self, head: Head, now: float, until: float) -> dict[str, LogAlarm]:
        """By `WHAT@SINCE`, which a further fall changes. Rows before `until` are in."""
        found, champion = {}, self.champion or 0

        def raised(kind: str, text: str, since: float = 0, canary: int | None = None) -> None:
            alarm = LogAlarm(kind=kind, text=text, generation=canary or champion)
            found[f"{kind} {canary}@{since}"] = alarm

        if fall := self.returns.detector.alarm:
            raised(
                "falling-rewards",
                f"Rewards have fallen: by {_moment(fall.since)} the champion's mean return had "
                f"gone from {number(fall.was)} to about {number(fall.now)}.",
                fall.since,
            )
        if fall := self.inputs.watch.detector.alarm:
            raised(
                "changed-inputs",
                f"The inputs are unlike those that the line has learned from: by "
                f"{_moment(fall.since)} {self.inputs.describe(fall)}.",
                fall.since,
            )
        if self.outside and self.outside[0] > until - DAY:
            when, what = self.outside
            text = f"Inputs are outside their declared space: at {_moment(when)}, {what}."
            raised("outside-space", text)
        for canary, detector in [(None, self.arrived.detector), *self.arrived_for_canary.items()]:
            if fall := detector.alarm:
                raised(
                    "missing-rewards",
                    f"Rewards are missing for generation {canary or champion}: by "
                    f"{_moment(fall.since)} about {percent(1 - fall.now)} did not come or had no "
                    f"`done`, where {percent(max(1 - fall.was, 0))} was usual.",
                    fall.since,
                    canary,
                )
        if head.counts.missing >= _UNREWARDED and not head.counts.rewards:
            raised(
                "missing-rewards",
                f"Rewards are missing for generation {champion}: none of "
                f"{head.counts.missing:,} decisions has had one within production.reward.wait.",
            )
        if (newest := head.newest_decision) and self.traffic.expected(newest, now) >= _EXPECTED:
            raised("stopped", f"The log has stopped: its last decision was at {_moment(newest)}.")
        return found


def _moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"
