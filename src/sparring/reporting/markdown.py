"""Users' text in Markdown."""

import html
import re
from collections.abc import Iterable

from sparring.common.redaction import redact

# `:` and `@` would start links, emoji and mentions. An `_` inside a word marks nothing.
_MARKUP = re.compile(r"[\\`*\[\]|#~:@$]|(?<![^\W_])_|_(?![^\W_])")


def escape(text: str) -> str:
    """One line that Markdown and HTML both show as it is, without secrets."""
    return html.escape(_MARKUP.sub(r"\\\g<0>", " ".join(redact(text).split())), quote=False)


def table(header: list[str], rows: Iterable[Iterable[str]]) -> str:
    """The cells are Markdown."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
