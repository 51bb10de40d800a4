"""One thin KFP component for each stage.

KFP ships only a component's own source, so each imports what it calls. Inputs that a body does not
read are edges of the DAG: they order the steps and show the lineage in the Kubeflow UI.
"""

IMAGE = "sparring"
"""Replaced for each task when the pipeline is compiled for a cluster."""
