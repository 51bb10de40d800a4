"""Argo Workflows, without Kubeflow."""
