apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: batchwell
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: batchwell}
