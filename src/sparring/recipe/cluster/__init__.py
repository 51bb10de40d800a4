"""The `cluster` section."""

from sparring.recipe.cluster.section import (
    ACCELERATOR_VARIABLE,
    IMAGE_VARIABLE,
    STAGES,
    Cluster,
    Stage,
    check_host,
)

__all__ = ["ACCELERATOR_VARIABLE", "IMAGE_VARIABLE", "STAGES", "Cluster", "Stage", "check_host"]
