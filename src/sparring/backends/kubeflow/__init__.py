"""Kubeflow Pipelines: the graph as a KFP pipeline, and the server's API."""
