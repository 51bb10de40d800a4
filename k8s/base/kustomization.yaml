apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
  - pairs:
      app.kubernetes.io/name: sparring
resources:
  - service-accounts.yaml
  - steps-role.yaml
  - report-role.yaml
  - controller.yaml
