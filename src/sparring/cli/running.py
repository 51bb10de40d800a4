"""Running the DAG: run, compile."""

import typer

commands = typer.Typer()
