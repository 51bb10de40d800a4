"""Looking at data: inspect."""

import typer

commands = typer.Typer()
