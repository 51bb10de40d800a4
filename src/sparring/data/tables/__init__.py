"""Logs of decisions as a source: CSV, Parquet, JSON lines and Minari."""
