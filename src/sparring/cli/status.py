"""A line's generations: status."""

import re
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sparring.cli.common import JsonOption, LineArgument, StoreOption, emit, open_store
from sparring.common.errors import InputError, SparringError
from sparring.reporting.units import duration, number

if TYPE_CHECKING:
    from rich.console import Console

commands = typer.Typer()

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


@commands.command()
def status(
    line: LineArgument,
    max_age: Annotated[
        str | None,
        typer.Option(metavar="AGE", help="Exit 1 if no generation was trained in, say, 26h."),
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a line's generations, its champion, and any alarms."""
    from sparring.cli.table import print_table
    from sparring.store.line import Line
    from sparring.tools.status import line_status

    limit = None if max_age is None else _seconds(max_age)
    result = line_status(Line(open_store(store), line))
    # A line that gives up every night is not being retrained.
    trained = [row for row in result["generations"] if not row["reason"].startswith("abandoned")]
    age = (datetime.now(UTC) - datetime.fromisoformat(trained[-1]["finished"])).total_seconds()
    result["age_seconds"] = round(age)
    result["overdue"] = limit is not None and age > limit

    def show(console: "Console") -> None:
        print_table(result["generations"])
        print_standing(console, result)

    emit(as_json, result, show)
    if result["overdue"]:
        raise SparringError(
            f"'{line}' is overdue: its last generation finished {duration(age)} ago, and "
            f"--max-age is {max_age}."
        )


def print_standing(console: "Console", result: dict[str, Any]) -> None:
    line, champion = result["line"], result["champion"]
    say = console.print
    say(f"champion: {line}@{champion}{' (pinned)' * result['pinned']}", style="bold")
    print_condition(console, result)
    if waiting := result["waiting"]:
        unpin = f"sparring unpin {line}, then " * result["pinned"]
        newest = f"{line}@{waiting[-1]}"
        say(f"waiting: {newest}. To promote it: {unpin}sparring approve {newest}", soft_wrap=True)
    if result["stalled"]:
        say(f"stalled: {result['rejections_in_a_row']} challengers in a row were rejected")
    if damaged := result.get("damaged"):
        say(f"damaged: {', '.join(damaged[:3])}. Run: sparring repair {line}", soft_wrap=True)
    last = result["last_run"] or {}
    if "cause" in last:
        state = {"cancelled": "was cancelled"}.get(last["state"], last["state"])
        say(f"the last run {state} at {last['ended']}: {last['cause']}", soft_wrap=True)
    if last.get("state") == "running":
        progress = " ({:,} of {:,})".format(*last["progress"]) if last["progress"] else ""
        say(f"a run is under way: {last['step']}{progress}")
    elif result["unfinished"]:
        say(
            f"generation {result['unfinished']} is unfinished. The next run finishes it with the "
            f"recipe it began with, unless you give it up: sparring abandon {line}",
            soft_wrap=True,
        )


def print_condition(console: "Console", result: dict[str, Any]) -> None:
    """The champion's latest scores and its alarms."""
    if scores := result.get("champion_scores"):
        when = f"generation {result['champion_scored_in']}'s evaluation"
        when += ", before the world changed" * result["champion_scores_outdated"]
        listed = ", ".join(f"{name} {number(value)}" for name, value in scores.items())
        console.print(f"the champion's scores in {when}: {listed}", soft_wrap=True)
    for alarm in result.get("ended_alarms", ()):
        console.print(f"before this champion: {alarm['text']}", soft_wrap=True)
    for alarm in result.get("alarms", ()):
        console.print(f"alarm: {alarm['text']}", style="bold red", soft_wrap=True)


def _seconds(age: str) -> float:
    part = r"(\d+(?:\.\d+)?)([smhd]|$)"
    if not re.fullmatch(f"(?:{part})+", age):
        raise InputError(f"--max-age {age!r} is not a duration. Use, say, 90m, 26h, 7d or 1d12h.")
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(part, age))
