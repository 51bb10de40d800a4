"""Taking a policy elsewhere: export."""

from pathlib import Path
from typing import Annotated

import typer

from sparring.cli.common import JsonOption, ReferenceArgument, StoreOption, emit, open_store

commands = typer.Typer()


@commands.command()
def export(
    reference: ReferenceArgument,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="Where to write.")],
    force: Annotated[
        bool, typer.Option("--force", help="Replace the export's files in a non-empty folder.")
    ] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a policy as safetensors, StableHLO and a model card, for use without Sparring."""
    from sparring.tools.export import export_policy

    result = export_policy(open_store(store), reference, output.expanduser(), force)
    message = (
        f"Exported {result['reference']}. How to run it: {Path(result['folder'], 'README.md')}"
    )
    emit(as_json, result, lambda console: console.print(message, soft_wrap=True))
