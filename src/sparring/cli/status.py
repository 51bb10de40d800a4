"""A line's generations: status."""

import typer

commands = typer.Typer()
