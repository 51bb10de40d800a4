"""The game of Go: its rules, compiled and on the host, and its records."""
