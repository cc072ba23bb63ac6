image:
  repository: registry.example.com/you/sandkeeper

policies:
  two-hours:
    match:
      matchNamespace:
        selector:
          matchLabels: {kubernetes.io/metadata.name: farm}
    # No TTL or extension goes past this.
    ttl:
      maxSeconds: 7200

# One pool for each image. To add another, copy `node`.
pools:
  python: &pool
    namespace: farm
    # An image that nobody has claimed for five minutes costs nothing.
    replicas: 0
    autoscaling:
      maxReplicas: 1200
      scaleDownDelaySeconds: 300
    template: &template
      # Ten minutes from being claimed and Ready, so a slow image pull uses none of them.
      ttl:
        seconds: 600
        startPolicy: onReady
      service: true
      podTemplate:
        spec: &pod
          terminationGracePeriodSeconds: 1
          securityContext: {runAsNonRoot: true, runAsUser: 1000}
          containers:
            - &runner
              name: runner
              image: registry.example.com/you/runner-python:3.13
              resources:
                requests: {cpu: 250m, memory: 512Mi}
                limits: {memory: 1Gi}

  node:
    <<: *pool
    template:
      <<: *template
      podTemplate:
        spec:
          <<: *pod
          containers:
            - <<: *runner
              image: registry.example.com/you/runner-node:22

  rust:
    <<: *pool
    template:
      <<: *template
      podTemplate:
        spec:
          <<: *pod
          containers:
            - <<: *runner
              image: registry.example.com/you/runner-rust:1.90

  cuda:
    <<: *pool
    # Warm members count against the quota too.
    autoscaling:
      maxReplicas: 4
    template:
      <<: *template
      podTemplate:
        spec:
          <<: *pod
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - <<: *runner
              image: registry.example.com/you/runner-cuda:12.8
              resources:
                limits: {cpu: 4, memory: 16Gi, nvidia.com/gpu: 1}
