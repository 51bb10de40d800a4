# What Argo's executor and KFP's driver and launcher do in every step's pod.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sparring-steps
rules:
  # The executor reports the step's outputs.
  - apiGroups: [argoproj.io]
    resources: [workflowtaskresults]
    verbs: [create, patch]
  # The driver looks up its own pod.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  # The launcher finds where KFP keeps artifacts, and the key to that place.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kfp-launcher]
    verbs: [get]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [mlpipeline-minio-artifact]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sparring-steps
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: sparring-steps
subjects:
  - kind: ServiceAccount
    name: sparring
