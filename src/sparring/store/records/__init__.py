"""The stored documents: manifests, plans and the registry."""
