# Serves one line's champion at http://sparring-serve.NAMESPACE:8000. Apply an overlay first, for
# the account. Set the namespace, the image and the values below; for a second line, also a
# nameSuffix and another instance label. For `method: external`, build the image with EXTRAS=onnx.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kubeflow
labels:
  - pairs:
      app.kubernetes.io/name: sparring-serve
      app.kubernetes.io/instance: default
    includeSelectors: true
resources:
  - deployment.yaml
  - service.yaml
images:
  - name: sparring
    newName: REGISTRY/sparring-cpu
    newTag: 0.1.0
configMapGenerator:
  - name: sparring-serve
    literals:
      - LINE=go-small
      - SPARRING_STORE=s3://mlpipeline/sparring
      - AWS_ENDPOINT_URL=http://seaweedfs.kubeflow:8333
      - AWS_DEFAULT_REGION=us-east-1
