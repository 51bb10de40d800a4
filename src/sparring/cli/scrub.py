"""Taking credentials out of stored code: scrub."""

from collections import Counter
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from sparring.cli.common import JsonOption, StoreOption, emit, open_store
from sparring.common.errors import InputError, SparringError

if TYPE_CHECKING:
    from rich.console import Console

commands = typer.Typer()


@commands.command()
def scrub(
    patterns: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[PATTERN]...",
            help="More files to remove, as in a .gitignore. '!NAME' spares one.",
        ),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="List the other files too.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Remove. Without it, only show.")] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find credentials in a store's copies of code, and remove them. Checkpoints still load."""
    from sparring.store.upkeep.scrub import scrub

    opened = open_store(store)
    files, unread = scrub(opened, patterns or (), apply=yes)
    if not (files or unread or opened.line_names()):
        raise InputError(f"{opened.uri} has no lines and no code. Name the store with --store.")
    shown = [each for each in files if each.reason or everything]
    doomed = sum(1 for each in files if each.reason)

    def show(console: "Console") -> None:
        for (name, reason), count in sorted(
            Counter((e.name, e.reason or "") for e in shown).items()
        ):
            copies = "1 copy" if count == 1 else f"{count:,} copies"
            console.print(f"{name} (in {copies}){reason and ': '}{reason}")
        if not doomed:
            console.print("There is nothing to remove.")
        elif yes:
            console.print(f"Removed {doomed:,}. Replace those credentials: they could be read.")
        else:
            console.print(f"Nothing was removed. --yes removes {doomed:,} for good.")

    emit(as_json, {"applied": yes, "files": [asdict(each) for each in shown]}, show)
    if unread:
        raise SparringError(
            f"These copies are damaged, and were not searched: {', '.join(unread)}. Restore or "
            "delete them."
        )
