apiVersion: apps/v1
kind: Deployment
metadata:
  name: batchwell
spec:
  selector:
    matchLabels: {app: batchwell}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app: batchwell}
    spec:
      # Kubernetes would set BATCHWELL_PORT=tcp://..., after the Service of that name.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: batchwell}
      containers:
        - name: batchwell
          image: batchwell
          ports:
            - {name: http, containerPort: 8000}
          env:
            - name: BATCHWELL_TOKEN
              valueFrom:
                secretKeyRef: {name: batchwell, key: token}
            - {name: BATCHWELL_OFFLINE, value: "1"}
            - {name: BATCHWELL_THREADS, value: "4"}
            - {name: BATCHWELL_LOG_FORMAT, value: json}
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 8Gi} # the mapped datasets' cache counts too
          startupProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 2
            failureThreshold: 90
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          lifecycle:
            preStop: # until the Service has stopped sending new connections
              exec: {command: [sleep, "5"]}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: store, mountPath: /data, readOnly: true}
            - {name: cache, mountPath: /cache}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: store
          persistentVolumeClaim: {claimName: batchwell-store, readOnly: true}
        - {name: cache, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
