# Argo Workflows on the cluster of your kubeconfig, with the store in S3. Goes with k8s/chart.
# Replace REGISTRY, and give --store s3://BUCKET/sparring.
backend: argo
namespace: argo
service_account: sparring
image: REGISTRY/sparring-cpu:0.2.0
non_root: true
env:
  AWS_DEFAULT_REGION: us-east-1  # For a server of your own, add AWS_ENDPOINT_URL.
secrets:
  AWS_ACCESS_KEY_ID: {name: sparring-store, key: AWS_ACCESS_KEY_ID}
  AWS_SECRET_ACCESS_KEY: {name: sparring-store, key: AWS_SECRET_ACCESS_KEY}
defaults: {cpu: 500m, memory: 2Gi}
collect: {cpu: 2, memory: 4Gi}
train: {cpu: 2, memory: 4Gi}
evaluate: {cpu: 2, memory: 4Gi}
