# What a train step on many hosts does. Whoever may create a JobSet may run any pod in the
# namespace, so leave this file out where every recipe has train.hosts: 1.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sparring-jobsets
rules:
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [create, get, delete]
  # Only the Job says that a deadline has passed.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sparring-jobsets
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: sparring-jobsets
subjects:
  - kind: ServiceAccount
    name: sparring
