"""Long learning runs and timings: `python -m benchmarks.NAME`."""
