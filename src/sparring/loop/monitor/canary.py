"""The trial under way: which episodes count, and when it ends."""

import numpy as np

from sparring.arena.canary import Trial
from sparring.loop.monitor.episodes import EPISODE, lost
from sparring.recipe.sections.production import Canary as Settings
from sparring.recipe.sections.production import Reward
from sparring.reporting.units import duration, number, span
from sparring.store.records.arrays import Array, State
from sparring.store.records.registry import Canary


class Running(State):
    generation: int
    since: float
    trial: Trial = Trial()
    held: Array = np.zeros(0, EPISODE)
    """Episodes that have ended before an older one. Admitted now, they would favour quick ends."""

    def add(self, episodes: np.ndarray, first_open: float, reward: Reward) -> None:
        own = np.concatenate([self.held, episodes[episodes["canary"] == self.generation]])
        own = own[np.argsort(own["position"])]
        own, self.held = np.split(own, [np.searchsorted(own["position"], first_open)])
        if not len(own):
            return
        self.since = min(self.since, float(own["began"].min()))
        self.trial.add(own["generation"] == self.generation, own["share"], own["return"], lost(own))
        if (steps := int(own["steps"].max())) == 1 and own["done"].all():
            self.trial.allow_for(reward.bounds[0], reward.if_missing)
        else:  # The bound times the steps is far under any real return, and would cost all power.
            self.trial.allow_for(np.inf, max(reward.if_missing, 0) * steps)

    def measured(self, record: Canary, alpha: float) -> Canary:
        trial = self.trial
        figures = {"gain": trial.gain, "interval": trial.interval(alpha)}
        counts = {"episodes": trial.canary.count, "champion_episodes": trial.champion.count}
        return record.model_copy(update=figures | counts)

    def verdict(
        self, record: Canary, settings: Settings, age: float, successor: Canary | None, stale: bool
    ) -> Canary | None:
        """None while it goes on. A `stale` trial gives way to a successor whatever it has shown."""
        record, found = self.measured(record, settings.alpha), self.trial.found(settings.alpha)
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
        state = "promoted" if found == "better" else "withdrawn"
        return record.model_copy(update={"state": state, "found": found, "reason": reason})
