"""The DAG, and running it here or on Kubeflow."""
