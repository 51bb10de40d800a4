"""The gate for an agent that is measured on held-out data, piece by piece."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sparring.arena import gates
from sparring.arena.evidence import Challenge, Contestant, Evidence, UnsoundError
from sparring.arena.intervals import mean_interval
from sparring.arena.results import Verdict
from sparring.arena.sequential_test import shown
from sparring.recipe.sections.evaluation import Gate
from sparring.recipe.sections.judging import Judging

_UNTESTED = "these are two numbers without a test, so the difference may be chance"


@dataclass(frozen=True)
class HeldOutGate:
    measured: Callable[[Contestant], Evidence]
    forms: Callable[[Contestant], list[Contestant]]
    judging: Judging
    score: str
    challenge: Challenge
    ours: Evidence

    def judge(self) -> None:
        """Adds the verdict and the champion's measures to the challenger's evidence."""
        challenge, ours, gate = self.challenge, self.ours, self.challenge.settings.gate
        value = ours.scores[self.score]
        found = f"{self.score} {value:.4g}"
        try:
            # The champion is measured again, since the held-out data may have grown.
            ours.champion = self._in_each_form(next(iter(challenge.rivals.values())))
        except UnsoundError as error:
            ours.champion_failure = str(error)
        if gate.kind == "threshold":
            meets = self._sign * value >= self._sign * gate.threshold
            passed, reason = gates.compared(meets, found, f"{gate.threshold:g}")
        else:
            passed = gate.kind == "always"
            reason = f"{gates.ALWAYS}: {found}" if passed else found
        ours.verdict = Verdict(passed=passed, reason=reason, estimate=value)
        if not (gate.compares and ours.champion):
            return
        ours.verdict = self._against(gate, ours.champion, "the champion's")
        fewest = math.ceil(gate.boundary**2)
        if self.score not in ours.episodes:
            ours.notes.append(_UNTESTED)
        elif len(ours.episodes[self.score]) < fewest:
            ours.notes.append(f"no test passes on fewer than {fewest} pieces of held-out data")
        if ours.verdict.passed:
            ours.verdict = self._with_benchmark(ours.verdict)
            return
        last = max((n for n, (form, _) in enumerate(ours.champion) if form.plausible), default=0)
        if last and self._against(gate, ours.champion[last:], "its").passed:
            ours.undecided_by = ", ".join(ours.champion[last][0].edits.values())

    @property
    def _sign(self) -> int:
        lower = self.judging.lower_is_better or self.challenge.settings.gate.lower_is_better
        return -1 if lower else 1

    def _in_each_form(self, rival: Contestant) -> list[tuple[Contestant, Evidence]]:
        """Less the forms that cannot be measured, unless that is all of them."""
        found, failures = [], {}
        for form in self.forms(rival):
            try:
                theirs = self.measured(form)
                counts = [len(each.episodes.get(self.score, ())) for each in (theirs, self.ours)]
                if counts[0] != counts[1]:
                    raise UnsoundError(
                        f"{form.name} has {counts[0]:,} scores and the challenger {counts[1]:,}, "
                        "but every checkpoint needs one for each piece of the held-out data"
                    )
                found.append((form, theirs))
            except UnsoundError as error:
                failures[form.name] = error
        if not found:
            raise next(iter(failures.values()))
        self.ours.notes += [f"{name} is left out: {error}" for name, error in failures.items()]
        return found

    def _with_benchmark(self, verdict: Verdict) -> Verdict:
        challenge, ours, theirs = self.challenge, self.ours, self.ours.champion
        if not (mark := challenge.benchmark):
            return verdict
        gate = challenge.gate_against(mark.generation, len(ours.episodes.get(self.score, ())))
        better = gate.model_copy(update={"kind": "auto", "margin": 0.0})
        if mark.generation != challenge.champion:
            try:
                if mark.contestant is None:
                    raise UnsoundError(gates.NOT_LOADED)
                theirs = self._in_each_form(mark.contestant)
            except UnsoundError as error:
                ours.benchmark = mark.generation
                gained = self._against(better, theirs, "its").passed
                return gates.without_benchmark(verdict, mark.generation, gained, str(error))
        if not self._against(better, theirs, "its").passed:
            ours.benchmark = mark.generation
        met = self._against(gate, theirs, "its")
        return (
            verdict if met.passed else gates.behind_benchmark(verdict, mark.generation, met.reason)
        )

    def _against(self, gate: Gate, forms: list[tuple[Contestant, Evidence]], whose: str) -> Verdict:
        """The verdict against the best form that is not beaten, or else against the best."""
        ranked = sorted(
            (each for _, each in forms), key=lambda e: -self._sign * e.scores[self.score]
        )
        return min((self._compare(gate, each, whose) for each in ranked), key=lambda v: v.passed)

    def _compare(self, gate: Gate, theirs: Evidence, whose: str) -> Verdict:
        score, ours = self.score, self.ours
        value, other = ours.scores[score], theirs.scores[score]
        gain = self._sign * float(gates.gain_over(np.array(value), np.array(other)))
        better, worse = ("above", "below")[:: self._sign]
        if gate.kind == "no-worse":
            passed = gain >= gate.hurdle
            relation, doubt = f"not {worse}" if passed else worse, f"perhaps {worse}"
        else:
            passed = gain > gate.hurdle
            relation, doubt = better if passed else f"not {better}", f"not shown {better}"
        estimate, interval = value, None
        if count := len(ours.episodes.get(score, ())):
            leads = gates.gain_over(ours.episodes[score], theirs.episodes[score])
            if passed and not shown(self._sign * leads, gate.hurdle, gate):
                passed, relation = False, doubt
            if not self.judging.lower_is_better:  # An error's verdict gives the error itself.
                estimate, interval = float(leads.mean()), mean_interval(leads, shares=False)
        reason = f"{score} {value:.4g} is {relation} {whose} {other:.4g}{gates.by_margin(gate)}"
        return Verdict(
            passed=passed,
            reason=reason + f", in {count} paired samples" * bool(count),
            estimate=estimate,
            interval=interval,
            games=2 * count,
            distinct_games=2 * count,
        )
