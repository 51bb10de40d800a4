"""The charts of a line in production: its returns over time, and its canaries."""

from dataclasses import dataclass
from datetime import UTC, datetime

from sparring.reporting.page.charts import Chart, Curve, Point, ticks
from sparring.reporting.page.details import Details
from sparring.store.watched import canaries

_OWN_CURVES = 6
"""With more champions than there are colours, all champions share one curve."""


@dataclass(frozen=True)
class TimeChart(Chart):
    """Its x is in seconds from `start`."""

    start: float = 0
    axis = "time"

    @property
    def crowded(self) -> bool:
        return False

    def x_ticks(self) -> list[tuple[float, str]]:
        units = ((86_400, "%d %b"), (3600, "%a %H:%M"), (60, "%H:%M"), (1, "%H:%M:%S"))
        unit, form = next(each for each in units if self.latest >= 2 * each[0] or each[0] == 1)
        marks = ticks(self.start / unit, (self.start + max(self.latest, 1)) / unit, 5, 1)
        return [(self.x(at * unit - self.start), _written(at * unit, form)) for at in marks]

    def heading(self, x: float) -> str:
        return _written(self.start + x, "%Y-%m-%d %H:%M:%S UTC")


def returns_chart(details: Details) -> Chart | None:
    if not (details.watched and (returns := details.watched.returns)):
        return None
    start, tried = returns[0][0], details.registry.canaries()
    generations = sorted({generation for _, generation, _, _ in returns})
    apart = len(generations) <= _OWN_CURVES
    busiest = {at: by for at, by, _, _ in sorted(returns, key=lambda each: each[2])}
    points: dict[str, list[Point]] = {}
    for at, by, count, mean in returns:
        name = f"generation {by}" if apart else "champion" if by == busiest[at] else "canaries"
        note = f"{count:,} episodes" + f" of generation {by}" * (not apart)
        if name != "canaries" or by in tried:
            points.setdefault(name, []).append(Point(at - start, mean, note=note))
    curves = [Curve(name, own, joined=name != "canaries") for name, own in points.items()]
    caption = "The mean return of an episode, with exploration, by the generation that served it"
    return TimeChart("In production", curves, int(returns[-1][0] - start), caption, start=start)


def canary_chart(details: Details) -> Chart | None:
    points = [
        Point(number, trial.gain, *trial.interval, note=trial.reason)
        for number, trial in canaries(details.registry, details.watched).items()
        if trial.gain is not None and trial.interval
    ]
    curves, latest = [Curve("gain", points, False, details.ever_champion)], details.registry.latest
    caption = "Gain in return over the champion, in production"
    return Chart("Canaries", curves, latest, caption, levels={"": 0.0}) if points else None


def _written(seconds: float, form: str) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime(form)
