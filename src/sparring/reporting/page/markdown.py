"""A line at a glance, for the Kubeflow UI's Markdown viewer."""

import html
import re
import textwrap

from sparring.reporting.page.line_summary import Dossier
from sparring.store.line import Line

_ROWS = 15
_SCORES = 5
_LONGEST = 160
_MARKUP = re.compile(r"[\\`*_\[\]()!|~:@$]")


def summary_markdown(line: Line) -> str:
    """The champion and the newest generations, in a few kB however long the line is."""
    dossier = Dossier(line)
    registry, rows = dossier.registry, dossier.rows[-_ROWS:][::-1]
    names = dossier.score_names[:_SCORES]
    pinned = " (pinned)" if registry.pinned else ""
    parts = [
        f"## {_text(line.name)}",
        f"**Champion: generation {registry.champion}{pinned}.** {_text(dossier.crowning.reason)}",
    ]
    if dossier.stall:
        parts.append(f"**Stalled:** the last {dossier.stall} challengers were rejected.")
    table = [["Generation", "Verdict", *map(_text, names), "Reason"], ["---"] * (len(names) + 3)]
    for row in rows:
        scores = [f"{row.scores[name]:.4g}" if name in row.scores else "" for name in names]
        verdict = "**promoted**" if row.promoted else "rejected"
        table.append([str(row.generation), verdict, *scores, _text(row.reason)])
    parts.append("\n".join(f"| {' | '.join(cells)} |" for cells in table))
    if earlier := len(dossier.rows) - len(rows):
        parts.append(f"The report has the {earlier:,} generations before these.")
    return "\n\n".join(parts) + "\n"


def _text(value: str) -> str:
    """One bounded line that Markdown and HTML both leave as it is."""
    lines = textwrap.wrap(" ".join(value.split()), _LONGEST) or [""]
    short = lines[0] + ("…" if len(lines) > 1 else "")
    return html.escape(_MARKUP.sub(r"\\\g<0>", short), quote=False)
