# Any cluster with nodes of four cores, with the store on the S3 server that comes with Kubeflow
# Pipelines. Goes with k8s/chart. Replace REGISTRY, and give --store s3://mlpipeline/sparring.
# In a full Kubeflow, a namespace's keys reach only s3://mlpipeline/private/NAMESPACE/sparring.
host: http://localhost:8080  # kubectl port-forward -n kubeflow svc/ml-pipeline-ui 8080:80
service_account: sparring
non_root: true
image: REGISTRY/sparring-cpu:0.2.0
env:
  AWS_ENDPOINT_URL: http://seaweedfs.kubeflow:8333
  AWS_DEFAULT_REGION: us-east-1
secrets:
  AWS_ACCESS_KEY_ID: {name: mlpipeline-minio-artifact, key: accesskey}
  AWS_SECRET_ACCESS_KEY: {name: mlpipeline-minio-artifact, key: secretkey}
defaults: {cpu: 500m, memory: 2Gi}
collect: {cpu: 2, memory: 4Gi}
train: {cpu: 2, memory: 4Gi}
evaluate: {cpu: 2, memory: 4Gi}
