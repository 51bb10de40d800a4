"""A sweep's decisions: what the next round trains and, after the last, which setting is best."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from sparring.arena.across_seeds import hopeless, lead_interval, ranked
from sparring.arena.intervals import mean_interval
from sparring.errors import InputError
from sparring.loop.sweep.search import propose
from sparring.recipe.schema import Recipe
from sparring.seeds import Seed
from sparring.store.sweeps import Best, Round, Trial, trial_line

Score = Callable[[Trial, int], float]
"""Of a trial's generation."""


class Decision:
    """From one round's record, with its trials' scores and failures, to the next one's."""

    def __init__(self, recipe: Recipe, before: Round, score: Score) -> None:
        assert recipe.sweep
        self.recipe, self.sweep, self.before, self._score = recipe, recipe.sweep, before, score
        self.trials = {trial.line: trial for trial in before.trials}
        self.sign = -1 if before.lower_is_better else 1
        self.rounds = recipe.rounds
        runs, self.position = divmod(before.number + 1, self.rounds + 1)
        self.start = runs * recipe.generations
        """The generation that the trials had reached when this run began."""
        self.end = self.start + recipe.generations

    def next_round(self) -> Round:
        if self.position == self.rounds:
            return self.record(best=self._confirmed())
        if self.position == self.rounds - 1 and self.sweep.strategy != "population":
            self._plan_confirmation()
        else:
            self._plan_search()
        return self.record()

    def record(self, **more: Any) -> Round:
        changes = {"number": self.before.number + 1, "trials": list(self.trials.values())}
        return self.before.model_copy(update=changes | {"best": None} | more)

    def change(self, trials: Iterable[Trial], **changes: Any) -> None:
        self.trials |= {each.line: each.model_copy(update=changes) for each in trials}

    def nothing_left(self) -> InputError:
        failed = next(trial for trial in self.trials.values() if trial.failure)
        return InputError(
            f"Every setting has a trial that failed, such as {failed.line}: {failed.failure} "
            f"Mend that, and sweep under another name: name={self.recipe.name}-2"
        )

    def _plan_search(self) -> None:
        rungs = [self.start + each for each in self.sweep.rungs(self.recipe.generations)]
        index, rung = divmod(self.position, len(rungs))
        wave = self.sweep.waves[index]
        if not self._of(wave):
            drawn = propose(self.sweep, wave, self._tried(), Seed(self.recipe.seed, "sweep"))
            for setting, values in zip(wave, drawn, strict=True):
                self._add(setting, values, range(self.sweep.seeds))
        if rung and self.sweep.stop_early:
            worse = hopeless(self._scores(rungs[rung - 1])).intersection(wave)
            self.change(self._of(worse), stopped=True)
        self._train(self._of(wave), rungs[rung])

    def _plan_confirmation(self) -> None:
        if not (best := ranked(self._scores(self.end))[:2]):
            raise self.nothing_left()
        fresh = range(self.sweep.seeds, self.sweep.seeds + self.sweep.fresh_seeds)
        for setting in best:
            self._add(setting, self._of([setting])[0].settings, fresh, confirms=True)
        self._train(self._of(best, confirms=True), self.end)

    def _confirmed(self) -> Best:
        first, *second = ranked(self._scores(self.end))[:2]
        fresh, own = self._scores(self.end, confirms=True), self._of([first])
        luckiest = max(own, key=lambda trial: self.sign * self._score(trial, self.end))
        measured = self.sign * np.array(fresh.get(first, []))
        both = second and first in fresh and second[0] in fresh
        lead = lead_interval(fresh[first], fresh[second[0]]) if both else None
        return Best(
            settings=luckiest.settings,
            reference=f"{luckiest.line}@{self.end}",
            score=float(measured.mean()) if first in fresh else None,
            interval=mean_interval(measured, shares=False) if first in fresh else None,
            runner_up=self._of(second)[0].settings if second else None,
            lead=lead,
            shown=lead is not None and lead[0] > 0,
        )

    def _of(self, settings: Iterable[int], confirms: bool = False) -> list[Trial]:
        wanted = set(settings)
        return [t for t in self.trials.values() if t.setting in wanted and t.confirms == confirms]

    def _add(self, setting: int, values: Any, seeds: range, confirms: bool = False) -> None:
        for seed in ((self.recipe.seed + offset) % 2**32 for offset in seeds):
            line = trial_line(self.recipe.name, setting, seed)
            new = Trial(line=line, setting=setting, settings=values, seed=seed, confirms=confirms)
            self.trials.setdefault(line, new)

    def _train(self, trials: Iterable[Trial], generation: int) -> None:
        self.change([each for each in trials if each.is_live], generations=generation, score=None)

    def _scores(self, generation: int, confirms: bool = False) -> dict[int, list[float]]:
        """Of the settings whose seeds all got that far. One that fails on a seed is no choice."""
        return {
            setting: [self.sign * self._score(trial, generation) for trial in own]
            for setting in range(self.sweep.count)
            if (own := self._of([setting], confirms))
            and all(not trial.failure and trial.generations >= generation for trial in own)
        }

    def _tried(self) -> list[tuple[dict[str, Any], float]]:
        """One that failed or was stopped counts as worse than all others."""
        scores = self._scores(self.end)
        firsts = {trial.setting: trial for trial in self.trials.values()}
        return [(t.settings, float(np.mean(scores.get(n, -np.inf)))) for n, t in firsts.items()]
