"""The gate for a line without a simulator, which judges by decisions that are already logged."""

from abc import abstractmethod

import numpy as np

from sparring.arena import gates
from sparring.arena.evidence import Challenge, Contestant, Evidence, UnsoundError
from sparring.arena.off_policy import Chances, Decisions, Estimate
from sparring.arena.referees import Referee
from sparring.arena.results import Interval, Verdict
from sparring.recipe.sections.evaluation import Gate
from sparring.recipe.sections.judging import LOGGED

_FEWEST = 100
"""An effective sample under this is called too weak, unless it has shown something anyway."""
_FALSE_DOUBT = 1e-3
"""How often true probabilities may be taken for false ones."""
_NO_BOUNDS = (
    "no bounds are declared for an episode's total reward. Set evaluate.gate.bounds to the lowest "
    "and highest that it could ever be, as in [0, 1]"
)
_BY_CANARY = "let production.canary judge"


class CannotJudgeError(Exception):
    """The message gives the cause and the remedy."""


class OffPolicyReferee(Referee):
    """There is no environment, only decisions that were logged with their probabilities."""

    judged_by = LOGGED
    score: str = "return"
    fresh = True
    """Whether each row is judged in one run only, so that a bet may be tuned to their number."""

    def __init__(self, reward_bounds: list[float] | None = None) -> None:
        """`reward_bounds` are those of one decision, for a gate that has no `bounds`."""
        self._reward_bounds = reward_bounds
        self._estimates: dict[str, Estimate] = {}

    @abstractmethod
    def replay(self, agent: Contestant) -> tuple[Decisions, Chances]:
        """Rows that the challenger never trained on, and the chances of the agent as it is served.

        The rows are the same for every agent. May raise `CannotJudgeError` or `UnsoundError`.
        """

    def apart(self, one: Contestant, other: Contestant) -> np.ndarray | None:
        """[N], the total variation distance of two replayed agents, if it is known."""
        return None

    def gather(self, challenge: Challenge) -> Evidence:
        gate, evidence = challenge.settings.gate, Evidence(estimated=True)
        try:
            ours = self._estimate(challenge.challenger, gate)
            evidence = self._shown(ours, gate)
            if challenge.champion is None:
                return evidence
            verdict = self._verdict(challenge, ours, evidence)
            weighed = {"mean_weight": float(ours.weights.mean()), "effective": ours.effective}
            counts = dict.fromkeys(("games", "distinct_games"), len(ours.weights))
            verdict = verdict.model_copy(update=weighed | counts)
        except CannotJudgeError as error:
            if challenge.champion is None:
                return evidence
            verdict = Verdict(passed=False, reason=f"it cannot be judged: {error}", unjudged=True)
        if gate.kind == "always":
            reason = f"{gates.ALWAYS}: {verdict.reason}"
            verdict = verdict.model_copy(update={"passed": True, "reason": reason})
        elif verdict.unjudged and verdict.effective is None:
            evidence.notes.append(
                f"to promote it by hand, run: sparring promote {challenge.challenger.name}"
            )
        evidence.verdict = verdict
        return evidence

    def _estimate(self, agent: Contestant, gate: Gate) -> Estimate:
        if agent.name not in self._estimates:
            if not (gate.bounds or self._reward_bounds):
                raise CannotJudgeError(_NO_BOUNDS)
            rows, chances = self.replay(agent)
            if not np.isfinite(chances.taken).all():
                raise UnsoundError(f"the probabilities of {agent.name} are not finite")
            if chances.peak is None and (rows.probability >= 1).all():
                raise CannotJudgeError(
                    "every logged action had the probability 1, so nothing is known of the others. "
                    "Log decisions that explore, as with production.explore above 0"
                )
            self._estimates[agent.name] = Estimate(rows, chances, self._bounds(rows, gate))
        return self._estimates[agent.name]

    def _bounds(self, rows: Decisions, gate: Gate) -> Interval:
        if not (bounds := gate.bounds or (rows.single and self._reward_bounds)):
            raise CannotJudgeError(f"{_NO_BOUNDS}, or {_BY_CANARY}")
        low, high = bounds
        slack = 1e-6 * max(abs(low), abs(high))  # Rewards are stored as float32.
        outside = rows.returns[(rows.returns < low - slack) | (rows.returns > high + slack)]
        if len(outside):
            key = "evaluate.gate.bounds" if gate.bounds else "production.reward.bounds"
            raise CannotJudgeError(
                f"a logged episode has the reward {outside[0]:g}, outside [{low:g}, {high:g}]. "
                f"Widen {key}"
            )
        return low, high

    def _shown(self, estimate: Estimate, gate: Gate) -> Evidence:
        if (value := estimate.value) is None:
            return Evidence(estimated=True)
        interval = estimate.interval(gate.alpha)
        scores = {self.score: _within(value, interval)}
        return Evidence(scores, {self.score: interval}, estimated=True)

    def _verdict(self, challenge: Challenge, ours: Estimate, evidence: Evidence) -> Verdict:
        gate, champion = challenge.settings.gate, next(iter(challenge.rivals.values()))
        if gate.kind == "threshold":
            return _against_threshold(gate, ours)
        try:
            theirs = self._estimate(champion, gate)
        except UnsoundError as error:
            evidence.champion_failure = str(error)
            return Verdict(passed=False, reason=_sample(ours))
        evidence.champion = [(champion, self._shown(theirs, gate))]
        verdict = self._against(gate, challenge.challenger, champion)
        if not (verdict.passed and (mark := challenge.benchmark)):
            return verdict
        evidence.benchmark = mark.generation
        stricter = challenge.gate_against(mark.generation, len(ours.weights))
        try:
            if mark.contestant is None:
                raise UnsoundError(gates.NOT_LOADED)
            met = self._against(stricter, challenge.challenger, mark.contestant)
        except (UnsoundError, CannotJudgeError) as error:
            return gates.without_benchmark(verdict, mark.generation, _gain(verdict), str(error))
        if _gain(met):
            evidence.benchmark = None
        if met.passed:
            return verdict
        return gates.behind_benchmark(verdict, mark.generation, met.reason)

    def _against(self, gate: Gate, challenger: Contestant, rival: Contestant) -> Verdict:
        ours, theirs = self._estimate(challenger, gate), self._estimate(rival, gate)
        contrast = ours.against(theirs, self.apart(challenger, rival))
        contrast = contrast.lightened(ours.decisions.rounding)
        high, hurdle = -contrast.reversed().bet().lower_bound(gate.alpha), gate.hurdle / ours.span
        if self.fresh:
            low = contrast.lower_bound(gate.alpha, hurdle, high)
        else:
            low = contrast.bet().lower_bound(gate.alpha)
        if low > high or contrast.too_heavy(_FALSE_DOUBT):
            raise _false_probabilities(ours, theirs)
        interval = ours.span * low, ours.span * high
        gain = 0.0 if ours.value is None or theirs.value is None else ours.value - theirs.value
        gain = _within(gain, interval)
        found = f"return {gain:+.3g} ({_interval(interval, gate)}) {_sample(ours)}"
        passed, reason = gates.tested(gate, low >= hurdle, found)
        verdict = Verdict(passed=passed, reason=reason, estimate=gain, interval=interval)
        if passed:
            return verdict
        if len(contrast.up) >= _FEWEST and not contrast.up_mean.any() and hurdle >= 0:
            return verdict.rejecting(f"it acts as the champion does {_sample(ours)}")
        if high < hurdle:
            return verdict.rejecting(f"worse than the champion: {found}" if high < 0 else reason)
        return _undecided(verdict, found, min(ours, theirs, key=lambda each: each.effective))


def _against_threshold(gate: Gate, ours: Estimate) -> Verdict:
    if ours.alone.too_heavy(_FALSE_DOUBT):
        raise _false_probabilities(ours)
    low, high = interval = ours.interval(gate.alpha)
    value = _within(low if ours.value is None else ours.value, interval)
    found = f"return {value:.4g} ({_interval(interval, gate)}) {_sample(ours)}"
    passed = low >= gate.threshold
    reason = f"{'shown' if passed else 'not shown'} to reach {gate.threshold:g}: {found}"
    verdict = Verdict(passed=passed, reason=reason, estimate=value, interval=interval)
    return verdict if passed or high < gate.threshold else _undecided(verdict, found, ours)


def _undecided(verdict: Verdict, found: str, weakest: Estimate) -> Verdict:
    reason, count = verdict.reason, len(weakest.weights)
    if weakest.effective < _FEWEST:
        if count < _FEWEST:
            cause = "there are too few held-out episodes. Log more between runs"
        elif not weakest.decisions.single:
            cause = "weights multiply along episodes, and these are too long. Shorten them"
        else:
            cause = (
                f"the log is worth only {weakest.effective:.0f} decisions of one contestant, whose "
                "actions it seldom tried. Explore more or log more"
            )
        reason = f"too weak to judge: {found}; {cause}, or {_BY_CANARY}"
    return verdict.model_copy(update={"reason": reason, "unjudged": True})


def _false_probabilities(*estimates: Estimate) -> CannotJudgeError:
    heaviest = max(float(each.weights.mean()) for each in estimates)
    return CannotJudgeError(
        f"the logged probabilities do not fit the logged actions (mean weight {heaviest:.3g}). "
        "Log the probability with which each action was really taken, and leave out no rows"
    )


def _sample(estimate: Estimate) -> str:
    unit = "decisions" if estimate.decisions.single else "episodes"
    return (
        f"on {len(estimate.weights):,} logged {unit}, with mean weight "
        f"{estimate.weights.mean():.3g} and effective sample {estimate.effective:,.0f}"
    )


def _interval(interval: Interval, gate: Gate) -> str:
    return f"{100 - 200 * gate.alpha:g}% interval {interval[0]:.3g} to {interval[1]:.3g}"


def _within(value: float, interval: Interval) -> float:
    return min(max(value, interval[0]), interval[1])


def _gain(verdict: Verdict) -> bool:
    return verdict.interval is not None and verdict.interval[0] > 0
