"""Training on many hosts: as local processes, or as a JobSet. Only `worker` imports JAX."""
