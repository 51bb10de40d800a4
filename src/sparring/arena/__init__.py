"""Comparing checkpoints: referees, gates, ratings."""
