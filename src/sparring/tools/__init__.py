"""What is done with a trained line: status, matches, timing, export and serving."""
