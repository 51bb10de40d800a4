"""Numbers as a person reads them."""


def number(value: float) -> str:
    """About three significant digits, without an exponent where a person would write none."""
    text = f"{value:,.0f}" if 100 <= abs(value) < 1e7 else f"{value + 0.0:.3g}"
    return text.replace("-", "−")


def percent(value: float) -> str:
    return f"{100 * value:.3g}%"


def duration(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.1f}{unit}"
    return f"{seconds:.0f}s"
