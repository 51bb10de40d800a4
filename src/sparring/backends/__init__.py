"""Back ends run a recipe's graph: on this machine, on Kubeflow Pipelines or on Argo Workflows."""
