"""Environments stepped on the host: any of Gymnasium's, and the families built on it. No JAX."""
