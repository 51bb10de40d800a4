"""One page for several lines: a sweep's trials, or any that a user names."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparring.arena.intervals import mean_interval
from sparring.recipe.changes import changed_keys
from sparring.reporting import sweeps
from sparring.reporting.page import figures
from sparring.reporting.page.charts import Chart, Curve, Point
from sparring.reporting.page.details import Details
from sparring.reporting.page.render import render
from sparring.reporting.worlds import bears_on_scores
from sparring.store.generations import Row, read_rows
from sparring.store.line import Line
from sparring.store.store import Store
from sparring.store.sweeps import Round

_CURVES = 6
_POINTS = 100
_LABELS = 5


@dataclass(frozen=True)
class Scatter(Chart):
    """Scores against the values of one key, which stand at 0, 1, 2 in their order."""

    labels: Sequence[str] = ()

    def x_ticks(self) -> list[tuple[float, str]]:
        every = math.ceil(len(self.labels) / _LABELS)
        return [(self.x(at), label[:16]) for at, label in list(enumerate(self.labels))[::every]]

    def heading(self, x: float) -> str:
        return self.labels[int(x)]


def render_lines(lines: Sequence[Line]) -> str:
    detailed = [Details(line) for line in lines]
    rows = [
        [each.line.name, each.recipe["method"], each.registry.champion, each.registry.latest]
        for each in detailed
    ]
    name = ", ".join(line.name for line in lines)
    return _page(name, _charts_by_world(detailed), ["line", "method", "champion", "latest"], rows)


def _charts_by_world(detailed: Sequence[Details]) -> list[Chart]:
    """Lines share a chart only where they are scored in one world. Each shows its present one."""
    groups: list[list[tuple[Details, Chart]]] = []
    for details in detailed:
        if not (chart := figures.progress_chart(details)):
            continue
        for group in groups:
            first, drawn = group[0]
            # Two projects never have the same code, so that alone does not keep them apart.
            if drawn.title == chart.title and _differences(first, details) <= {"code"}:
                group.append((details, chart))
                break
        else:
            groups.append([(details, chart)])
    latest, charts = max(details.registry.latest for details in detailed), []
    for group in groups:
        curves = [
            Curve(details.line.name, chart.stretches(chart.curves[0])[-1].points)
            for details, chart in group
        ]
        (first, drawn), leader = group[0], groups[0][0][0]
        caption = "Each line's own in its present world, with 95% intervals."
        if keys := sorted(_differences(leader, first) - {"code"}):
            caption += f" This world differs from {leader.line.name}'s in {', '.join(keys)}."
        if any(_differences(first, details) for details, _ in group):
            caption += " Their code differs, so their scores may not compare."
        charts.append(
            Chart(drawn.title, curves, latest, f"{caption} `sparring compare` pairs them.")
        )
    return charts


def _differences(one: Details, other: Details) -> set[str]:
    on_data = any(each.referee and each.judging.reads_data for each in one.evaluations.values())
    return {key for key in changed_keys(one.recipe, other.recipe) if bears_on_scores(key, on_data)}


def render_sweep(store: Store, record: Round) -> str:
    ranking, strategy = sweeps.ranking(record), record.recipe["sweep"]["strategy"]
    shown = ranking if strategy == "population" else ranking[:_CURVES]
    rows = {name: _rows(Line(store, name)) for each in shown for name in each["lines"]}
    curves = [
        Curve(each["lines"][0] if strategy == "population" else sweeps.words(each["settings"]), own)
        for each in shown[:_CURVES]
        if (own := _across([rows[name] for name in each["lines"]], record.score))
    ]
    latest = max(trial.generations for trial in record.trials)
    caption = f"The best {len(curves)}, by generation. A band is the 95% interval across seeds"
    return _page(
        record.recipe["name"],
        [Chart(str(record.score), curves, latest, caption)] if curves else [],
        sweeps.COLUMNS,
        list(map(sweeps.cells, ranking)),
        kind=f"{strategy} sweep",
        verdict=sweeps.conclusion(record),
        scatters=[_scatter(record, key) for key in record.recipe["sweep"]["settings"]]
        * bool(curves),
        failed=[trial for trial in record.trials if trial.failure],
        tree=_tree(rows, latest) if strategy == "population" else None,
    )


def _page(name: str, charts: list[Chart], columns: list[str], rows: list[Any], **more: Any) -> str:
    blank: dict[str, Any] = {"kind": "", "verdict": "", "scatters": [], "failed": [], "tree": None}
    thinned = [chart.thinned(_POINTS) for chart in charts]
    return render(
        "several.html", name=name, curves=thinned, columns=columns, rows=rows, **blank | more
    )


def _rows(line: Line) -> list[Row]:
    with line.store.skip_damaged():
        return read_rows(line, registry) if (registry := line.find_registry()) else []
    return []


def _across(lines: list[list[Row]], score: str | None) -> list[Point]:
    by_generation: dict[int, list[float]] = {}
    for row in (row for rows in lines for row in rows if score in row.scores):
        by_generation.setdefault(row.generation, []).append(row.scores[str(score)])
    return [
        Point(number, float(np.mean(own)), *mean_interval(np.array(own), False) or (None, None))
        for number, own in sorted(by_generation.items())
        if len(own) == len(lines)
    ]


def _scatter(record: Round, key: str) -> Scatter:
    scored = [t for t in record.trials if t.score is not None and not t.confirms]
    values = [trial.settings[key] for trial in scored]
    if all(isinstance(value, int | float) for value in values):
        values.sort()
    labels = list(dict.fromkeys(map(sweeps.text, values)))
    points = [
        Point(labels.index(sweeps.text(t.settings[key])), t.score or 0, note=t.line) for t in scored
    ]
    curves = [Curve(str(record.score), points, joined=False)] if points else []
    return Scatter(key, curves, len(labels) - 1, "Each trial's last score", labels=labels)


def _tree(members: dict[str, list[Row]], latest: int) -> dict[str, Any]:
    """A row for each member, and an edge from each generation to its parent, in percentages."""
    heights = {name: 100 * (row + 0.5) / len(members) for row, name in enumerate(sorted(members))}
    first = max(latest - _POINTS, 0)

    def at(name: str, generation: int) -> tuple[float, float]:
        return round(100 * (generation - first) / (latest - first), 2), round(heights[name], 2)

    edges = []
    for name, rows in members.items():
        for row in (each for each in rows if each.generation > first and each.parent):
            line, number, _ = str(row.parent).split("/")
            changed = sweeps.words({key: after for key, (_, after) in row.changed.items()})
            note = f"{name}@{row.generation} from {line}@{int(number)} {changed}"
            edges.append((*at(line, int(number)), *at(name, row.generation), line != name, note))
    return {"members": heights, "edges": edges, "first": first, "latest": latest}
