"""Checking results afresh: compare, reproduce."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from sparring.cli.common import JsonOption, ReferenceArgument, StoreOption, emit, open_store, table
from sparring.cli.playing import keep_compiled_programs
from sparring.common.errors import SparringError
from sparring.reporting import events
from sparring.reporting.units import number, span

if TYPE_CHECKING:
    from rich.console import Console

commands = typer.Typer()

_CHANGES_SHOWN = 8


@commands.command()
def compare(
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="REFERENCE... [KEY=VALUE]...",
            help="The checkpoints to compare, and overrides that apply to all.",
        ),
    ],
    pairs: Annotated[
        int,
        typer.Option(
            min=10, max=10**6, metavar="N", help="Common seeds, or pairs of games in each match."
        ),
    ] = 200,
    seed: Annotated[int, typer.Option(metavar="N", help="Another seed gives other episodes.")] = 0,
    world: Annotated[
        str | None,
        typer.Option(
            metavar="REFERENCE",
            help="Score all by this checkpoint's recipe. Default: the newest in the lines named.",
        ),
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Rank checkpoints of one line or several, on episodes or games that no gate has seen."""
    keep_compiled_programs()
    from sparring.tools.compare import compare

    references, overrides = [w for w in words if "=" not in w], [w for w in words if "=" in w]
    progress = events.progress("compare")
    result = compare(open_store(store), references, overrides, pairs, seed, progress, world)
    for caveat in result["caveats"]:
        events.warn(caveat)
    emit(as_json, result, lambda console: _show_ranking(console, result))


@commands.command()
def reproduce(
    reference: ReferenceArgument, store: StoreOption = None, as_json: JsonOption = False
) -> None:
    """Train a generation again from its plan, storing nothing; exit 1 if the bits differ."""
    keep_compiled_programs()
    from sparring.tools.reproduce import reproduce

    result = reproduce(open_store(store), reference)
    emit(as_json, result, lambda console: _show_reproduction(console, result))
    if not result["identical"]:
        raise SparringError(f"{result['reference']} came out with other bits.")


def _show_ranking(console: "Console", result: dict[str, Any]) -> None:
    first = result["ranking"][0]["reference"]
    behind = {each["second"]: each for each in result["differences"] if each["first"] == first}
    titles = ["reference", result["score"], "95% interval", "behind the first", "95% interval"]
    rows = []
    for place in result["ranking"]:
        gap = behind.get(place["reference"])
        cells = [number(gap["lead"]), span(gap["interval"])] if gap else ["", ""]
        rows.append([place["reference"], number(place["score"]), span(place["interval"]), *cells])
    console.print(table(titles, rows))
    console.print(f"All were scored in the world of {result['world']['reference']}.")
    if result["best"]:
        console.print(f"{first} is the best.")
    elif close := [name for name, gap in behind.items() if not gap["shown"]]:
        console.print(f"No lead is shown for {first} over {', '.join(close)}.")


def _show_reproduction(console: "Console", result: dict[str, Any]) -> None:
    if result["identical"]:
        console.print(f"{result['reference']} is identical: {result['params_sha256']}")
        return
    console.print(f"stored: {result['params_sha256']}\nagain:  {result['reproduced_sha256']}")
    found = {"files": result["files"]} | {
        kind: [f"{name} was {then} and is {now}" for name, (then, now) in changes.items()]
        for kind, changes in result["differences"].items()
    }
    for kind, items in found.items():
        more = [f"{len(items) - _CHANGES_SHOWN} more in --json"] * (len(items) > _CHANGES_SHOWN)
        if items:
            console.print(f"{kind}: {'; '.join([*items[:_CHANGES_SHOWN], *more])}")
    if result["needs_gpu_deterministic"]:
        console.print(
            "A GPU adds in no fixed order. Only a generation that was trained with "
            "`gpu_deterministic: true` comes out the same on one."
        )
    elif not result["differences"]:
        console.print(
            "Code, data, libraries and device are the same. So the training has chance that its "
            "seed does not set, or writes something such as the time into its files."
        )
