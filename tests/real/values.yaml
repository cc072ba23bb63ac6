# A whole platform, as the tests install it. Every pod meets the restricted Pod Security level.
nodePlaceholder:
  enabled: true

gateway:
  enabled: true
  auth: none
  replicas: 1
  peers: [{ipBlock: {cidr: 10.200.0.1/32}}]  # the relay from loopback

prePuller:
  enabled: true
  image: {tag: "1.36"}

pools:
  shell:
    namespace: agents
    replicas: 2
    template:
      podTemplate:
        spec:
          <<: &pod
            terminationGracePeriodSeconds: 0
            securityContext:
              runAsNonRoot: true
              runAsUser: 1000
              seccompProfile: {type: RuntimeDefault}
          containers:
            - &main
              name: main
              image: busybox:1.36
              command: [sleep, "86400"]
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
  home:
    namespace: agents
    replicas: 1
    template:
      service: true
      volumeClaimTemplates:
        - metadata: {name: data}
          spec:
            accessModes: [ReadWriteOnce]
            resources: {requests: {storage: 1Gi}}
      podTemplate:
        spec:
          <<: *pod
          containers:
            - <<: *main
              volumeMounts: [{name: data, mountPath: /data}]
  # A drain cannot evict this pool's claimed pods.
  guarded:
    namespace: agents
    replicas: 1
    disruptionBudget: {enabled: true}
    template:
      podTemplate:
        spec:
          <<: *pod
          containers: [*main]
  # Fits in the room that one default balloon holds.
  large:
    namespace: agents
    replicas: 0
    template:
      podTemplate:
        spec:
          <<: *pod
          containers:
            - <<: *main
              resources: {requests: {memory: 2Gi}}
  # The cluster has two of these slots, as it might have two GPUs, and balloons hold both.
  slot:
    namespace: agents
    replicas: 0
    nodePlaceholder: {replicas: 2}
    template:
      podTemplate:
        spec:
          <<: *pod
          initContainers:
            - <<: *main
              name: prepare
              command: ["true"]
          containers:
            - <<: *main
              resources: {limits: {example.com/slot: 1}}

policies:
  one-day:
    ttl: {maxSeconds: 86400}
