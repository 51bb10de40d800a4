"""The sections that all recipes share."""
