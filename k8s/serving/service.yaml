apiVersion: v1
kind: Service
metadata:
  name: sparring-serve
spec:
  sessionAffinity: ClientIP  # The steps of an episode then reach one replica.
  ports:
    - {name: http, port: 8000, targetPort: http}
