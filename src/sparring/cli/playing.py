"""Playing: match, gtp, play."""

import typer

commands = typer.Typer()
