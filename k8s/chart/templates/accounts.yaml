{{- define "sparring.steps.rules" -}}
# Argo's executor reports a step's outputs.
- {apiGroups: [argoproj.io], resources: [workflowtaskresults], verbs: [create, patch]}
# The report reads why a pod ended, and the first step does so for earlier runs.
- {apiGroups: [argoproj.io], resources: [workflows], verbs: [get, list]}
{{- if ne .Values.platform "argo" }}
# Kubeflow's driver looks up its own pod.
- {apiGroups: [""], resources: [pods], verbs: [get]}
# Kubeflow's launcher finds where artifacts are kept, and the key to that place.
- {apiGroups: [""], resources: [configmaps], resourceNames: [kfp-launcher], verbs: [get]}
- {apiGroups: [""], resources: [secrets], resourceNames: {{ toJson .Values.kubeflow.artifactSecrets }}, verbs: [get]}
{{- end }}
{{- end }}

{{- /* Steps run as the first. Workers, servers, monitors and the exporter need only the store. */}}
{{- range list "sparring" "sparring-worker" "sparring-controller" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ . }}
  labels: {{- include "sparring.labels" $ | nindent 4 }}
  annotations: {{ toJson $.Values.accountAnnotations }}
automountServiceAccountToken: {{ ne . "sparring-worker" }}
---
{{- end }}
{{ include "sparring.role" (dict "root" . "name" "sparring-steps" "account" "sparring" "rules" (include "sparring.steps.rules" .)) }}
