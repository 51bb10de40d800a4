"""The generations table. It is printed a row at a time, as a run goes."""

from collections.abc import Iterable, Sequence

from sparring.reporting.units import duration, harmless
from sparring.reporting.worlds import WorldChange, Worlds
from sparring.store.generations import Row, gate_scores

_NARROWEST = 6


class Table:
    def __init__(self, rows: Sequence[Row]) -> None:
        """Has a column for each count, loss and score that `rows` have."""
        self._losses = _names(row.losses for row in rows)
        if len(self._losses) > 1 and "loss" in self._losses:
            self._losses.remove("loss")  # It is the sum of the others.
        # Generation 0 has no champion to meet, and the order must not depend on its being shown.
        self._scores = sorted(_names(row.scores for row in rows), key="champion".__eq__)
        collected = "games" if "champion" in self._scores else "episodes"
        counts = {"episodes": collected, "replay_size": "replay", "env_steps": "steps"}
        self._counts = {k: title for k, title in counts.items() if any(getattr(r, k) for r in rows)}
        self._champions = gate_scores(rows)
        self._gains = ["gain"] * any(_gain(row) != "-" for row in rows)
        losses = [name.removesuffix("_loss") + " loss" * (name != "loss") for name in self._losses]
        scores = [*self._scores, *(f"champion's {name}" for name in self._champions)]
        self._titles = ["gen", *self._counts.values(), *losses, *scores, *self._gains, "time"]

    def header(self) -> str:
        return harmless(self._join(self._titles, "verdict"))

    def above(self, change: WorldChange | None) -> list[str]:
        """The lines before a row. Another world starts a new table."""
        if not change:
            return []
        note = harmless(str(change))
        return [note] if change.comparable else ["", note, self.header()]

    def line(self, row: Row) -> str:
        cells = [
            str(row.generation),
            *(_count(getattr(row, key)) for key in self._counts),
            *(_number(row.losses.get(name)) for name in self._losses),
            *(_number(row.scores.get(name)) for name in self._scores),
            *(_number(row.champion_scores.get(name)) for name in self._champions),
            *(_gain(row) for _ in self._gains),
            duration(sum(row.seconds.values())),
        ]
        kinds = ", ".join(dict.fromkeys(alarm["kind"] for alarm in row.alarms))
        return self._join(cells, f"{row.state} (alarm: {kinds})" if kinds else row.state)

    def _join(self, cells: Sequence[str], last: str) -> str:
        widths = [4, *(max(len(title), _NARROWEST) for title in self._titles[1:])]
        return "  ".join([*(c.rjust(w) for c, w in zip(cells, widths, strict=True)), last])


def print_table(rows: Sequence[Row]) -> None:
    table, worlds = Table(rows), Worlds()
    lines = (line for row in rows for line in (*table.above(worlds.add(row)), table.line(row)))
    print("\n".join([table.header(), *lines]))


def _names(mappings: Iterable[dict[str, float]]) -> list[str]:
    return list(dict.fromkeys(name for mapping in mappings for name in mapping))


def _gain(row: Row) -> str:
    """Over the champion, on the gate's own seeds."""
    verdict = row.verdict
    paired = (
        verdict.get("gate") in ("paired", "off-policy", "no-worse") and "champion" not in row.scores
    )
    if not (paired and verdict["interval"]):
        return "-"
    return "+" * (verdict["estimate"] > 0) + _number(verdict["estimate"])


def _count(count: int) -> str:
    for unit, size in (("G", 10**9), ("M", 10**6), ("k", 10**3)):
        if count >= 10 * size:
            return f"{count / size:.0f}{unit}"
    return str(count) if count else "-"


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.3f}" if abs(value) < 10 else f"{value:.4g}"
