# kubectl create secret generic batchwell --from-literal=token=...
# kubectl apply -k deploy/kubernetes
#
# It needs a claim named batchwell-store that many nodes can read, filled by import-job.yaml.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml, autoscaler.yaml, disruption-budget.yaml]
images:
  - name: batchwell
    newName: batchwell # where you pushed the image
    newTag: latest
