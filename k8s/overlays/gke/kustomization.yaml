# Standalone Kubeflow Pipelines on GKE. Steps and workers reach the bucket through Workload
# Identity, so there is no key. Replace PROJECT. The node pools are in docs/cluster-setup.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kubeflow
resources:
  - ../../base
patches:
  - target:
      kind: ServiceAccount
    patch: |
      - op: add
        path: /metadata/annotations/iam.gke.io~1gcp-service-account
        value: sparring@PROJECT.iam.gserviceaccount.com
