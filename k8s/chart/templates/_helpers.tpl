{{/* The store's address, its variables and its Secrets, as YAML. */}}
{{- define "sparring.store" -}}
{{- $store := .Values.store }}
{{- $uri := $store.uri }}
{{- $endpoint := $store.endpoint }}
{{- $secret := $store.existingSecret }}
{{- if ne (empty $store.accessKeyId) (empty $store.secretAccessKey) }}
  {{- fail "Give both store.accessKeyId and store.secretAccessKey, or neither." }}
{{- else if and $store.accessKeyId $secret.name }}
  {{- fail "Give the store's keys or store.existingSecret.name, not both." }}
{{- else if $store.accessKeyId }}
  {{- $secret = dict "name" "sparring-store" "accessKeyIdKey" "AWS_ACCESS_KEY_ID" "secretAccessKeyKey" "AWS_SECRET_ACCESS_KEY" }}
{{- end }}
{{- if not $uri }}
  {{- if eq .Values.platform "argo" }}
    {{- fail "Argo has no store of its own. Set store.uri to s3://BUCKET/PREFIX or gs://BUCKET/PREFIX." }}
  {{- end }}
  {{- $folder := ternary "" (printf "private/%s/" .Release.Namespace) (eq .Values.platform "kubeflow") }}
  {{- $uri = printf "s3://mlpipeline/%ssparring" $folder }}
  {{- $endpoint = $endpoint | default (printf "http://seaweedfs.%s:8333" .Values.kubeflow.namespace) }}
  {{- if not $secret.name }}
    {{- $secret = dict "name" "mlpipeline-minio-artifact" "accessKeyIdKey" "accesskey" "secretAccessKeyKey" "secretkey" }}
  {{- end }}
{{- end -}}
uri: {{ quote $uri }}
{{- if hasPrefix "s3://" $uri }}
env:
  AWS_DEFAULT_REGION: {{ quote $store.region }}
  {{- with $endpoint }}
  AWS_ENDPOINT_URL: {{ quote . }}
  {{- end }}
{{- with $secret.name }}
secrets:
  AWS_ACCESS_KEY_ID: {name: {{ quote . }}, key: {{ quote $secret.accessKeyIdKey }}}
  AWS_SECRET_ACCESS_KEY: {name: {{ quote . }}, key: {{ quote $secret.secretAccessKeyKey }}}
{{- end }}
{{- else if or $secret.name $endpoint }}
  {{- fail "The store's keys and endpoint are for s3://. For gs://, use Workload Identity (accountAnnotations)." }}
{{- end }}
{{- end }}

{{/* The `cluster` settings of the namespace's runs, as YAML. */}}
{{- define "sparring.profile" -}}
{{- $profile := omit (include "sparring.store" . | fromYaml) "uri" }}
{{- $backend := ternary "argo" "kubeflow" (eq .Values.platform "argo") }}
{{- $own := dict "backend" $backend "namespace" .Release.Namespace "image" .Values.image "service_account" "sparring" "non_root" true }}
{{- mergeOverwrite $profile $own (deepCopy .Values.cluster) | toYaml }}
{{- end }}

{{- define "sparring.labels" -}}
app.kubernetes.io/name: sparring
app.kubernetes.io/instance: {{ quote .Release.Name }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* A name of (prefix, line) that differs for each line, although Kubernetes allows fewer names. */}}
{{- define "sparring.name" -}}
{{- $name := join "-" . }}
{{- $plain := regexReplaceAll "[^a-z0-9]+" (lower $name) "-" | trunc 52 | trimSuffix "-" }}
{{- ternary $name (printf "%s-%s" $plain (sha256sum $name | trunc 8)) (eq $plain $name) }}
{{- end }}

{{/* A Role and its binding, from (root, name, account, rules). */}}
{{- define "sparring.role" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ .name }}
  labels: {{- include "sparring.labels" .root | nindent 4 }}
rules: {{- .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ .name }}
  labels: {{- include "sparring.labels" .root | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .name }}}
subjects:
  - {kind: ServiceAccount, name: {{ .account }}, namespace: {{ quote .root.Release.Namespace }}}
{{- end }}

{{/*
A Deployment of one container. It takes root, name, component and container (YAML), and optionally
image, account, volumes, metricsPort, and serves with replicas. `gets` says which of the runs'
variables it gets: "all", or "store", which leaves out the other Secrets.
*/}}
{{- define "sparring.deployment" -}}
{{- $values := .root.Values }}
{{- $store := include "sparring.store" .root | fromYaml }}
{{- $profile := include "sparring.profile" .root | fromYaml }}
{{- $container := fromYaml .container }}
{{- $env := list }}
{{- if .gets }}
{{- range $name, $value := merge (dict "SPARRING_STORE" $store.uri) ($profile.env | default dict) }}
  {{- /* Kubernetes expands $(NAME), and reads $$ as $. */}}
  {{- $text := ternary (toString $value) (toJson $value) (kindIs "string" $value) }}
  {{- $env = append $env (dict "name" $name "value" (replace "$" "$$" $text)) }}
{{- end }}
{{- range $name, $secret := $profile.secrets }}
  {{- if or (eq $.gets "all") (hasPrefix "AWS_" $name) }}
    {{- $env = append $env (dict "name" $name "valueFrom" (dict "secretKeyRef" $secret)) }}
  {{- end }}
{{- end }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .name }}
  labels: {{- include "sparring.labels" .root | nindent 4 }}
spec:
  {{- if .serves }}
  replicas: {{ .replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  {{- else }}
  replicas: 1
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels: {app: {{ .name }}}
  template:
    metadata:
      labels:
        {{- include "sparring.labels" .root | nindent 8 }}
        app: {{ .name }}
        app.kubernetes.io/component: {{ .component }}
        {{- if not .serves }}
        sidecar.istio.io/inject: "false"
        {{- end }}
      annotations:
        # New keys restart the pod. The checksum is too short to tell anything of them.
        sparring/store-keys: {{ print $values.store.accessKeyId $values.store.secretAccessKey | sha256sum | trunc 4 | quote }}
        {{- with .metricsPort }}
        prometheus.io/scrape: "true"
        prometheus.io/port: {{ quote . }}
        {{- end }}
    spec:
      serviceAccountName: {{ .account | default "sparring-worker" }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      {{- with $profile.pull_secrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      nodeSelector: {{ toJson $values.pods.nodeSelector }}
      tolerations: {{ toJson $values.pods.tolerations }}
      volumes: {{ concat $values.pods.volumes (.volumes | default list) | default list | toJson }}
      containers:
        - name: {{ .component }}
          image: {{ .image | default $values.image | quote }}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          env: {{- concat $env ($container.env | default list) $values.pods.env | toYaml | nindent 12 }}
          volumeMounts: {{ concat $values.pods.volumeMounts ($container.volumeMounts | default list) | default list | toJson }}
          {{- omit $container "env" "volumeMounts" | toYaml | nindent 10 }}
{{- end }}
