"""The trial under way: which episodes count, and when it ends."""

import numpy as np

from sparring.arena.canary import Trial
from sparring.loop.monitor.episodes import EPISODE, lost
from sparring.recipe.sections.production import Canary as Settings
from sparring.recipe.sections.production import Reward
from sparring.reporting.units import duration, number, span
from sparring.store.records.arrays import Array, State
from sparring.store.records.registry import Canary

_NAME_BITS = 1 << 19


class Running(State):
    generation: int
    since: float
    trial: Trial = Trial()
    """Of each name's first episode. Servers route by the name, so a later one is no new draw."""
    every: Trial = Trial()
    """Of all episodes, which may show harm but no gain."""
    names: Array = np.zeros(0, np.uint8)
    """A bit for each name met. A few new names find theirs set, which favours neither side."""
    held: Array = np.zeros(0, EPISODE)
    """Episodes that have ended before an older one. Admitted now, they would favour quick ends."""

    def add(self, episodes: np.ndarray, first_open: float, reward: Reward) -> None:
        own = np.concatenate([self.held, episodes[episodes["canary"] == self.generation]])
        own = own[np.argsort(own["position"])]
        own, self.held = np.split(own, [np.searchsorted(own["position"], first_open)])
        if not len(own):
            return
        self.since = min(self.since, float(own["began"].min()))
        for trial, new in ((self.every, own), (self.trial, own[self._are_first(own)])):
            if not len(new):
                continue
            trial.add(new["generation"] == self.generation, new["share"], new["return"], lost(new))
            if (steps := int(new["steps"].max())) == 1 and new["done"].all():
                trial.allow_for(reward.bounds[0], reward.if_missing)
            else:  # The bound times the steps is far under any real return, and costs all power.
                trial.allow_for(np.inf, max(reward.if_missing, 0) * steps)

    def _are_first(self, episodes: np.ndarray) -> np.ndarray:
        first: np.ndarray = episodes["episode_name"] == 0
        if len(named := np.flatnonzero(~first)):
            met = np.unpackbits(self.names) if len(self.names) else np.zeros(_NAME_BITS, np.uint8)
            bits, places = np.unique(
                episodes["episode_name"][named] % _NAME_BITS, return_index=True
            )
            first[named[places]], met[bits] = met[bits] == 0, 1
            self.names = np.packbits(met)
        return first

    def _deciding(self, alpha: float) -> Trial:
        return self.every if self.every.found(alpha) == "worse" else self.trial

    def measured(self, record: Canary, alpha: float) -> Canary:
        trial = self._deciding(alpha)
        figures = {"gain": trial.gain, "interval": trial.interval(alpha)}
        counts = {"episodes": trial.canary.count, "champion_episodes": trial.champion.count}
        return record.model_copy(update=figures | counts)

    def verdict(
        self, record: Canary, settings: Settings, age: float, successor: Canary | None, stale: bool
    ) -> Canary | None:
        """None while it goes on. A `stale` trial gives way to a successor whatever it has shown."""
        record, trial = self.measured(record, settings.alpha), self._deciding(settings.alpha)
        found, every = trial.found(settings.alpha), self.every
        spent = max(age, 0) / settings.patience_seconds
        if found:
            reason = f"it is {found} than generation {record.champion}"
        elif spent >= 1:
            reason = f"it was not shown to be better in {duration(settings.patience_seconds)}"
        elif successor and (stale or self.trial.is_futile(spent)):
            reason = f"it was not shown to be better before generation {successor.generation} came"
        else:
            return None
        if record.gain is not None and record.interval:
            reason += (
                f": a gain of {number(record.gain)} ({span(record.interval)}) in "
                f"{record.episodes:,} episodes against {record.champion_episodes:,}"
            )
        total = every.canary.count + every.champion.count
        if not found and 2 * (record.episodes + record.champion_episodes) < total:
            reason += f". Most of its {total:,} episodes did not count: give each a new name"
        state = "promoted" if found == "better" else "withdrawn"
        return record.model_copy(update={"state": state, "found": found, "reason": reason})
