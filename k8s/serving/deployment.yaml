apiVersion: apps/v1
kind: Deployment
metadata:
  name: sparring-serve
spec:
  replicas: 1  # Any number: an agent's memory travels in the request.
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      serviceAccountName: sparring-worker  # It needs the store, and nothing of Kubernetes.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60  # To finish its requests, and store its decision log.
      containers:
        - name: main
          image: sparring
          command: [sparring, serve, $(LINE), --host=0.0.0.0, --port=8000]
          env:
            - name: SPARRING_REWARDS_TOKEN  # Without it, a line in production takes no rewards.
              valueFrom:
                secretKeyRef: {name: sparring-rewards, key: token, optional: true}
          envFrom:
            - configMapRef: {name: sparring-serve}
            - secretRef: {name: sparring-store, optional: true}
          ports:
            - {name: http, containerPort: 8000}
          # It listens once the champion is loaded and compiled. Until its line exists and has a
          # champion, a server is live but not ready, and must not be restarted for that.
          startupProbe:
            httpGet: {path: /v2/health/live, port: http}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /v2/health/live, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop:  # Until the Service has stopped sending requests here.
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: 100m, memory: 1Gi}
            limits: {memory: 4Gi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
