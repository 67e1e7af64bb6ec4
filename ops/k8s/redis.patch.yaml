# What the bus and the store of responses have in common.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  replicas: 1
  # Two at once would split the mesh, or write one file together.
  strategy: {type: Recreate}
  template:
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: redis:7.4-alpine
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: baton, key: REDIS_PASSWORD}
          ports:
            - {name: redis, containerPort: 6379}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          readinessProbe:
            exec: {command: [redis-cli, -e, ping]}
            periodSeconds: 2
            timeoutSeconds: 3
          livenessProbe:
            exec: {command: [redis-cli, -e, ping]}
            periodSeconds: 10
            timeoutSeconds: 5
