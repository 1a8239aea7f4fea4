# Two gateways on a PostgreSQL server that you provide. docs/deployment.md has the steps.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: threadgate-data
spec:
  accessModes: [ReadWriteMany] # the workspaces, which every pod must see
  resources:
    requests:
      storage: 20Gi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: threadgate
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      app: threadgate
  template:
    metadata:
      labels:
        app: threadgate
    spec:
      automountServiceAccountToken: false # the agent's commands run in this pod
      enableServiceLinks: false # a Service named "gateway" would overwrite GATEWAY_PORT
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app: threadgate
      containers:
        - name: gateway
          image: threadgate:0.1.0 # built from manifests/Dockerfile and pushed to your registry
          envFrom:
            - secretRef:
                name: threadgate
          env:
            - { name: GATEWAY_DATA_DIR, value: /data }
            - { name: GATEWAY_HOST, value: 0.0.0.0 }
            - { name: GATEWAY_PORT, value: "8787" }
            - { name: GATEWAY_WEB, value: "false" }
            - { name: GATEWAY_LOG_FORMAT, value: json }
          ports:
            - { name: http, containerPort: 8787 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 60
          # Not /readyz: a restart would not bring back a database or a platform that is away.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            preStop: # so that webhooks stop arriving before the port closes
              exec:
                command: [sleep, "5"]
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: config, mountPath: /etc/threadgate, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: data
          persistentVolumeClaim:
            claimName: threadgate-data
        - name: config
          configMap:
            name: threadgate
            optional: true
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: threadgate
spec:
  selector:
    app: threadgate
  ports:
    - { name: http, port: 8787, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: threadgate
spec:
  minAvailable: 1
  selector:
    matchLabels:
      app: threadgate
