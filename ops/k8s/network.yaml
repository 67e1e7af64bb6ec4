# Whatever the later policies do not allow is denied.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: baton-closed
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: baton}
  policyTypes: [Ingress, Egress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: baton-gateway
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: gateway}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 8000}]
  egress:
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: responses}
      ports: [{port: 6379}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: baton-responses
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: responses}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: gateway}
      ports: [{port: 6379}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: baton-redis
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: redis}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: baton}
      ports: [{port: 6379}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: baton-services
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: baton}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: NotIn, values: [redis, responses]}
  policyTypes: [Egress]
  egress:
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: redis}
      ports: [{port: 6379}]
    # To any address, since a cluster's resolver may be a pod or on the node.
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    # Model downloads, from public addresses only.
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
        - ipBlock: {cidr: "2000::/3"}
      ports: [{port: 443}]
