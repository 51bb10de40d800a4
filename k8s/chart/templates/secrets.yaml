{{- if .Values.store.accessKeyId }}
apiVersion: v1
kind: Secret
metadata:
  name: sparring-store
  labels: {{- include "sparring.labels" . | nindent 4 }}
data:
  AWS_ACCESS_KEY_ID: {{ b64enc .Values.store.accessKeyId | quote }}
  AWS_SECRET_ACCESS_KEY: {{ b64enc .Values.store.secretAccessKey | quote }}
{{- end }}
{{- if and .Values.servers (not .Values.rewards.existingSecret) }}
{{- $present := lookup "v1" "Secret" .Release.Namespace "sparring-rewards" }}
---
apiVersion: v1
kind: Secret
metadata:
  name: sparring-rewards
  labels: {{- include "sparring.labels" . | nindent 4 }}
  annotations:
    # Clients hold this token, so it outlives the last server and the release.
    helm.sh/resource-policy: keep
data:
  token: {{ dig "data" "token" (randAlphaNum 40 | b64enc) $present | quote }}
{{- end }}
