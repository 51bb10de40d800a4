"""Finding that the mean of a stream has fallen, in any of several channels.

A `Profile` learns what is usual at each hour of the day. A `Detector` keeps starting bets that the
stream is lower than that, each with a stake equal to the time since the last. While the stream is
not lower, its wealth grows no faster than time passes, so it takes a year on average to reach a
year, whatever the traffic (Shiryaev and Roberts's rule).
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Self

import numpy as np

from sparring.store.records.arrays import Array, State

HOUR, DAY = 3600, 86_400
WEEK = 7 * DAY
SPACING = 365 * DAY
"""The least mean time between false alarms."""
_HALF_LIFE = 3 * DAY
_FEWEST = 50
_STAKES = np.array([0.9, 0.3, 0.08], np.float32)[:, None, None]
_LARGEST_OUTCOME = 20
"""So that one outlier is no alarm."""
_CLEAR = 4
"""In standard errors."""
_LEEWAY, _MOST_DIPS = 18 * HOUR, 32


class Profile(State):
    """Sums that fade with time."""

    first: float
    last: float
    origin: Array  # [C], subtracted before anything is summed
    weights: Array  # [24], by hour of the day
    sums: Array  # [24, C]
    squares: Array  # [C]
    low: Array  # [C]
    high: Array  # [C]
    best: Array  # [C], the highest level that was sure, so that a slow fall adds up

    @classmethod
    def starting(cls, time: float, values: np.ndarray) -> Self:
        zeros = {name: np.zeros(len(values)) for name in ("squares", "low", "high")}
        sums = {"weights": np.zeros(24), "sums": np.zeros((24, len(values)))}
        best = np.full(len(values), -np.inf)
        return cls(first=time, last=time, origin=values.copy(), best=best, **sums, **zeros)

    @property
    def weight(self) -> float:
        return max(float(self.weights.sum()), 1e-9)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        level = self.sums.sum(axis=0) / self.weight
        return level, np.sqrt(np.maximum(self.squares / self.weight - level**2, 0))

    def by_hour(self, level: np.ndarray, hours: int | slice) -> np.ndarray:
        """On its first day it knows no rhythm. An hour with few values is near the level."""
        if self.last - self.first < DAY:
            return np.broadcast_to(level, self.sums[hours].shape)
        return np.asarray((self.sums[hours] + 2 * level) / (self.weights[hours, None] + 2))

    def learn(self, time: float, values: np.ndarray) -> None:  # [N, C], less the origin
        fade = 0.5 ** (max(time - self.last, 0) / _HALF_LIFE)
        # Where traffic is thin, the profile remembers for longer.
        self.fade(max(fade, min(4 * _FEWEST / self.weight, 1)))
        self.last = max(self.last, time)
        self.weights[_hour(time)] += len(values)
        self.sums[_hour(time)] += values.sum(axis=0)
        self.squares += (values**2).sum(axis=0)
        self.low = np.minimum(self.low, values.min(axis=0))
        self.high = np.maximum(self.high, values.max(axis=0))
        if self.last - self.first > WEEK:
            level, deviation = self.moments()
            self.best = np.maximum(self.best, level - 3 * deviation / math.sqrt(self.weight))

    def fade(self, factor: float) -> None:
        level = self.sums.sum(axis=0) / self.weight
        self.low, self.high = (level + (end - level) * factor for end in (self.low, self.high))
        for sums in (self.weights, self.sums, self.squares):
            sums *= factor


class Dip(State):
    """A fall that has ended. One like it, a week or two later, is part of the week's rhythm."""

    since: float
    until: float
    depth: float
    further: bool = False
    """Whether it began during another of its channel."""


class Fall(State):
    """A fall that has been found, and has not been made good. After a week it is the new usual."""

    channel: int
    since: float
    was: float
    now: float
    usual: Array  # [24], what was usual at each hour, less the slack
    slack: float = 1.0
    stretch: int
    seconds: float
    """It takes this many values, and this long, to show a recovery."""
    counted_since: float
    count: int = 0
    excess: float = 0.0
    """Over `usual`, of the stretch under way."""
    low_count: int = 0
    shortfall: float = 0.0
    """Under `usual`, of the stretches before it."""
    squares: float = 0.0
    """Of both."""
    further: bool = False
    like: Dip | None = None
    """While it is no longer and not much deeper than this, it is no alarm."""
    accepted: bool = False
    """Then it is no alarm at all."""

    @property
    def depth(self) -> float:
        """In slacks."""
        return self.shortfall / max(self.low_count, 1) / self.slack

    @property
    def _noise(self) -> float:
        count = max(self.count + self.low_count, 1)
        mean = (self.excess - self.shortfall) / count
        return math.sqrt(max(self.squares / count - mean**2, 0))

    def is_made_good(self, time: float, values: np.ndarray) -> bool:
        """Chance lifts a shallow fall over the line now and then, so that must be clearly over."""
        self.add(time, values)
        if self.count < self.stretch or time - self.counted_since < self.seconds:
            return False
        if self.excess < 0:
            self.close_stretch(time)
            return False
        return self._is_deeper(1) or self.excess > _CLEAR * self._noise * math.sqrt(self.count)

    def add(self, time: float, values: np.ndarray) -> None:
        excess = values[:, self.channel] - self.usual[_hour(time)]
        self.count += len(values)
        self.excess += float(excess.sum())
        self.squares += float((excess**2).sum())
        if (like := self.like) and (time > like.until or self._is_deeper(1.5 * like.depth + 1)):
            self.like = None

    def close_stretch(self, time: float) -> None:
        self.low_count, self.shortfall = self.low_count + self.count, self.shortfall - self.excess
        self.count, self.excess, self.counted_since = 0, 0.0, time

    def _is_deeper(self, depth: float) -> bool:
        return (
            self.depth > depth + _CLEAR * self._noise / self.slack / max(self.low_count, 1) ** 0.5
        )


class Detector(State):
    wealth: Array | None = None  # [S, C], logarithms
    last: float | None = None
    fall: Fall | None = None
    dips: list[Dip] = []

    @property
    def alarm(self) -> Fall | None:
        return self.fall if self.fall and not (self.fall.like or self.fall.accepted) else None

    def end_fall(self, time: float) -> None:
        if fall := self.fall:
            kept = [dip for dip in self.dips if dip.since > time - 3 * WEEK][-_MOST_DIPS:]
            ended = Dip(since=fall.since, until=time, depth=fall.depth, further=fall.further)
            self.dips = [*kept, ended]
        self.fall = self.wealth = None

    def _precedent(self, time: float, further: bool) -> Dip | None:
        """What began at about this time in one of the last two weeks, moved to this week."""
        like = [
            (dip.until + back, dip.depth)
            for dip in self.dips
            for back in (WEEK, 2 * WEEK)
            if abs(dip.since + back - time) < _LEEWAY and dip.further == further
        ]
        if not like:
            return None
        until, depth = np.max(like, axis=0)
        return Dip(since=time, until=until + _LEEWAY, depth=depth)

    def test(self, profile: Profile, time: float, values: np.ndarray, slack: np.ndarray) -> bool:
        """Whether these values, less the origin, show a new fall."""
        elapsed, self.last = min(max(time - (self.last or time), 1e-3), DAY), time
        age = profile.last - profile.first
        (level, deviation), weight = profile.moments(), profile.weight
        lift = np.maximum(profile.best - level, 0)
        reach = level - np.minimum(profile.low, values.min(axis=0))
        usual = profile.by_hour(level, _hour(time))
        sure = usual - deviation / math.sqrt(profile.weights[_hour(time)] + 1)
        doubt = deviation / math.sqrt(weight) + 3 * reach / weight
        if age < DAY:  # A rhythm that it has not yet seen is allowed for.
            doubt += 0.5 * deviation * min(age / (3 * HOUR), 1)
        floor = np.maximum(np.minimum(level, usual), sure) + lift - doubt - slack
        # A bet needs an upper bound. Clipping there lowers the mean by at most the slack.
        top = np.maximum(profile.high, values.max(axis=0))
        top = np.minimum(top, np.maximum(level, usual) + lift + deviation**2 / (4 * slack))
        outcomes = np.clip((floor - values) / np.maximum(top - floor, slack), -1, _LARGEST_OUTCOME)
        before = -np.inf if self.wealth is None else self.wealth
        growth = np.log1p(_STAKES * outcomes.astype(np.float32)).sum(axis=1)
        self.wealth = wealth = np.logaddexp(before, math.log(elapsed)) + growth
        if np.logaddexp.reduce(wealth.ravel()) >= math.log(SPACING * wealth.size):
            at, earlier = int(wealth.max(axis=0).argmax()), self.fall
            further = bool(earlier and earlier.channel == at)
            self.end_fall(time)
            self.fall = fall = Fall(
                channel=at,
                since=time,
                was=(profile.origin + level + lift)[at],
                now=profile.origin[at] + values[:, at].mean(),
                usual=(profile.origin + profile.by_hour(level, slice(None)) + lift - slack)[:, at],
                slack=slack[at],
                stretch=max(round((deviation[at] / slack[at]) ** 2), 2 * _FEWEST),
                seconds=min(HOUR, age / 24),
                counted_since=time,
                further=further,
                like=self._precedent(time, further),
            )
            if earlier and further:  # It is made good only once the first one is.
                fall.usual, fall.slack, fall.stretch = earlier.usual, earlier.slack, earlier.stretch
            fall.add(time, values + profile.origin)
            fall.close_stretch(time)
        return self.wealth is None


class Watch(State):
    """One stream's profile and detector. A fall starts a new profile, to find a further one."""

    slack: float = 0.2
    """In standard deviations. A smaller fall is no alarm, however much traffic shows it."""
    least_slack: float = 0.0
    most_slack: float | None = None
    """As a share of the way from the level down to the lowest value, for rare rewards."""
    profile: Profile | None = None
    before: Profile | None = None
    """The profile from before the fall, which a recovery brings back."""
    detector: Detector = Detector()

    def add(self, times: np.ndarray, values: np.ndarray, other: Detector | None = None) -> None:
        """`values` is [N, C]. Those of an `other` detector are tested, and not learned."""
        detector = other or self.detector
        for part in self._blocks(times):
            time, block = float(times[part.stop - 1]), values[part]
            if detector.fall and time > detector.fall.since + WEEK:
                detector.fall = None
            elif detector.fall and detector.fall.is_made_good(time, block):
                detector.end_fall(time)
                if not other:
                    self.profile, self.before = self.before, None
            profile = self.profile or Profile.starting(time, block[0])
            block, fell = block - profile.origin, False
            if profile.weight >= _FEWEST and not (other and other.fall):
                fell = detector.test(profile, time, block, self._slack(profile))
            if not other:
                profile.learn(time, block)
                self.profile = None if fell else profile
                if fell and detector.fall and not detector.fall.further:
                    self.before = profile

    def _blocks(self, times: np.ndarray) -> Iterator[slice]:
        """Each lies in one hour, and is small beside what the profile has learned by then."""
        hours = np.flatnonzero(np.diff(times // HOUR)) + 1
        for first, end in pairwise([0, *hours.tolist(), len(times)]):
            start = first
            while start < end:
                size = np.clip(self.profile.weight / 10 if self.profile else 0, 10, 1000)
                yield slice(start, stop := min(start + int(size), end))
                start = stop

    def _slack(self, profile: Profile) -> np.ndarray:
        level, deviation = profile.moments()
        slack = self.slack * deviation
        if self.most_slack:
            slack = np.minimum(slack, self.most_slack * (level - profile.low))
        return np.asarray(np.maximum(slack, self.least_slack + 1e-6 * abs(profile.origin) + 1e-12))


def _hour(time: float) -> int:
    return int(time // HOUR % 24)
