"""A line at a glance, for the Kubeflow UI's Markdown viewer."""

import textwrap

from sparring.common.redaction import redact
from sparring.reporting.markdown import escape, table
from sparring.reporting.page.line_summary import LineSummary
from sparring.store.line import Line

_ROWS = 15
_SCORES = 5
_LONGEST = 160


def summary_markdown(line: Line) -> str:
    """The champion and the newest generations, in a few kB however long the line is."""
    summary = LineSummary(line)
    registry, rows = summary.registry, summary.rows[-_ROWS:][::-1]
    names = summary.score_names[:_SCORES]
    pinned = " (pinned)" if registry.pinned else ""
    reason = _text(summary.promotion_event.reason)
    parts = [
        f"## {_text(line.name)}",
        f"**Champion: generation {registry.champion}{pinned}.** {reason}",
    ]
    parts += [f"**Alarm:** {escape(alarm['text'])}" for alarm in summary.condition.alarms]
    if summary.stall:
        parts.append(f"**Stalled:** the last {summary.stall} challengers were rejected.")
    header, cells = ["Generation", "Verdict", *map(_text, names), "Reason"], []
    for row in rows:
        scores = [f"{row.scores[name]:.4g}" if name in row.scores else "" for name in names]
        verdict = "**promoted**" if row.state == "promoted" else row.state
        cells.append([str(row.generation), verdict, *scores, _text(row.reason)])
        change = summary.worlds.get(row.generation)
        if change and not change.comparable and row is not rows[-1]:
            parts += [table(header, cells), escape(str(change))]
            cells = []
    parts.append(table(header, cells))
    if earlier := len(summary.rows) - len(rows):
        parts.append(f"The report has the {earlier:,} generations before these.")
    return "\n\n".join(parts) + "\n"


def _text(value: str) -> str:
    lines = textwrap.wrap(" ".join(redact(value).split()), _LONGEST) or [""]
    return escape(lines[0] + ("…" if len(lines) > 1 else ""))
