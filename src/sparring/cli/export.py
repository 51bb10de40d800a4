"""Putting a policy to use: export, serve."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from sparring.cli.common import JsonOption, ReferenceArgument, StoreOption, emit, open_store

commands = typer.Typer()


class Format(StrEnum):
    jax = "jax"
    onnx = "onnx"


@commands.command()
def export(
    reference: ReferenceArgument,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="Where to write.")],
    form: Annotated[Format, typer.Option("--format", help="onnx adds policy.onnx.")] = Format.jax,
    force: Annotated[
        bool, typer.Option("--force", help="Replace the export's files in a non-empty folder.")
    ] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a policy as safetensors, StableHLO and a model card, for use without Sparring."""
    from sparring.tools.export import export_policy

    result = export_policy(open_store(store), reference, output.expanduser(), force, form.value)
    message = f"Exported {result['reference']} to {result['folder']}"
    if "jax" in result:
        card = Path(result["folder"], "README.md")
        message = f"Exported {result['reference']}. How to run it: {card}"
    emit(as_json, result, message)


@commands.command()
def serve(
    reference: ReferenceArgument,
    port: Annotated[
        int,
        typer.Option(
            min=0, max=65535, metavar="N", help="The port to listen on. 0 takes any free one."
        ),
    ] = 8000,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="0.0.0.0 lets in all who can reach this machine.")
    ] = "127.0.0.1",
    poll_seconds: Annotated[
        float,
        typer.Option(
            min=0.05, max=3600, metavar="S", help="The time between looks for a new champion."
        ),
    ] = 1,
    max_batch: Annotated[
        int,
        typer.Option(
            min=1, metavar="N", help="The most rows in a request, and in a call of the model."
        ),
    ] = 64,
    max_body_mib: Annotated[
        int, typer.Option(min=1, metavar="N", help="The largest body of a request, in MiB.")
    ] = 16,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Serve a line's champion by the Open Inference Protocol, and follow its changes."""
    from sparring.serving.run import Options, serve

    def started(facts: dict[str, Any]) -> None:
        message = f"Serving {facts['reference']} at {facts['url']}"
        if not facts["ready"]:
            message = f"Waiting for the line's first champion at {facts['url']}"
        emit(as_json, facts, message)
        sys.stdout.flush()

    options = Options(host, port, poll_seconds, max_batch, max_body_mib * 2**20)
    serve(open_store(store), reference, options, started)
