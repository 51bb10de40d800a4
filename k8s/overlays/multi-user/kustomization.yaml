# A full Kubeflow, where runs live in a user's namespace and run as its account default-editor.
# That account has what KFP needs, and gets only the rights to watch and to JobSets.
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
      name: sparring-jobsets|sparring-watch
    patch: |
      - op: replace
        path: /subjects/0/name
        value: default-editor
