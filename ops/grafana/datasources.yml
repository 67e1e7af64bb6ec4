apiVersion: 1
datasources:
  - name: Prometheus
    uid: prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    jsonData: {timeInterval: 5s}
    basicAuth: true
    basicAuthUser: baton
    secureJsonData: {basicAuthPassword: $GF_SECURITY_ADMIN_PASSWORD}
