"""What MkDocs calls while it builds the site."""

import re

_KEYS = re.compile(r"<table>(?=\s*<thead>\s*<tr>\s*<th>[^<]*</th>\s*<th>Default</th>)")


def on_page_content(html: str, **_: object) -> str:
    """Marks the tables of keys for site.css. The theme does not style a table that has a class."""
    return _KEYS.sub("<table data-keys>", html)
