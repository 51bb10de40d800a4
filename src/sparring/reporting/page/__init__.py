"""A line's report, as HTML and as Markdown."""
