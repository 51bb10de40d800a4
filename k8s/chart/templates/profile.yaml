{{- if and (eq .Values.platform "kubeflow") (ne .Release.Namespace .Values.kubeflow.namespace) }}
  {{- fail (printf "A standalone Kubeflow runs every pipeline in its own namespace, so install there (--namespace %s), or set platform to argo or kubeflow-multi-user." .Values.kubeflow.namespace) }}
{{- end -}}
# Sparring's commands read this when they get --namespace and no profile.
apiVersion: v1
kind: ConfigMap
metadata:
  name: sparring-profile
  labels: {{- include "sparring.labels" . | nindent 4 }}
data:
  store: {{ (include "sparring.store" . | fromYaml).uri | quote }}
  profile.yaml: | {{- include "sparring.profile" . | nindent 4 }}
  {{- if eq .Values.platform "kubeflow" }}
  service: ml-pipeline:8888
  {{- end }}
