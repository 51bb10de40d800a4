"""Markdown tables, printed a row at a time."""

from collections.abc import Iterable


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells: str) -> None:
    row(*cells)
    row(*["---"] * len(cells))


def listed(values: Iterable[float]) -> str:
    return ", ".join(f"{value:.2f}" for value in values)
