"""A canary in words."""

from sparring.reporting.units import number, percent, span
from sparring.store.records.registry import Canary

_ENDS = {"promoted": "was promoted", "waiting": "waits for approval", "withdrawn": "was withdrawn"}


def about_canary(canary: Canary) -> str:
    name = f"generation {canary.generation}"
    if canary.state == "queued":
        return f"{name} waits for its turn"
    if canary.state != "running":
        return f"{name} {_ENDS[canary.state]}, since {canary.reason}"
    text = f"{name} gets {percent(canary.share)} of the episodes, and has had {canary.episodes:,}"
    if canary.gain is not None and canary.interval:
        text += f", with a gain of {number(canary.gain)} ({span(canary.interval)})"
    return text
