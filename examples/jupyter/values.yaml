image:
  repository: registry.example.com/you/sandkeeper

# A new node pulls the large images as it joins, before a student needs them.
prePuller:
  enabled: true

pools:
  python:
    namespace: cs101
    replicas: 2
    # 180 notebooks are Ready for the class at 09:00 on Tuesdays. The pool grows from 08:45, and
    # until 09:05 it replaces each notebook that a student takes.
    schedule:
      - name: tuesday-class
        cron: "0 9 * * 2"
        timeZone: Europe/London
        leadSeconds: 900
        durationSeconds: 300
        replicas: 180
    autoscaling:
      maxReplicas: 200
    nodePlaceholder:
      replicas: 10
    # The template's probe and rules come from policy.yaml.
    template: &notebook
      service: true
      volumeClaimTemplates:
        - metadata: {name: home}
          spec:
            accessModes: [ReadWriteOnce]
            resources:
              requests: {storage: 10Gi}
      podTemplate:
        spec: &pod
          securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 100}
          containers:
            - &jupyter
              name: jupyter
              image: registry.example.com/you/notebook:2026-autumn
              env:
                - name: TOKEN_PREFIX
                  valueFrom:
                    secretKeyRef: {name: jupyter, key: token}
                - name: POD_UID
                  valueFrom:
                    fieldRef: {fieldPath: metadata.uid}
                # Each pod has its own token. The prefix keeps it from those who can only read pods.
                - name: JUPYTER_TOKEN
                  value: $(TOKEN_PREFIX)-$(POD_UID)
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
    # This pool keeps no warm members, because each would hold a GPU while it waits.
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
