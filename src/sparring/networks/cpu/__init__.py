"""Faster forms of standard layers, for CPUs."""
