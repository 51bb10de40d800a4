# Standalone Kubeflow Pipelines on any cluster, with the store on an S3 server. The server's keys
# go in the Secret sparring-store, which is made by hand so that they stay out of git.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kubeflow
resources:
  - ../../base
