"""Looking at recipes: recipes, check."""

import typer

commands = typer.Typer()
