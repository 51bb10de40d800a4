"""Working with a cluster: submit, schedule, doctor."""

import typer

commands = typer.Typer()
