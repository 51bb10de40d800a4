"""The learning methods, one folder each."""
