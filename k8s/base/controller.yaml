# The controller of docs/controller.md. It runs none of the users' code. Name its image with:
#   kubectl set image -n NAMESPACE deployment/sparring-controller controller=IMAGE
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sparring-controller
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sparring-controller
rules:
  - apiGroups: [argoproj.io]
    resources: [workflows]
    verbs: [get, list, patch]
  - apiGroups: [""]
    resources: [pods, events]
    verbs: [list]
  # The keys to a run's store and webhook, and its workers' logs.
  - apiGroups: [""]
    resources: [secrets, pods/log]
    verbs: [get]
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [create, get, list, delete]
  # Only the Job says that a deadline has passed.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get]
  # Kubeflow's schedules that are applied as manifests.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sparring-controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: sparring-controller
subjects:
  - kind: ServiceAccount
    name: sparring-controller
---
# It is headless, because the controller knows a train step by its pod's address.
apiVersion: v1
kind: Service
metadata:
  name: sparring-controller
spec:
  clusterIP: None
  selector: {app: sparring-controller}
  ports:
    - {name: http, port: 8080}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sparring-controller
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: sparring-controller}
  template:
    metadata:
      labels: {app: sparring-controller, sidecar.istio.io/inject: "false"}
    spec:
      serviceAccountName: sparring-controller
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          image: sparring-cpu:0.2.0
          command: [sparring, controller, --host, $(POD_IP)]
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: SPARRING_KFP_HOST
              value: http://ml-pipeline.kubeflow.svc:8888
          resources:
            requests: {cpu: 50m, memory: 768Mi}
            limits: {memory: 768Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          startupProbe:
            httpGet: {path: /healthz, port: 8080}
            periodSeconds: 3
            failureThreshold: 100
          livenessProbe:
            httpGet: {path: /healthz, port: 8080}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /healthz, port: 8080}
            timeoutSeconds: 10
