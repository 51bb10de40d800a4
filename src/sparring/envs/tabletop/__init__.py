"""Tabletop pushing, from images."""
