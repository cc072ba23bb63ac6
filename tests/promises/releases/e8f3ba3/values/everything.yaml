# Values that use every part of the chart that needs no other operator.
nodeSelector:
  pool: sandboxes
tolerations:
  - {key: sandboxes, operator: Exists, effect: NoSchedule}

controller:
  allowedLabelDomains: [example.com]
  podAnnotations:
    example.com/owner: platform

gateway:
  enabled: true
  auth: token
  domain: sandboxes.example.net
  peers:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: ingress}
  ingress: {enabled: true, className: public, tlsSecretName: sandboxes-tls}

nodePlaceholder:
  enabled: true
prePuller:
  enabled: true

pools:
  python:
    namespace: agents
    replicas: 2
    autoscaling:
      maxReplicas: 20
    schedule:
      - {name: class, cron: "0 9 29 2 *", timeZone: Europe/Berlin, durationSeconds: 7200, replicas: 10, leadSeconds: 600}
    updateStrategy:
      type: RollingUpdate
      maxSurge: 25%
    readinessGracePeriodSeconds: 600
    disruptionBudget:
      enabled: true
    nodePlaceholder:
      replicas: 1
    template:
      failedPodPolicy: Recreate
      spreadMembers: false
      service: true
      ttl:
        seconds: 3600
      activityProbe:
        http: {port: 7070, path: /state, idleMilliseconds: /quietMs}
      activityRules:
        - config: {secondsSinceActive: 7200}
          effect: {deleteSandbox: true}
      podTemplate:
        spec:
          initContainers:
            - name: fetch
              image: example.com/fetch:1
              resources:
                requests: {cpu: 300m}
          containers:
            - name: main
              image: python:3.13-slim
              resources:
                limits: {cpu: 100m, memory: 64Mi}
  scaled:
    namespace: agents
    replicas: null
    template:
      podTemplate:
        spec:
          imagePullSecrets:
            - name: registry
          containers:
            - name: main
              image: example.com/private:1

policies:
  ceiling:
    match:
      matchNamespace:
        selector:
          matchLabels: {tier: free}
    ttl:
      maxSeconds: 31536000
