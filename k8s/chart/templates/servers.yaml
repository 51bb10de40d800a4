{{- define "sparring.server.container" -}}
command: {{ concat (list "sparring" "serve" .reference "--host=0.0.0.0" "--port=8000") .args | toJson }}
env:
  - name: SPARRING_REWARDS_TOKEN
    valueFrom: {secretKeyRef: {name: {{ quote .secret }}, key: token}}
ports:
  - {name: http, containerPort: 8000}
resources: {{ toJson .resources }}
# A new line's server is live but not ready until the first promotion, and is not restarted for that.
startupProbe: {httpGet: {path: /v2/health/live, port: http}, periodSeconds: 2, failureThreshold: 300}
readinessProbe: {httpGet: {path: /v2/health/ready, port: http}, timeoutSeconds: 5}
livenessProbe: {httpGet: {path: /v2/health/live, port: http}, timeoutSeconds: 5, failureThreshold: 6}
# This waits until the Service has stopped sending requests here.
lifecycle: {preStop: {exec: {command: [sleep, "5"]}}}
{{- end }}

{{- range $line, $given := .Values.servers }}
{{- $server := mergeOverwrite (deepCopy $.Values.serverDefaults) $given }}
{{- $name := include "sparring.name" (list "sparring-serve" $line) }}
{{- $generation := toString $server.generation }}
{{- $_ := set $server "reference" (ternary $line (printf "%s@%s" $line $generation) (eq $generation "champion")) }}
{{- $_ = set $server "secret" ($.Values.rewards.existingSecret | default "sparring-rewards") }}
{{- $common := dict "root" $ "image" $server.image "gets" "all" }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $server.service | default $name | quote }}
  labels: {{- include "sparring.labels" $ | nindent 4 }}
spec:
  selector: {app: {{ $name }}}
  sessionAffinity: ClientIP
  ports:
    - {name: http, port: 8000, targetPort: http}
---
{{ include "sparring.deployment" (merge (dict "name" $name "component" "server" "serves" true "replicas" $server.replicas "metricsPort" 8000 "container" (include "sparring.server.container" $server)) $common) }}
{{- if $server.monitor }}
{{- $container := dict "command" (list "sparring" "monitor" $line "--wait") "resources" $server.monitorResources }}
---
{{ include "sparring.deployment" (merge (dict "name" (include "sparring.name" (list "sparring-monitor" $line)) "component" "monitor" "container" (toYaml $container)) $common) }}
{{- end }}
{{- end }}
