# docs/cluster-setup.md explains these values, and values.schema.json checks them.

# kubeflow (standalone Kubeflow Pipelines), kubeflow-multi-user or argo.
platform: kubeflow
# The cpu image, as `make images` prints it. Runs and the chart's own pods use it.
image: ""

kubeflow:
  namespace: kubeflow
  # The Secrets that Kubeflow's launcher reads. Add any that the ConfigMap kfp-launcher names.
  artifactSecrets: [mlpipeline-minio-artifact]

store:
  # s3://BUCKET/PREFIX or gs://BUCKET/PREFIX. On Kubeflow, the default is Kubeflow's own S3 server.
  uri: ""
  # For an S3 server other than Amazon's.
  endpoint: ""
  region: us-east-1
  # Give the keys, or name a Secret that holds them. Workload Identity needs neither.
  accessKeyId: ""
  secretAccessKey: ""
  existingSecret:
    name: ""
    accessKeyIdKey: AWS_ACCESS_KEY_ID
    secretAccessKeyKey: AWS_SECRET_ACCESS_KEY

# For all three accounts, such as iam.gke.io/gcp-service-account.
accountAnnotations: {}

# Keys of a recipe's `cluster` section, for every run in the namespace. A recipe's own keys win.
cluster:
  defaults: {cpu: 500m, memory: 4Gi}

controller:
  image: ""
  # The Secrets that it may read, beside those named above. With null it may read any, so that it
  # reaches the webhook of every recipe.
  secrets: null
  resources:
    requests: {cpu: 50m, memory: 768Mi}
    limits: {memory: 768Mi}

# One entry for each line to serve, such as `go-small: {}` or `go-small: {replicas: 2}`.
servers: {}
serverDefaults:
  image: ""
  # The Service's name. The default is sparring-serve-LINE.
  service: ""
  # What to serve: champion, latest or a generation's number.
  generation: champion
  replicas: 1
  # More options for `sparring serve`.
  args: []
  resources:
    requests: {cpu: 100m, memory: 1Gi}
    limits: {memory: 4Gi}
  # Runs `sparring monitor` beside the server, which withdraws a harmful canary within minutes.
  monitor: true
  monitorResources:
    requests: {cpu: 20m, memory: 256Mi}
    limits: {memory: 2Gi}

rewards:
  # A Secret with the key `token`. By default the chart makes sparring-rewards once, and keeps it.
  existingSecret: ""

exporter:
  enabled: true
  image: ""
  # A line is overdue when no run has succeeded for this long.
  maxAge: 26h
  # Lines that must come to exist, each with its age, as in {weekly: 8d, retired: never}.
  lines: {}
  resources:
    requests: {cpu: 20m, memory: 128Mi}
    limits: {memory: 1Gi}

prometheus:
  # Makes a PodMonitor and a PrometheusRule, with the labels by which your Prometheus selects them.
  operator: false
  labels: {}

grafana:
  # Makes a ConfigMap for Grafana's sidecar.
  dashboard: false
  labels: {grafana_dashboard: "1"}

# For all of the chart's own pods, in Kubernetes' terms.
pods:
  env: []
  volumes: []
  volumeMounts: []
  nodeSelector: {}
  tolerations: []
