"""Watching a line in production: its canary, and the alarms that its log raises."""
