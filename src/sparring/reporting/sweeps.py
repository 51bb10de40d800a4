"""A sweep's results, as data and in words."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from sparring.arena.intervals import mean_interval
from sparring.reporting.events import Event
from sparring.reporting.markdown import escape, table
from sparring.reporting.units import number, span
from sparring.store.sweeps import Round, Trial

COLUMNS = ["settings", "score", "95% interval", "generation", "state"]

_ROWS = 15


def results(record: Round) -> dict[str, Any]:
    """What `sparring sweep --json` prints."""

    def listed(confirms: bool) -> list[dict[str, Any]]:
        own = [trial for trial in record.trials if trial.confirms == confirms]
        return [trial.model_dump(exclude={"confirms", "setting"}) for trial in own]

    return {
        "sweep": record.recipe["name"],
        "score": record.score,
        "lower_is_better": record.lower_is_better,
        "trials": listed(False),
        "confirmation": listed(True),
        "ranking": ranking(record),
        "best": record.best and record.best.model_dump(mode="json"),
    }


def ranking(record: Round) -> list[dict[str, Any]]:
    """Each setting across its seeds, or each member of a population; the best first."""
    groups: dict[object, list[Trial]] = {}
    is_population = record.recipe["sweep"]["strategy"] == "population"
    for trial in (each for each in record.trials if not each.confirms):
        groups.setdefault(trial.line if is_population else trial.setting, []).append(trial)

    def row(own: list[Trial]) -> dict[str, Any]:
        scores = np.array([trial.score for trial in own if trial.score is not None])
        whole, failed = len(scores) == len(own), any(trial.failure for trial in own)
        state = "failed" if failed else "stopped" if own[0].stopped else "trained"
        return {
            "settings": own[0].settings,
            "lines": [trial.line for trial in own],
            "score": float(scores.mean()) if whole else None,
            "interval": mean_interval(scores, False, len(groups)) if whole else None,
            "generation": own[0].generations,
            "state": state if whole or failed else "unfinished",
        }

    sign = 1 if record.lower_is_better else -1
    return sorted(
        map(row, groups.values()),
        key=lambda each: (each["score"] is None, -each["generation"], sign * (each["score"] or 0)),
    )


def cells(row: Mapping[str, Any]) -> list[str]:
    score = "" if row["score"] is None else number(row["score"])
    return [
        words(row["settings"]),
        score,
        span(row["interval"]),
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


def verdict(best: Mapping[str, Any] | None) -> str:
    if not best:
        return "The sweep is not finished."
    first = words(best["settings"])
    if best["score"] is None:
        return f"{first} came first, but could not be measured again."
    measured = f"On fresh seeds it scores {number(best['score'])}"
    measured += f" ({span(best['interval'])})." if best["interval"] else "."
    if best["shown"]:
        return f"Best: {first}. {measured} It leads the next by {span(best['lead']) or 'a gap'}."
    if not best["runner_up"]:
        return f"Only {first} is left. {measured}"
    other = words(best["runner_up"])
    return f"No difference shown between {first}, which came first, and {other}. {measured}"


def trial_news(event: Event) -> str:
    if "failure" in event:
        return f"{event['line']} failed: {event['failure']}"
    scores = ", ".join(f"{name} {number(value)}" for name, value in event["scores"].items())
    return f"{event['line']}@{event['generation']}: {scores}"


def sweep_markdown(record: Round) -> str:
    rows = [map(escape, cells(row)) for row in ranking(record)[:_ROWS]]
    said = verdict(record.best.model_dump() if record.best else None)
    return f"## {escape(record.recipe['name'])}\n\n{escape(said)}\n\n{table(COLUMNS, rows)}\n"
