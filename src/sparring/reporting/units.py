"""Numbers and text as a person reads them."""

import re
from collections.abc import Iterable, Sequence


def number(value: float) -> str:
    """About three significant digits, without an exponent where a person would write none."""
    text = f"{value:,.0f}" if 100 <= abs(value) < 1e7 else f"{value + 0.0:.3g}"
    return text.replace("-", "−")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def span(interval: Iterable[float] | None) -> str:
    return " to ".join(map(number, interval or ()))


def first_few(items: Sequence[str], most: int = 5, separator: str = ", ") -> str:
    return separator.join(items[:most]) + f" and {len(items) - most:,} more" * (len(items) > most)


def percent(value: float) -> str:
    return f"{100 * value:.3g}%"


def duration(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.1f}{unit}"
    return f"{seconds:.0f}s"


def harmless(text: str) -> str:
    """Spells out control characters: a reason or a file's name must not steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)
