apiVersion: v1
kind: Service
metadata:
  name: sparring-serve
spec:
  ports:
    - {name: http, port: 8000, targetPort: http}
