"""A sweep's decisions: what the next round trains and, after the last, which setting is best."""

from collections.abc import Callable, Iterable
from itertools import dropwhile
from typing import Any

import numpy as np

from sparring.arena.across_seeds import hopeless, lead_interval, ranked
from sparring.arena.intervals import mean_interval
from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.loop.sweep.search import identity, propose
from sparring.recipe.schema import Recipe
from sparring.recipe.sections.sweep import MOST_LINES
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
            return self.conclude(self._confirmed())
        if self.position == self.rounds - 1 and self.sweep.strategy != "population":
            self.require_survivors()
            for setting in self._candidates()[:2]:
                self._confirm(setting)
        else:
            self._plan_search()
        return self.record()

    def with_replacements(self) -> Round:
        """The same round, in which the next best takes the place of a finalist that is out."""
        if self.position == self.rounds and self.sweep.strategy != "population":
            for setting in self._candidates()[:2]:
                if len(self.trials) + self.sweep.fresh_seeds <= MOST_LINES:
                    self._confirm(setting)
        return self.before.model_copy(update={"trials": list(self.trials.values())})

    def record(self, **more: Any) -> Round:
        changes = {"number": self.before.number + 1, "trials": list(self.trials.values())}
        blank = {"start": self.recipe.start_from, "best": None, "no_winner": None}
        return self.before.model_copy(update=changes | blank | more)

    def conclude(self, best: Best | None) -> Round:
        if best:
            return self.record(best=best)
        self.require_survivors()
        last = [each for each in self.trials.values() if each.generations == self.end]
        flawed = [each for each in last if each.flaw] or [each for each in last if each.failure]
        examples = [f" In {each.line}, {each.flaw or each.failure}" for each in flawed[:1]]
        why = f"Nothing was found that the gate could promote.{''.join(examples)}"
        return self.record(no_winner=f"{why.rstrip('.')}.")

    def change(self, trials: Iterable[Trial], **changes: Any) -> None:
        self.trials |= {each.line: each.model_copy(update=changes) for each in trials}

    def require_survivors(self) -> None:
        """More generations may mend a flaw, but no failure."""
        trials = self.trials.values()
        failed = [trial for trial in trials if trial.failure]
        if self.sweep.strategy == "population":
            survives = len(failed) < len(trials)
        else:
            survives = {trial.setting for trial in failed} < {trial.setting for trial in trials}
        if failed and not survives:
            raise InputError(
                f"Every setting has a trial that failed, such as {failed[0].line}: "
                f"{failed[0].failure} Mend that, and sweep under another name: "
                f"name={self.recipe.name}-2"
            )

    def _plan_search(self) -> None:
        rungs = [self.start + each for each in self.sweep.rungs(self.recipe.generations)]
        index, rung = divmod(self.position, len(rungs))
        wave = self.sweep.waves[index]
        if not self._of(wave):
            drawn = propose(self.sweep, wave, self._tried(), Seed(self.recipe.seed, "sweep"))
            for setting, values in zip(wave, drawn, strict=False):
                self._add(setting, values, range(self.sweep.seeds))
        if rung and self.sweep.stop_early:
            scores = self._scores(rungs[rung - 1])
            # A leader that the gate could not promote is no reason to stop the others.
            order = list(dropwhile(self._is_flawed, ranked(scores))) or ranked(scores)
            worse = hopeless({setting: scores[setting] for setting in order}).intersection(wave)
            self.change(self._of(worse), stopped=True)
        self._train(self._of(wave), rungs[rung])

    def _candidates(self) -> list[int]:
        """The settings that nothing rules out, by the search: the best first, the stopped last."""
        settings = {trial.setting: trial for trial in self.trials.values() if not trial.confirms}
        out = {
            trial.setting
            for trial in self.trials.values()
            if trial.failure or (trial.flaw and trial.generations == self.end)
        }
        distinct: dict[str, int] = {}  # Earlier releases could draw a setting twice.
        for setting, trial in settings.items():
            distinct.setdefault(identity(trial.settings), setting)

        def standing(setting: int) -> tuple[int, float]:
            reached = settings[setting].generations
            own = [self._score(trial, reached) for trial in self._of([setting])]
            return -reached, -self.sign * float(np.mean(own))

        return sorted((each for each in distinct.values() if each not in out), key=standing)

    def _confirm(self, setting: int) -> None:
        fresh = range(self.sweep.seeds, self.sweep.seeds + self.sweep.fresh_seeds)
        self._add(setting, self._of([setting])[0].settings, fresh, confirms=True)
        self._train(self._of([setting], confirms=True), self.end)

    def _confirmed(self) -> Best | None:
        """Of the two finalists, the one that did better on the fresh seeds."""
        scores = self._scores(self.end, confirms=True)
        fresh = {each: scores[each] for each in self._candidates()[:2] if each in scores}
        if not fresh:
            return None
        first, *second = ranked(fresh)
        winner, runner_up = self._luckiest(first), self._luckiest(*second) if second else None
        measured = self.sign * np.array(fresh[first])
        lead = lead_interval(fresh[first], fresh[second[0]]) if second else None
        return Best(
            settings=winner.settings,
            reference=winner.reference,
            score=float(measured.mean()),
            # These seeds chose between the finalists, so the interval must hold for either.
            interval=mean_interval(measured, shares=False, among=len(fresh)),
            runner_up=runner_up.settings if runner_up else None,
            runner_up_reference=runner_up.reference if runner_up else None,
            lead=lead,
            shown=lead is not None and lead[0] > 0,
        )

    def _luckiest(self, setting: int) -> Trial:
        """Of a setting that was stopped, only the fresh trials have reached the end."""
        own = self._of([setting], confirms=self._of([setting])[0].stopped)
        return max(own, key=lambda trial: self.sign * self._score(trial, self.end))

    def _is_flawed(self, setting: int) -> bool:
        return any(trial.flaw for trial in self._of([setting]))

    def _of(self, settings: Iterable[int], confirms: bool = False) -> list[Trial]:
        wanted = set(settings)
        return [t for t in self.trials.values() if t.setting in wanted and t.confirms == confirms]

    def _add(self, setting: int, values: Any, seeds: range, confirms: bool = False) -> None:
        for seed in ((self.recipe.seed + offset) % 2**32 for offset in seeds):
            line = trial_line(self.recipe.name, setting, seed)
            new = Trial(line=line, setting=setting, settings=values, seed=seed, confirms=confirms)
            self.trials.setdefault(line, new)

    def _train(self, trials: Iterable[Trial], generation: int) -> None:
        behind = [each for each in trials if each.is_live and each.generations < generation]
        self.change(behind, generations=generation, score=None, flaw=None)

    def _scores(self, generation: int, confirms: bool = False) -> dict[int, list[float]]:
        """Of the settings whose seeds all got that far. One that fails on a seed is no choice."""
        failed = {trial.setting for trial in self.trials.values() if trial.failure}
        return {
            setting: [self.sign * self._score(trial, generation) for trial in own]
            for setting in range(self.sweep.count)
            if setting not in failed
            and (own := self._of([setting], confirms))
            and all(trial.generations >= generation for trial in own)
        }

    def _tried(self) -> list[tuple[dict[str, Any], float]]:
        """One that is ruled out or was stopped counts as worse than all others."""
        scores = {n: own for n, own in self._scores(self.end).items() if not self._is_flawed(n)}
        firsts = {trial.setting: trial for trial in self.trials.values()}
        return [(t.settings, float(np.mean(scores.get(n, -np.inf)))) for n, t in firsts.items()]
