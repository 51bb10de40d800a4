"""A line's history and upkeep: lineage, promote, rollback, pin, verify, prune."""

import typer

commands = typer.Typer()
