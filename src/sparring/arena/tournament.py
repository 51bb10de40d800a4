"""From a referee's evidence to an evaluation: the gate's verdict, the floors, and the alarms."""

from typing import NamedTuple

from sparring.arena.alarms import Past, champion_alarms
from sparring.arena.evidence import Challenge, Evidence, UnsoundError
from sparring.arena.gates import check_floor
from sparring.arena.referees import Referee, solo
from sparring.arena.results import Alarm, Evaluation, Verdict
from sparring.envs.meter import CutShortError
from sparring.recipe.base import SettingError
from sparring.recipe.sections.evaluation import Evaluate


class Judgement(NamedTuple):
    evaluation: Evaluation
    evidence: Evidence
    setting_error: str | None = None
    """An invalid setting that only the evaluation could find."""


def judge(referee: Referee, challenge: Challenge, past: Past | None = None) -> Judgement:
    settings, champion, past = challenge.settings, challenge.champion, past or Past()
    try:
        settings.check(referee.judging)
        try:
            evidence = _gathered(referee, challenge)
        except UnsoundError as error:
            evidence, alarms = _champion_alone(referee, challenge), list[Alarm]()
            verdict = Verdict(passed=False, reason=str(error), unfit=True)
        else:
            verdict, alarms = _with_floors(challenge, evidence, past)
            reason = "; ".join([verdict.reason, *evidence.notes, *referee.notes()])
            verdict = verdict.model_copy(update={"reason": reason})
    except SettingError as error:
        reason = f"evaluate.{error.key}: {error}"
        return forfeit(referee, settings, champion, reason)._replace(setting_error=reason)
    score, lower_is_better = referee.compared_score(settings), referee.lower_is_better(settings)
    raised = list(champion_alarms(challenge, evidence, past, score, lower_is_better))
    # The scores are those of the champion as it is served, unless new params have raised an alarm.
    alarming = [form for _, form in raised if form and "code" not in form.edits]
    spoken_of = [pair for pair in evidence.champion if any(pair[0] is each for each in alarming)]
    shown = next((found.scores for _, found in [*spoken_of, *evidence.champion]), {})
    found = _evaluation(referee, settings, champion, evidence, verdict)
    watched = {"alarms": [*(alarm for alarm, _ in raised), *alarms], "champion_scores": shown}
    return Judgement(found.model_copy(update=watched), evidence)


def forfeit(referee: Referee, settings: Evaluate, champion: int | None, reason: str) -> Judgement:
    """The challenger fails under any gate, and has no scores."""
    verdict, evidence = Verdict(passed=False, reason=reason, unfit=True), Evidence()
    return Judgement(_evaluation(referee, settings, champion, evidence, verdict), evidence)


def _gathered(referee: Referee, challenge: Challenge) -> Evidence:
    try:
        return referee.gather(challenge)
    except CutShortError as error:
        return Evidence(cut_short=str(error))


def _champion_alone(referee: Referee, challenge: Challenge) -> Evidence:
    """The champion is watched even on a night whose challenger has no score."""
    if challenge.champion is None or referee.judging.plays_games:
        return Evidence()
    evidence, failures = Evidence(), []
    for form in referee.forms(challenge.rivals[challenge.champion]):
        try:
            shown = solo(referee, challenge, form, challenge.settings.pairs)
            evidence.champion.append((form, shown))
        except UnsoundError as error:
            failures.append(str(error))
        except CutShortError:  # That is no fault of the champion's, and the night is lost anyway.
            return evidence
    return evidence if evidence.champion else Evidence(champion_failure=failures[0])


def _with_floors(
    challenge: Challenge, evidence: Evidence, past: Past
) -> tuple[Verdict, list[Alarm]]:
    settings, verdict = challenge.settings, evidence.verdict
    if cause := evidence.cut_short:
        text = f"{challenge.challenger.name} is not judged. {cause}"
        verdict = Verdict(passed=False, reason=f"it is not judged. {cause}".rstrip("."))
        return verdict, [Alarm(kind="unjudged", text=text)]
    if verdict is None:
        return Verdict(passed=True, reason="the first champion"), []
    floors = [check_floor(floor, evidence, settings.gate.alpha) for floor in settings.floors]
    verdict = verdict.model_copy(update={"floors": floors})
    if evidence.champion_failure and settings.gate.compares:
        if past.never_scored:
            reason = f"the untrained champion has never had a score, and it has: {verdict.reason}"
            verdict = verdict.model_copy(update={"passed": True, "reason": reason})
        else:
            verdict = verdict.rejecting(f"the champion has no score: {evidence.champion_failure}")
    unmet = [pair for pair in zip(settings.floors, floors, strict=True) if not pair[1].held]
    name = challenge.challenger.name
    if evidence.undecided_by and not unmet:
        text = (
            f"{name} passes against the champion as it plays since the edit of "
            f"{evidence.undecided_by}, but not as it played before. Sparring cannot tell a harder "
            "world from a champion that the edit has crippled. If the edit changed the world, run: "
            f"sparring promote {name}. Next time, change the world in evaluate.params, which both "
            "contestants share."
        )
        return verdict, [Alarm(kind="blocked", text=text)]
    if not ((verdict.passed or verdict.unjudged) and unmet):
        return verdict, []
    state = "broken" if any(result.broken for _, result in unmet) else "not shown to hold"
    found = "; ".join(result.reason for _, result in unmet)
    if evidence.single and state != "broken":
        found += "; to show that the episodes differ, report a score that varies with the seed"
    shared = all(
        any(
            floor.score in shown.scores and not check_floor(floor, shown, settings.gate.alpha).held
            for form, shown in evidence.champion
            if form.plausible
        )
        for floor, _ in unmet
    )
    rejected = verdict.rejecting(f"a floor is {state}: {found}")
    if verdict.unjudged:  # It is a rejection all the same, since a canary would not keep the floor.
        reason = f"{rejected.reason}; {verdict.reason}"
        rejected = rejected.model_copy(update={"unjudged": False, "reason": reason})
    if not (shared and verdict.passed):
        return rejected, []
    rejected = rejected.rejecting(f"{rejected.reason}; the champion does not keep it either")
    text = (
        f"{name} passed the gate, and is held back by a floor that the champion does not keep "
        f"either: {found}. To serve it all the same, run: sparring promote {name}"
    )
    return rejected, [] if past.untrained else [Alarm(kind="blocked", text=text)]


def _evaluation(
    referee: Referee, settings: Evaluate, champion: int | None, evidence: Evidence, verdict: Verdict
) -> Evaluation:
    gate = None if champion is None else settings.gate_kind(referee.judging)
    return Evaluation(
        referee=referee.judging.name,
        score=referee.compared_score(settings) or None,
        scores=evidence.scores,
        intervals=evidence.intervals,
        matches=evidence.matches,
        failures=evidence.failures,
        verdict=verdict.model_copy(update={"gate": gate, "champion": champion}),
        level=evidence.level,
        benchmark=evidence.benchmark if verdict.passed else None,
    )
