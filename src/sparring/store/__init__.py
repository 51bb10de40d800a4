"""The store: objects, manifests, the registry and lineage."""
