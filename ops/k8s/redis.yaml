apiVersion: apps/v1
kind: Deployment
metadata:
  name: baton-redis
  labels: {app.kubernetes.io/component: redis}
spec:
  replicas: 1
  # Two at once would split the mesh.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/component: redis}
  template:
    metadata:
      labels: {app.kubernetes.io/component: redis}
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: redis:7.4-alpine
          command:
            - sh
            - -c
            # On standard input, the password is on no command line. Snapshots keep the stored responses;
            # an append-only file would write every step to disk.
            - |
              umask 077
              exec redis-server - <<END
              requirepass "${REDISCLI_AUTH:?REDIS_PASSWORD is empty}"
              dir /data
              save 60 1
              stop-writes-on-bgsave-error no
              appendonly no
              maxmemory 768mb
              maxmemory-policy noeviction
              END
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: baton, key: REDIS_PASSWORD}
          ports:
            - {name: redis, containerPort: 6379}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
          startupProbe:
            tcpSocket: {port: redis}
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            exec: {command: [redis-cli, -e, ping]}
            periodSeconds: 2
            timeoutSeconds: 3
          livenessProbe:
            exec: {command: [redis-cli, -e, ping]}
            periodSeconds: 10
            timeoutSeconds: 5
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: baton-redis}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: baton-redis
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: baton-redis
spec:
  selector: {app.kubernetes.io/component: redis}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
