"""A line at a glance, for the Kubeflow UI's Markdown viewer."""

import textwrap

from sparring.common.redaction import redact
from sparring.reporting.markdown import escape, table
from sparring.reporting.view import LineView

_ROWS = 15
_SCORES = 5
_LONGEST = 160


def summary_markdown(view: LineView) -> str:
    """The champion and the newest generations, in a few kB however long the line is."""
    rows, names = view.generations[-_ROWS:][::-1], view.score_names[:_SCORES]
    champion = f"generation {view.champion}{' (pinned)' * view.pinned}"
    parts = [f"## {_text(view.line)}", f"**Champion: {champion}.** {_text(view.champion_reason)}"]
    parts += [f"**Alarm:** {escape(alarm.text)}" for alarm in view.alarms]
    if view.stalled:
        parts.append(f"**Stalled:** the last {view.rejections_in_a_row} challengers were rejected.")
    header, cells = ["Generation", "Verdict", *map(_text, names), "Reason"], []
    for row in rows:
        scores = [f"{row.scores[name]:.4g}" if name in row.scores else "" for name in names]
        verdict = "**promoted**" if row.state == "promoted" else row.state
        cells.append([str(row.generation), verdict, *scores, _text(row.reason)])
        change = view.worlds.get(row.generation)
        if change and not change.comparable and row is not rows[-1]:
            parts += [table(header, cells), escape(str(change))]
            cells = []
    parts.append(table(header, cells))
    if earlier := len(view.generations) - len(rows):
        parts.append(f"The report has the {earlier:,} generations before these.")
    return "\n\n".join(parts) + "\n"


def _text(value: str) -> str:
    lines = textwrap.wrap(" ".join(redact(value).split()), _LONGEST) or [""]
    return escape(lines[0] + ("…" if len(lines) > 1 else ""))
