"""The Discounting Chain."""
