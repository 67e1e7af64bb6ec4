# The bus. Nothing on it needs to outlive Redis.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: baton-redis
  labels: {app.kubernetes.io/component: redis}
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: redis}
  template:
    metadata:
      labels: {app.kubernetes.io/component: redis}
    spec:
      containers:
        - name: redis
          command:
            - sh
            - -c
            # On standard input, the password is on no command line.
            - |
              exec redis-server - <<END
              requirepass "${REDISCLI_AUTH:?REDIS_PASSWORD is empty}"
              save ""
              appendonly no
              maxmemory 768mb
              maxmemory-policy noeviction
              END
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 1Gi}
          startupProbe:
            tcpSocket: {port: redis}
            periodSeconds: 1
            failureThreshold: 60
---
apiVersion: v1
kind: Service
metadata:
  name: baton-redis
spec:
  selector: {app.kubernetes.io/component: redis}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
