image:
  repository: registry.example.com/you/sandkeeper

# A new node pulls the large images as it joins, before a student needs them.
prePuller:
  enabled: true

pools:
  python:
    namespace: cs101
    # No replicas here: keda.yaml sets that floor, and an upgrade must not undo it.
    autoscaling:
      maxReplicas: 200
    nodePlaceholder:
      replicas: 10
    # It has no probe and no rules. Those come from policy.yaml.
    template: &notebook
      service: true
      volumeClaimTemplates:
        - metadata: {name: home}
          spec:
            accessModes: [ReadWriteOnce]
            resources:
              requests: {storage: 10Gi}
      # Only the gateway may connect. Sandkeeper adds a rule for the probe.
      networkPolicy:
        ingress:
          - from:
              - namespaceSelector:
                  matchLabels: {kubernetes.io/metadata.name: gateway}
            ports:
              - port: 8888
        egress:
          - to:
              - ipBlock:
                  cidr: 0.0.0.0/0
                  except: [10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16, 169.254.0.0/16]
      podTemplate:
        spec: &pod
          # The rules above shut out the cluster's DNS.
          dnsPolicy: None
          dnsConfig:
            nameservers: [8.8.8.8, 1.1.1.1]
          securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 100}
          containers:
            - &jupyter
              name: jupyter
              image: registry.example.com/you/notebook:2026-autumn
              env:
                - name: JUPYTER_TOKEN
                  valueFrom:
                    secretKeyRef: {name: jupyter, key: token}
              ports:
                - {name: http, containerPort: 8888}
              # /api needs no token, and Jupyter does not count it as activity.
              readinessProbe:
                httpGet: {path: /api, port: http}
              volumeMounts:
                - {name: home, mountPath: /home/jovyan}
              resources:
                requests: {cpu: 250m, memory: 1Gi}
                limits: {memory: 2Gi}

  # A pool serves one namespace, so each course has its own.
  statistics:
    namespace: stats200
    replicas: 2
    template: *notebook

  gpu:
    namespace: vision-lab
    # A warm member would hold a GPU for nobody.
    replicas: 0
    template:
      <<: *notebook
      podTemplate:
        metadata:
          labels: {example.edu/gpu: "true"}
        spec:
          <<: *pod
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - <<: *jupyter
              image: registry.example.com/you/notebook-cuda:2026-autumn
              resources:
                limits: {cpu: 4, memory: 16Gi, nvidia.com/gpu: 1}
