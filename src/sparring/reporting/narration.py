"""Each event's words, for a terminal and for a pod's log."""

import json

from sparring.reporting.events import Event, progress_line
from sparring.reporting.units import counted, number


def narrate(event: Event) -> str | None:
    """None for an event that is not meant for people."""
    match event["event"]:
        case "start":
            generation = event["generation"]
            return event["step"] + ("" if generation is None else f" of generation {generation}")
        case "progress":
            return progress_line(event)
        case "note":
            return str(event["message"])
        case "warning":
            return f"warning: {event['message']}"
        case "inferred":
            settings = (f"{key}={json.dumps(value)}" for key, value in event["settings"].items())
            return f"From the data: {', '.join(settings)}"
        case "begun":
            return "\n".join(_data(event["data"], event["skipped"])) or None
        case "verdict":
            scores = "".join(f"; {name} {value:.4g}" for name, value in event["scores"].items())
            return f"verdict: {event['reason']}{scores}"
        case "row":
            row = event["row"]
            state = "champion" if row["promoted"] else row["state"]
            verb = "has" if state == "passed" else "is"
            return f"Generation {row['generation']} {verb} {state}: {row['reason']}"
        case "trial" if "failure" in event:
            return f"{event['line']} failed: {event['failure']}"
        case "trial":
            scores = ", ".join(f"{name} {number(value)}" for name, value in event["scores"].items())
            return f"{event['line']}@{event['generation']}: {scores}"
    return None


def _data(totals: dict[str, int], skipped: list[dict[str, str]]) -> list[str]:
    lines = [f"  skipped {entry['file']}: {entry['reason']}" for entry in skipped]
    if totals["skipped"] > len(skipped):
        lines.append("  skipped.json in each of the line's datasets names more")
    if not totals["episodes"]:
        return lines
    if not (totals["steps"] or totals["rows"]):  # They are files that Sparring never opens.
        return [f"data: {counted(totals['episodes'], 'file')}", *lines]
    read = f"{counted(totals['episodes'], 'record')} with {counted(totals['steps'], 'step')}"
    return [f"data: {read}; {totals['skipped']:,} skipped", *lines]
