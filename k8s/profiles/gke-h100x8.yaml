# GKE with eight NVIDIA H100s for training. Pods reach the bucket through Workload Identity.
# Goes with k8s/chart. Replace REGISTRY, and give --store gs://BUCKET/sparring.
host: http://localhost:8080  # kubectl port-forward -n kubeflow svc/ml-pipeline-ui 8080:80
service_account: sparring
non_root: true
provider: gke
image: REGISTRY/sparring-cpu:0.2.0
defaults: {cpu: 500m, memory: 2Gi}
collect:
  image: REGISTRY/sparring-cuda:0.2.0
  cpu: 16
  memory: 32Gi
  accelerator: {kind: gpu, type: nvidia-h100-80gb, count: 1}
  spot: true
  retries: 5
train:
  image: REGISTRY/sparring-cuda:0.2.0
  cpu: 128
  memory: 256Gi
  accelerator: {kind: gpu, type: nvidia-h100-80gb, count: 8}
  spot: true
  retries: 5
evaluate:
  image: REGISTRY/sparring-cuda:0.2.0
  cpu: 16
  memory: 32Gi
  accelerator: {kind: gpu, type: nvidia-h100-80gb, count: 1}
  spot: true
  retries: 5
