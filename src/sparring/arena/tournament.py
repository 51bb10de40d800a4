"""From a referee's evidence to an evaluation: the gate's verdict, then the floors."""

from typing import NamedTuple

from sparring.arena.evidence import Challenge, Evidence, UnsoundError
from sparring.arena.gates import check_floor
from sparring.arena.referees import Referee
from sparring.arena.results import Evaluation, Verdict
from sparring.recipe.base import SettingError
from sparring.recipe.sections.evaluation import Evaluate


class Judgement(NamedTuple):
    evaluation: Evaluation
    evidence: Evidence
    setting_error: str | None = None
    """A setting that could not be applied, which only a method that declares no referee lets by."""


def judge(referee: Referee, challenge: Challenge) -> Judgement:
    settings, champion = challenge.settings, challenge.champion
    try:
        settings.check(referee.judged_by)
        evidence = referee.gather(challenge)
    except UnsoundError as error:
        return forfeit(referee, settings, champion, str(error))
    except SettingError as error:
        reason = f"evaluate.{error.key}: {error}"
        return forfeit(referee, settings, champion, reason)._replace(setting_error=reason)
    verdict = Verdict(passed=True, reason="the first champion")
    if evidence.verdict:
        floors = [check_floor(floor, evidence) for floor in settings.floors]
        verdict = evidence.verdict.model_copy(update={"floors": floors})
        if verdict.passed and (broken := "; ".join(f.reason for f in floors if not f.held)):
            reason = f"a floor is broken: {broken}"
            verdict = verdict.model_copy(update={"passed": False, "reason": reason})
    return _judgement(referee, settings, champion, evidence, verdict)


def forfeit(referee: Referee, settings: Evaluate, champion: int | None, reason: str) -> Judgement:
    """The challenger fails under any gate, and has no scores."""
    return _judgement(referee, settings, champion, Evidence(), Verdict(passed=False, reason=reason))


def _judgement(
    referee: Referee, settings: Evaluate, champion: int | None, evidence: Evidence, verdict: Verdict
) -> Judgement:
    gate = None if champion is None else settings.gate_kind(referee.judged_by)
    evaluation = Evaluation(
        referee=referee.judged_by,
        score=referee.score and (settings.gate.score or referee.score),
        scores=evidence.scores,
        intervals=evidence.intervals,
        matches=evidence.matches,
        failures=evidence.failures,
        verdict=verdict.model_copy(update={"gate": gate, "champion": champion}),
    )
    return Judgement(evaluation, evidence)
