# The watch step reads its run's Workflow, and marks a pod that cannot start as failed, so that the
# run ends and is reported. The report step reads there why a pod ended. A Role cannot single out
# Sparring's pods, so this reaches every pod of the namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sparring-watch
rules:
  - apiGroups: [argoproj.io]
    resources: [workflows]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sparring-watch
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: sparring-watch
subjects:
  - kind: ServiceAccount
    name: sparring
