"""Memory tasks from animal experiments: pair association, match-to-sample and the radial maze."""
