"""A policy for use elsewhere: export."""

import typer

commands = typer.Typer()
