"""A sweep's results, as data and in words."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from sparring.arena.intervals import mean_interval
from sparring.reporting.markdown import escape, table
from sparring.reporting.units import number, span
from sparring.store.sweeps import Round, Trial

COLUMNS = ["settings", "score", "95% interval", "on fresh seeds", "generation", "state"]

_ROWS = 15


def results(record: Round) -> dict[str, Any]:
    """What `sparring sweep --json` prints."""

    def listed(confirms: bool) -> list[dict[str, Any]]:
        own = [trial for trial in record.trials if trial.confirms == confirms]
        return [trial.model_dump(exclude={"confirms", "setting", "read"}) for trial in own]

    spaces = record.recipe["sweep"]["settings"]
    return {
        "sweep": record.recipe["name"],
        "score": record.score,
        "lower_is_better": record.lower_is_better,
        "start": record.start,
        "fixed": {key: s[0] for key, s in spaces.items() if isinstance(s, list) and len(s) == 1},
        "trials": listed(False),
        "confirmation": listed(True),
        "ranking": ranking(record),
        "best": _best(record),
        "conclusion": conclusion(record),
    }


def _best(record: Round) -> dict[str, Any] | None:
    # Earlier releases gave a population's best checkpoint the settings of its last generation.
    blank = {"settings": None, "runner_up": None} if record.is_population else {}
    return record.best.model_dump(mode="json") | blank if record.best else None


def ranking(record: Round) -> list[dict[str, Any]]:
    """Each setting across its seeds, or each member of a population; the best first."""
    groups: dict[object, list[Trial]] = {}
    for trial in record.trials:
        groups.setdefault(trial.line if record.is_population else trial.setting, []).append(trial)

    def row(trials: list[Trial]) -> dict[str, Any]:
        own = [trial for trial in trials if not trial.confirms]
        scores = np.array([trial.score for trial in own if trial.score is not None])
        whole = len(scores) == len(own)
        fresh = [t.score for t in trials if t.confirms and t.generations == newest]
        return {
            "settings": own[0].settings,
            "reference": own[0].reference if record.is_population else None,
            "lines": [trial.line for trial in own],
            "score": float(scores.mean()) if whole else None,
            "interval": mean_interval(scores, False, len(groups)) if whole else None,
            "fresh_score": float(np.array(fresh).mean()) if fresh and None not in fresh else None,
            "generation": own[0].generations,
            "state": _state(trials, newest) if whole or _has_failed(trials) else "unfinished",
        }

    newest = max((trial.generations for trial in record.trials), default=0)
    sign = 1 if record.lower_is_better else -1
    winner = record.best.reference.partition("@")[0] if record.best else ""
    won = [own[0].line for own in groups.values() if winner in (trial.line for trial in own)]
    return sorted(
        map(row, groups.values()),
        key=lambda each: (
            each["lines"][0] not in won,
            each["score"] is None,
            each["state"] in ("failed", "ruled out"),
            -each["generation"],
            sign * (each["score"] or 0),
        ),
    )


def _has_failed(trials: list[Trial]) -> bool:
    return any(trial.failure for trial in trials)


def _state(trials: list[Trial], newest: int) -> str:
    if _has_failed(trials):
        return "failed"
    if any(trial.flaw and trial.generations == newest for trial in trials):
        return "ruled out"
    return "stopped" if trials[0].stopped else "trained"


def cells(row: Mapping[str, Any]) -> list[str]:
    score, fresh = (
        "" if row[key] is None else number(row[key]) for key in ("score", "fresh_score")
    )
    settings = words(row["settings"])
    return [
        f"{row['reference']}, last with {settings}" if row["reference"] else settings,
        score,
        span(row["interval"]),
        fresh,
        str(row["generation"]),
        row["state"],
    ]


def words(settings: Mapping[str, Any]) -> str:
    """As overrides."""
    return " ".join(f"{key}={text(value)}" for key, value in settings.items())


def text(value: object) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def conclusion(record: Round) -> str:
    if record.no_winner or not (best := _best(record)):
        return record.no_winner or "The sweep is not finished."
    if best["settings"]:
        first, other = words(best["settings"]), words(best["runner_up"] or {})
        fresh = "fresh seeds"
    else:
        first, other = f"the checkpoint {best['reference']}", best["runner_up_reference"] or ""
        fresh = "fresh episodes"
    if best["score"] is None:
        return f"Nothing is shown about {first}, which came first: it has no score on {fresh}."
    measured = f"On {fresh} it scores {number(best['score'])}"
    measured += f" ({span(best['interval'])})." if best["interval"] else "."
    if best["shown"]:
        return f"Best: {first}. {measured} It leads the next by {span(best['lead']) or 'a gap'}."
    if not (other or best["lead"]):
        return f"Only {first} was confirmed, so no lead is shown. {measured}"
    other = other or "the next"
    if best["lead"] and best["lead"][1] < 0:  # Earlier releases let the search decide.
        return f"The search chose {first}, but on {fresh} it is shown to be worse than {other}."
    return f"No difference shown between {first}, which came first, and {other}. {measured}"


def sweep_markdown(record: Round) -> str:
    rows = [map(escape, cells(row)) for row in ranking(record)[:_ROWS]]
    said = conclusion(record)
    return f"## {escape(record.recipe['name'])}\n\n{escape(said)}\n\n{table(COLUMNS, rows)}\n"
