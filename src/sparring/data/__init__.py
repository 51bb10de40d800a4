"""Reading the data that users bring."""
