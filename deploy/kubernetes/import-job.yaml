# Fills the store. Set the image, the dataset's name and the claim that holds your files, then:
#
#     kubectl create -f deploy/kubernetes/import-job.yaml
#
# The replicas serve the dataset as soon as the job is complete.
apiVersion: batch/v1
kind: Job
metadata:
  generateName: batchwell-import-
spec:
  backoffLimit: 2
  ttlSecondsAfterFinished: 86400
  template:
    spec:
      restartPolicy: Never
      # Kubernetes would set BATCHWELL_PORT=tcp://..., after the Service of that name.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: import
          image: batchwell # where you pushed the image
          args: [import, my-images, /files] # or [pull, cifar10]
          resources:
            requests: {cpu: "4", memory: 4Gi}
            limits: {cpu: "4"} # it starts a decoding process for each core that it may use
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: store, mountPath: /data}
            - {name: files, mountPath: /files, readOnly: true}
            - {name: cache, mountPath: /cache}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: store
          persistentVolumeClaim: {claimName: batchwell-store}
        - name: files
          persistentVolumeClaim: {claimName: my-files, readOnly: true}
        - {name: cache, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
