# One node of two cores and 8 GiB that Kubeflow Pipelines shares, with the store on KFP's own S3
# server. Steps ask for little CPU and use what is idle. Goes with k8s/chart.
# Replace REGISTRY, and give --store s3://mlpipeline/sparring.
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
defaults: {cpu: 50m, memory: 2Gi}
promote: {memory: 1Gi}
report: {memory: 1Gi}
