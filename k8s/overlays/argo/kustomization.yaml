# Argo Workflows without Kubeflow. Set the namespace to one that your workflow controller manages.
# The keys of an S3 store go in the Secret sparring-store, made by hand so that they stay out of git.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: argo
resources:
  - ../../base
patches:
  # Without KFP's driver and launcher, only Argo's executor needs anything.
  - target:
      kind: Role
      name: sparring-steps
    patch: |
      - op: replace
        path: /rules
        value:
          - apiGroups: [argoproj.io]
            resources: [workflowtaskresults]
            verbs: [create, patch]
  - target:
      kind: Deployment
    patch: |
      - op: remove
        path: /spec/template/spec/containers/0/env/1
