"""Environments of other JAX libraries, compiled with the update."""
