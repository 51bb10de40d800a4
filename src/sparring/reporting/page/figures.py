"""Which charts and tables a line's page has, and what is in them."""

from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import accumulate

from sparring.arena.ratings import Entrant
from sparring.arena.results import Evaluation, Tally
from sparring.recipe.sections.evaluation import CHAMPION
from sparring.reporting.page.charts import Chart, Curve, Point
from sparring.reporting.page.details import Details
from sparring.reporting.worlds import latest_world

_CROSS_TABLE_ROWS = 11
_BRIEFEST_SECONDS = 0.01
_GROUPS = {"hyper/": "Learned hyper-parameters", "time/": "Timers"}


def progress_chart(details: Details) -> Chart | None:
    """Each generation's rating, or the score that its gate compares."""
    if (newest := _newest(details)) is None:
        return None
    levels, champions = {}, []
    if newest.matches:
        name, ratings = "Elo", details.ratings
        numbers = sorted(player for player in ratings if isinstance(player, int))
        points = [Point(n, ratings[n].elo, ratings[n].low, ratings[n].high) for n in numbers]
        levels = {str(p): rating.elo for p, rating in ratings.items() if isinstance(p, str)}
        anchor = "random" if details.anchor == "random" else "generation 0"
        title, caption = "Rating", f"Elo above {anchor}, fitted to all games, with 95% intervals"
    else:
        title = name = str(newest.score)
        points = _scores(details, name)
        champions = [
            Point(row.generation, row.champion_scores[name])
            for row in details.view.generations
            if name in row.champion_scores
        ]
        is_metric = newest.judging.lower_is_better
        caption = "On held-out data; lower is better" if is_metric else "Mean, with 95% intervals"
        if newest.judging.estimates:
            caption = "Estimated from logged decisions, with the gate's intervals"
    if not points:
        return None
    curves = [Curve(name, _with_reasons(details, points), promoted=details.ever_champion)]
    curves += [Curve("the champion that it met", champions)] * bool(champions)
    latest, marks = details.registry.latest, _rollbacks(details)
    worlds = _worlds(details)
    return Chart(title, curves, latest, caption, levels=levels, rollbacks=marks, worlds=worlds)


def verdict_charts(details: Details) -> list[Chart]:
    """What the gate measured, and the scores that the progress chart does not show."""
    if (newest := _newest(details)) is None:
        return []
    latest, is_match = details.registry.latest, bool(newest.matches)
    charts = []
    gate = [
        Point(number, verdict.estimate, *verdict.interval)
        for number, found in details.evaluations.items()
        if (verdict := found.verdict).estimate is not None
        and verdict.interval
        and (is_match or verdict.gate in ("paired", "off-policy", "no-worse"))
    ]
    if gate:
        name = "points" if is_match else "gain"
        curve = Curve(name, _with_reasons(details, gate), False, details.ever_champion)
        what = "Share of the points against" if is_match else f"Gain in {newest.score} over"
        level = {"": 0.5 if is_match else 0.0}
        charts.append(
            Chart("At the gate", [curve], latest, f"{what} the champion", is_match, level)
        )
    names = dict.fromkeys(name for found in details.evaluations.values() for name in found.scores)
    shown = CHAMPION if is_match else newest.score
    curves = [Curve(name, _scores(details, name)) for name in names if name != shown]
    if is_match and curves:
        charts.append(Chart("Win rates", curves, latest, "Games won against fixed opponents", True))
    elif not is_match:
        charts += [Chart(curve.name, [curve], latest, "In evaluation") for curve in curves]
    measured: dict[str, list[Point]] = {}
    for number, found in details.evaluations.items():
        for metric, value in found.metrics.items():
            measured.setdefault(metric, []).append(Point(number, value))
    charts += [
        Chart(metric, [Curve(metric, points)], latest, "From evaluate.metrics")
        for metric, points in measured.items()
        if metric in newest.metrics
    ]
    worlds = _worlds(details)
    return [replace(chart, worlds=worlds) for chart in charts]


def training_charts(details: Details) -> dict[str, list[Chart]]:
    """One chart for each logged series, by heading."""
    groups: dict[str, list[Chart]] = {
        heading: [] for heading in ("Losses", _GROUPS["hyper/"], "Other series", _GROUPS["time/"])
    }
    latest = details.registry.latest
    taken = {row.generation: row.env_steps for row in details.view.generations}
    steps = list(accumulate(taken.get(number, 0) for number in range(latest + 1)))
    steps, axis = (steps, "By environment steps") if steps[-1] else ([], "")
    worlds = _worlds(details, before=1)  # A generation's updates lie before its number.
    for name, points in sorted(details.series().items()):
        if name.startswith("time/") and max(point.y for point in points) < _BRIEFEST_SECONDS:
            continue
        prefix = next((prefix for prefix in _GROUPS if name.startswith(prefix)), "")
        heading = _GROUPS.get(prefix, "Losses" if name.endswith("loss") else "Other series")
        title = name.removeprefix(prefix)
        curves = [Curve(title, points)]
        groups[heading].append(Chart(title, curves, latest, axis, worlds=worlds, steps=steps))
    return {heading: charts for heading, charts in groups.items() if charts}


def stage_seconds(details: Details) -> dict[str, float]:
    totals: dict[str, float] = {}
    for row in details.view.generations:
        for stage, seconds in row.seconds.items():
            totals[stage] = totals.get(stage, 0.0) + seconds
    return {stage: seconds for stage, seconds in totals.items() if seconds}


def time_chart(details: Details) -> Chart | None:
    rows = details.view.generations[1:]
    curves = [
        Curve(stage, [Point(row.generation, row.seconds.get(stage, 0.0)) for row in rows])
        for stage in stage_seconds(details)
    ]
    if not rows or not curves:
        return None
    caption = "Seconds per generation, shards added up"
    return Chart("Time per stage", curves, details.registry.latest, caption, levels={"": 0.0})


@dataclass(frozen=True)
class CrossTable:
    opponents: list[Entrant]
    rows: Mapping[int, Mapping[Entrant, Tally]]


def cross_table(details: Details) -> CrossTable | None:
    """The matches of the champion and of the newest generations, in the present world."""
    world_since = latest_world(details.view.world_changes)
    played = sorted(number for number in details.matches if number >= world_since)
    numbers = played[-_CROSS_TABLE_ROWS:]
    if (champion := details.registry.champion) in played and champion not in numbers:
        numbers[0] = champion
    rows = {n: {tally.opponent: tally for tally in details.matches[n]} for n in reversed(numbers)}
    met = dict.fromkeys(opponent for row in rows.values() for opponent in row)
    opponents = sorted(met, key=lambda player: (0, 0) if isinstance(player, str) else (1, -player))
    return CrossTable(opponents, rows) if rows else None


def _newest(details: Details) -> Evaluation | None:
    return next(
        (each for each in reversed(details.evaluations.values()) if each.scores and each.referee),
        None,
    )


def _scores(details: Details, name: str) -> list[Point]:
    return [
        Point(number, found.scores[name], *found.intervals.get(name, (None, None)))
        for number, found in details.evaluations.items()
        if name in found.scores
    ]


def _with_reasons(details: Details, points: list[Point]) -> list[Point]:
    reasons = {row.generation: row.reason for row in details.view.generations}
    return [point._replace(note=reasons.get(int(point.x), "")) for point in points]


def _worlds(details: Details, before: float = 0.5) -> dict[float, str]:
    changes = (change for change in details.view.world_changes if not change.comparable)
    return {change.generation - before: str(change) for change in changes}


def _rollbacks(details: Details) -> list[float]:
    """Each lies just before the first generation whose plan had seen it."""
    seen, latest = details.rollbacks_seen, details.registry.latest
    return [
        min(bisect_right(seen, earlier) - 0.5, latest)
        for earlier in range(details.registry.rollbacks())
    ]
