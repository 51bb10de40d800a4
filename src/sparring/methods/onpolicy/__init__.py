"""What the on-policy methods share: a base class, settings and advantages."""
