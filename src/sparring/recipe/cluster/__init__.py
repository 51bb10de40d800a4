"""The `cluster` section."""

from sparring.recipe.cluster.section import IMAGE_VARIABLE, STAGES, Cluster, Stage, check_host

__all__ = ["IMAGE_VARIABLE", "STAGES", "Cluster", "Stage", "check_host"]
