# The report reads in its run's Workflow why a pod ended, and the first step does so for earlier runs.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sparring-report
rules:
  - apiGroups: [argoproj.io]
    resources: [workflows]
    verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sparring-report
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: sparring-report
subjects:
  - kind: ServiceAccount
    name: sparring
