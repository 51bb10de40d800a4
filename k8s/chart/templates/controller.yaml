{{- define "sparring.controller.rules" -}}
- {apiGroups: [argoproj.io], resources: [workflows], verbs: [get, list, patch]}
- {apiGroups: [""], resources: [pods, events], verbs: [list]}
- {apiGroups: [""], resources: [pods/log], verbs: [get]}
- {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [create, get, list, delete]}
# Only the Job says that a deadline has passed.
- {apiGroups: [batch], resources: [jobs], verbs: [get]}
# It reads the keys to a run's store and webhook.
- apiGroups: [""]
  resources: [secrets]
  verbs: [get]
  {{- if kindIs "slice" .Values.controller.secrets }}
  {{- /* An empty list would allow all. */}}
  {{- $names := append .Values.controller.secrets "sparring-store" }}
  {{- range (include "sparring.profile" . | fromYaml).secrets }}
    {{- $names = append $names .name }}
  {{- end }}
  resourceNames: {{ uniq $names | toJson }}
  {{- end }}
{{- if ne .Values.platform "argo" }}
# It makes recurring runs from the schedules that are applied as manifests.
- {apiGroups: [""], resources: [configmaps], verbs: [list, patch]}
{{- end }}
{{- if eq .Values.platform "kubeflow-multi-user" }}
- {apiGroups: [pipelines.kubeflow.org], resources: [pipelines], verbs: [get, list, create, delete]}
- {apiGroups: [pipelines.kubeflow.org], resources: [experiments], verbs: [get, list, create]}
- {apiGroups: [pipelines.kubeflow.org], resources: [jobs], verbs: [get, list, create, delete, enable, disable]}
- {apiGroups: [pipelines.kubeflow.org], resources: [runs], verbs: [get, list]}
{{- end }}
{{- end }}

{{- define "sparring.controller.container" -}}
command: [sparring, controller, --host, $(POD_IP)]
env:
  - name: POD_IP
    valueFrom: {fieldRef: {fieldPath: status.podIP}}
  {{- if ne .Values.platform "argo" }}
  - {name: SPARRING_KFP_HOST, value: "http://ml-pipeline.{{ .Values.kubeflow.namespace }}.svc:8888"}
  {{- end }}
{{- if eq .Values.platform "kubeflow-multi-user" }}
volumeMounts:
  - {name: kubeflow-token, mountPath: /var/run/secrets/kubeflow/pipelines, readOnly: true}
{{- end }}
ports:
  - {name: http, containerPort: 8080}
resources: {{ toJson .Values.controller.resources }}
startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 3, failureThreshold: 100}
livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 10, failureThreshold: 6}
readinessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 10}
{{- end }}

{{- $name := "sparring-controller" }}
{{- $volumes := list }}
{{- if eq .Values.platform "kubeflow-multi-user" }}
  {{- $token := dict "path" "token" "audience" "pipelines.kubeflow.org" "expirationSeconds" 7200 }}
  {{- $volumes = list (dict "name" "kubeflow-token" "projected" (dict "sources" (list (dict "serviceAccountToken" $token)))) }}
{{- end }}
{{ include "sparring.role" (dict "root" . "name" $name "account" $name "rules" (include "sparring.controller.rules" .)) }}
---
# It is headless, because the controller knows a train step by its pod's address.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "sparring.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {app: {{ $name }}}
  ports:
    - {name: http, port: 8080}
---
{{ include "sparring.deployment" (dict "root" . "name" $name "component" "controller" "account" $name "image" .Values.controller.image "volumes" $volumes "container" (include "sparring.controller.container" .)) }}
