"""The HTML page: report."""

import typer

commands = typer.Typer()
