# A full Kubeflow, where runs live in a user's namespace and run as its account default-editor.
# That account has what KFP needs, and gets only the right to read Workflows.
# Set the namespace.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kubeflow-user-example-com
resources:
  - ../../base
patches:
  - target:
      name: sparring|sparring-steps
    patch: |
      $patch: delete
      kind: Any
      metadata:
        name: any
  - target:
      kind: RoleBinding
      name: sparring-report
    patch: |
      - op: replace
        path: /subjects/0/name
        value: default-editor
  # The controller signs in to Kubeflow Pipelines to apply the schedules in ConfigMaps.
  - target:
      kind: Deployment
    patch: |
      - op: add
        path: /spec/template/spec/volumes
        value:
          - name: kubeflow
            projected:
              sources:
                - serviceAccountToken: {path: token, audience: pipelines.kubeflow.org}
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts
        value:
          - {name: kubeflow, mountPath: /var/run/secrets/kubeflow/pipelines}
