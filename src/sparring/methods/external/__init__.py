"""Any program trains, and any program scores."""
