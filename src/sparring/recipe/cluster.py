"""The `cluster` section: where each stage runs on Kubeflow."""

from sparring.recipe.base import Settings


class Cluster(Settings):
    profile: str | None = None
    """A YAML file of `cluster` settings that many recipes share; the recipe's own keys win."""
