apiVersion: v1
kind: Service
metadata:
  name: batchwell
spec:
  selector: {app: batchwell}
  ports:
    - {name: http, port: 8000, targetPort: http}
