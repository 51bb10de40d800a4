# The pipeline's steps run as this account: cluster.service_account.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sparring
---
# The workers of a train step on many hosts. They need the store, and nothing of Kubernetes.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sparring-worker
automountServiceAccountToken: false
