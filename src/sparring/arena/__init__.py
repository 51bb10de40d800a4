"""Comparing checkpoints: matches, gates, ratings, GTP."""
