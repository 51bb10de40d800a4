"""Taking credentials out of stored code: scrub."""

from collections import Counter
from dataclasses import asdict
from typing import Annotated

import typer

from sparring.cli.common import JsonOption, StoreOption, emit, open_store
from sparring.common.errors import InputError, SparringError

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
    copies = sorted(Counter((each.name, each.reason or "") for each in shown).items())
    lines = [
        f"{name} (in {count:,} {'copy' if count == 1 else 'copies'}){reason and ': '}{reason}"
        for (name, reason), count in copies
    ]
    if not doomed:
        lines.append("There is nothing to remove.")
    elif yes:
        lines.append(f"Removed {doomed:,}. Replace those credentials: they could be read.")
    else:
        lines.append(f"Nothing was removed. --yes removes {doomed:,} for good.")
    emit(as_json, {"applied": yes, "files": [asdict(each) for each in shown]}, "\n".join(lines))
    if unread:
        raise SparringError(
            f"These copies are damaged, and were not searched: {', '.join(unread)}. Restore or "
            "delete them."
        )
