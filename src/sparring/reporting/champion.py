"""How the present champion fares: its latest scores, and the alarms that stand against it."""

from collections.abc import Sequence

from sparring.arena.results import Alarm
from sparring.recipe.sections.evaluation import CHAMPION
from sparring.store.generations import Row
from sparring.store.records.checksummed_json import Document

_AT_THE_GATE = (CHAMPION, "challenger")
"""Shares of the gate's games, which depend on that night's opponent."""


class StandingAlarm(Alarm):
    generation: int
    """The generation whose evaluation raised it."""


Alarms = list[StandingAlarm]


class Condition(Document):
    alarms: Alarms
    """What is known to be wrong with the champion, or with the latest night."""
    champion_scores: dict[str, float] = {}
    """What the champion scored when it was last played."""
    champion_scored_in: int | None = None
    """The generation whose evaluation measured them."""
    champion_scores_outdated: bool = False
    """Whether the world has changed since."""


def condition(rows: Sequence[Row], champion: int, world_since: int) -> Condition:
    """`world_since` is the first generation that was scored in the present world."""
    alarms = _standing(rows, champion)
    for row in reversed(_met(rows, champion)):
        scores = row.scores if row.generation == champion else row.champion_scores
        if scores := {name: value for name, value in scores.items() if name not in _AT_THE_GATE}:
            return Condition(
                alarms=alarms,
                champion_scores=scores,
                champion_scored_in=row.generation,
                champion_scores_outdated=row.generation < world_since,
            )
    return Condition(alarms=alarms)


def ended_alarms(rows: Sequence[Row], champion: int) -> Alarms:
    """Those that these rows raised against champions that have since been replaced."""
    accused = dict.fromkeys(row.verdict["champion"] for row in rows if row.alarms)
    return [alarm for other in accused if other != champion for alarm in _standing(rows, other)]


def _standing(rows: Sequence[Row], champion: int) -> Alarms:
    """An alarm stands until a later run has played the champion and not raised it again.

    Where nothing can play it, a later run that has trained a sound challenger is enough.
    """
    met, alarms = _met(rows, champion), Alarms()
    played = [
        row for row in met if row.scores or row.champion_scores or row.verdict.get("unjudged")
    ]
    for row in met:
        if not played or row.run_id == played[-1].run_id or row.generation > played[-1].generation:
            raised = _raised(row, champion)
            kinds = {alarm.kind for alarm in raised}
            alarms = [*(alarm for alarm in alarms if alarm.kind not in kinds), *raised]
    return alarms


def _met(rows: Sequence[Row], champion: int) -> list[Row]:
    return [row for row in rows if champion in (row.generation, row.verdict.get("champion"))]


def _raised(row: Row, champion: int) -> Alarms:
    alarms = row.alarms
    if row.generation == champion:  # It was promoted in spite of these floors.
        broken = (floor for floor in row.verdict.get("floors", ()) if not floor["held"])
        text = "The champion, generation {}, was promoted although it fails a floor: {}."
        alarms = [{"kind": "floor", "text": text.format(champion, f["reason"])} for f in broken]
    return [StandingAlarm(**alarm, generation=row.generation) for alarm in alarms]
