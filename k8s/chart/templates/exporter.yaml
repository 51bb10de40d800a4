{{- define "sparring.exporter.container" -}}
{{- $exporter := .Values.exporter }}
{{- $command := list "sparring" "exporter" "--host=0.0.0.0" "--port=9464" (print "--max-age=" $exporter.maxAge) }}
{{- range $line, $age := $exporter.lines }}
  {{- $command = append $command (print $line "=" $age) }}
{{- end }}
{{- /* A line that is served must come to exist. */}}
{{- range $line, $_ := .Values.servers }}
  {{- if not (hasKey $exporter.lines $line) }}
    {{- $command = append $command $line }}
  {{- end }}
{{- end }}
command: {{ toJson $command }}
ports:
  - {name: http, containerPort: 9464}
resources: {{ toJson $exporter.resources }}
readinessProbe: {httpGet: {path: /metrics, port: http}, timeoutSeconds: 10}
{{- end }}

{{- if .Values.exporter.enabled }}
{{ include "sparring.deployment" (dict "root" . "name" "sparring-exporter" "component" "exporter" "image" .Values.exporter.image "gets" "store" "metricsPort" 9464 "container" (include "sparring.exporter.container" .)) }}
{{- end }}
{{- if .Values.prometheus.operator }}
{{- $labels := merge (include "sparring.labels" . | fromYaml) .Values.prometheus.labels }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: sparring
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: sparring}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [exporter, server]}
  podMetricsEndpoints:
    - port: http
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: sparring
  labels: {{ toJson $labels }}
spec: {{- .Files.Get "files/alerts.yaml" | replace `namespace=~".*"` (printf "namespace=%q" .Release.Namespace) | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if .Values.grafana.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: sparring-dashboard
  labels: {{ merge (include "sparring.labels" . | fromYaml) .Values.grafana.labels | toJson }}
data:
  sparring.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
