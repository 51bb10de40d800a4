"""The stages of the loop, as plain functions that need no Kubeflow."""
