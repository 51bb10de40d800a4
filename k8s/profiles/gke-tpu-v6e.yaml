# GKE with TPU v6e nodes. Pods reach the bucket through Workload Identity, so there is no key.
# Goes with k8s/chart. Replace REGISTRY, and give --store gs://BUCKET/sparring.
host: http://localhost:8080  # kubectl port-forward -n kubeflow svc/ml-pipeline-ui 8080:80
service_account: sparring
non_root: true
provider: gke
image: REGISTRY/sparring-cpu:0.2.0
defaults: {cpu: 500m, memory: 2Gi}
collect:
  image: REGISTRY/sparring-tpu:0.2.0
  cpu: 64
  memory: 256Gi
  accelerator: {kind: tpu, type: tpu-v6e-slice, count: 4, topology: 2x2}
  spot: true
  retries: 5
train:  # For a slice of four hosts, set topology to 4x4 and train.hosts to 4.
  image: REGISTRY/sparring-tpu:0.2.0
  cpu: 64
  memory: 256Gi
  accelerator: {kind: tpu, type: tpu-v6e-slice, count: 4, topology: 2x2}
  spot: true
  retries: 5
evaluate:
  image: REGISTRY/sparring-tpu:0.2.0
  cpu: 64
  memory: 256Gi
  accelerator: {kind: tpu, type: tpu-v6e-slice, count: 4, topology: 2x2}
  spot: true
  retries: 5
