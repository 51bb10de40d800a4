"""Recipes: their schema, and loading them from YAML with overrides."""
