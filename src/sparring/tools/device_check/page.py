"""A check's result as one page of Markdown."""

import textwrap
from typing import Any

from sparring.reporting.markdown import escape, table
from sparring.reporting.units import duration, number, percent

COLUMNS = [
    *("method", "result", "update error", "loss error", "same bits"),
    *("updates/s", "busy", "compiling"),
]
STAND_IN = "The CPU stood in for an accelerator, so this says nothing of any GPU or TPU."


def cells(method: dict[str, Any]) -> list[str]:
    compared, speed = method.get("compared", {}), method.get("speed", {})
    errors = (compared.get(key) for key in ("update_error", "loss_error"))
    busy = speed.get("busy")
    return [
        method["method"],
        "FAILED" if method["faults"] else "passed",
        *("" if error is None else f"{error:.1e}" for error in errors),
        {True: "yes", False: "no", None: ""}[compared.get("same_bits")],
        number(speed["updates_per_s"]) if "updates_per_s" in speed else "",
        f"{percent(sum(busy) / len(busy))} of {len(busy)}" if busy else "not traced",
        duration(speed["compile_seconds"]) if "compile_seconds" in speed else "",
    ]


def page(result: dict[str, Any]) -> str:
    machine, most = result["machine"], result["tolerances"]
    facts = {"sparring": result["sparring"]} | result["variables"]
    facts |= machine.get("device", {}) | machine.get("libraries", {})
    known = ([escape(name), escape(str(v))] for name, v in facts.items() if v is not None)
    parts = [
        f"# Sparring's device check {'passed' if result['passed'] else 'failed'}",
        *[f"**{STAND_IN}**"] * result["stand_in"],
        table(COLUMNS, map(cells, result["methods"])),
        f"Each array's update may differ from the CPU's by {most['update_error']:g} of its length, "
        f"and a loss by {most['loss_error']:g} of the largest. Busy is the share of five updates "
        "in which a device ran an operation, and the number of devices that did.",
    ]
    if "error" in machine:
        parts += ["## JAX did not start", _verbatim(machine["error"])]
    for method in (each for each in result["methods"] if each["faults"] and "error" not in machine):
        parts += [f"## {method['method']}", escape(" ".join(method["faults"]))]
        failed = (own for own in method.values() if isinstance(own, dict) and "error" in own)
        parts += [_verbatim(own["error"]) for own in failed]
    return "\n\n".join([*parts, "## The machine", table(["name", "value"], known)]) + "\n"


def _verbatim(text: str) -> str:
    return textwrap.indent(text, "    ")
