apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxClaim
metadata: {name: conversation-42, namespace: agents}
spec:
  warmPoolRef: {name: agent}
  readyTimeoutSeconds: 180
  env:
  - {name: REPO, value: 'https://example.com/customer/app.git'}
  files:
  - {path: settings.json, value: '{"model": "small"}'}
  - path: token
    secretKeyRef: {name: conversation-42, key: token}
---
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxClaim
metadata:
  name: workshop
  namespace: agents
  annotations: {argocd.argoproj.io/sync-options: SkipDryRunOnMissingResource=true}
spec:
  warmPoolRef: {name: python}
  lifecycle: {shutdownTime: '2035-01-01T18:00:00Z', shutdownPolicy: Retain}
---
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxClaim
metadata: {name: my-sandbox}
spec:
  warmPoolRef: {name: shell}
  ttl: {seconds: 3600}
---
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxClaim
metadata:
  name: t-812
  namespace: farm
  labels: {example.com/run: '4711'}
spec:
  warmPoolRef: {name: python}
  readyTimeoutSeconds: 120
  lifecycle: {shutdownPolicy: Delete}
---
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxTemplate
metadata: {name: python, namespace: staging}
spec:
  ttl: {seconds: 14400}
  podTemplate:
    spec:
      containers:
      - name: runtime
        image: registry.example.com/you/python-runtime:2.3.1
        ports:
        - {containerPort: 8888}
        resources:
          requests: {cpu: 250m, memory: 512Mi}
---
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxWarmPool
metadata: {name: python, namespace: staging}
spec:
  sandboxTemplateRef: {name: python}
  replicas: 2
  autoscaling: {maxReplicas: 40}
---
apiVersion: agents.x-k8s.io/v1beta1
kind: Sandbox
metadata: {name: sleepy}
spec:
  activityProbe:
    heartbeat: {}
    probeIntervalSeconds: 4
    minProbeIntervalSeconds: 1
  activityRules:
  - config: {secondsSinceActive: 16}
    effect: {pauseSandbox: true}
  podTemplate:
    spec:
      terminationGracePeriodSeconds: 1
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: main
        image: busybox:1.36
        command: [sh, -c, echo "Hello from $HOSTNAME" >/tmp/index.html && exec httpd -f -p 8888 -h /tmp]
        resources:
          requests: {cpu: 10m, memory: 16Mi}
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop: [ALL]
---
apiVersion: sandkeeper.io/v1beta1
kind: SandboxPolicy
metadata: {name: campus}
spec:
  mode: Audit
  match:
    matchNamespace:
      selector:
        matchExpressions:
        - {key: example.edu/notebooks, operator: Exists}
  activityProbe:
    probeIntervalSeconds: 300
    jupyter: {port: 8888, tokenEnv: JUPYTER_TOKEN}
  activityRules:
  - match:
      matchNamespace:
        selector:
          matchLabels: {example.edu/exempt: 'true'}
    effect: {pauseSandbox: false, deleteSandbox: false}
  - match:
      matchPodConfig:
        selector:
          matchLabels: {example.edu/gpu: 'true'}
    config: {secondsSinceActive: 1800, minRunningSeconds: 1200}
    effect: {pauseSandbox: true}
  - match:
      matchNamespace:
        selector:
          matchLabels: {example.edu/notebooks: teaching}
    config: {secondsSinceActive: 3600}
    effect: {pauseSandbox: true}
  - config: {secondsSinceActive: 28800}
    effect: {pauseSandbox: true}
  - match:
      matchNamespace:
        selector:
          matchLabels: {example.edu/notebooks: teaching}
    config: {secondsSinceActive: 10368000}
    effect: {deleteSandbox: true}
---
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxClaim
metadata: {name: ada, namespace: cs101}
spec:
  warmPoolRef: {name: python}
---
apiVersion: sandkeeper.io/v1beta1
kind: SandboxPolicy
metadata: {name: trial}
spec:
  match:
    matchNamespace:
      selector:
        matchLabels: {tier: trial}
  ttl: {maxSeconds: 86400}
---
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxTemplate
metadata: {name: shell}
spec:
  envVarsInjectionPolicy: Allowed
  podTemplate:
    spec:
      terminationGracePeriodSeconds: 1
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: main
        image: busybox:1.36
        command: [sleep, '2147483647']
        resources:
          requests: {cpu: 10m, memory: 16Mi}
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop: [ALL]
---
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxWarmPool
metadata: {name: shell}
spec:
  replicas: 6
  updateStrategy: {type: RollingUpdate}
  sandboxTemplateRef: {name: shell}
---
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxTemplate
metadata: {name: agent-with-probe}
spec:
  activityProbe:
    probeIntervalSeconds: 300
    http: {port: 7070, path: /state, idleMilliseconds: /quietMs, busy: /jobs}
  activityRules:
  - config: {secondsSinceActive: 1800}
    effect: {pauseSandbox: true}
  - config: {secondsSinceActive: 604800}
    effect: {deleteSandbox: true}
  podTemplate:
    spec:
      containers:
      - {name: main, image: 'example.com/agent:1'}
---
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxTemplate
metadata: {name: workspace}
spec:
  failedPodPolicy: Recreate
  podTemplate:
    spec:
      containers:
      - name: main
        image: busybox:1.36
        command: [sleep, '86400']
---
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxTemplate
metadata: {name: pauses-when-unused}
spec:
  podTemplate:
    spec:
      containers:
      - name: main
        image: python:3.12-slim
        command: [python, -m, http.server, '8888']
  activityProbe:
    heartbeat: {}
  activityRules:
  - config: {secondsSinceActive: 900}
    effect: {pauseSandbox: true}
---
apiVersion: sandkeeper.io/v1beta1
kind: SandboxPolicy
metadata: {name: free-tier}
spec:
  mode: Audit
  match:
    matchNamespace:
      selector:
        matchLabels: {tier: free}
  ttl: {defaultSeconds: 3600, maxSeconds: 86400}
  activityProbe:
    jupyter: {tokenEnv: JUPYTER_TOKEN}
    probeIntervalSeconds: 300
  activityRules:
  - config: {secondsSinceActive: 1800}
    effect: {pauseSandbox: true}
---
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxTemplate
metadata: {name: python}
spec:
  claimedPodMetadata:
    annotations: {karpenter.sh/do-not-disrupt: 'true'}
  podTemplate:
    spec:
      containers:
      - name: main
        image: python:3.13-slim
        command: [sleep, infinity]
---
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxWarmPool
metadata: {name: python}
spec:
  sandboxTemplateRef: {name: python}
  replicas: 5
  autoscaling: {maxReplicas: 200}
  updateStrategy: {type: RollingUpdate}
---
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxClaim
metadata: {name: chat-42}
spec:
  warmPoolRef: {name: python}
  readyTimeoutSeconds: 120
---
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxWarmPool
metadata: {name: classroom}
spec:
  sandboxTemplateRef: {name: python}
  replicas: 0
  schedule:
  - {name: class, cron: 0 9 * * 1-5, timeZone: Europe/Berlin, durationSeconds: 7200, replicas: 30}
---
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxTemplate
metadata: {name: agent}
spec:
  envVarsInjectionPolicy: Allowed
  claimSetup: {envAsFile: true, script: '#!/bin/sh

      . /run/claim/env

      [ -d /project/.git ] || git clone -- "$REPO" /project

      '}
  podTemplate:
    spec:
      containers:
      - {name: main, image: 'registry.example.com/you/agent:1.4.0'}
---
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxClaim
metadata: {name: session-42}
spec:
  warmPoolRef: {name: agent}
  env:
  - {name: REPO, value: 'https://example.com/app.git'}
  files:
  - {path: settings/agent.json, value: '{"model": "small"}'}
  - path: token
    secretKeyRef: {name: session-42, key: token}
---
apiVersion: sandkeeper.io/v1beta1
kind: SandboxPolicy
metadata: {name: classes}
spec:
  match:
    matchNamespace:
      selector:
        matchLabels: {example.com/kind: class}
  concurrency:
  - {maxRunning: 20}
  - {maxRunning: 2, perLabel: example.com/student, whenFull: Refuse}
---
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxTemplate
metadata: {name: notebook}
spec:
  ttl: {seconds: 28800}
  warnBeforeSeconds: 900
  keepVolumesSeconds: 604800
  volumeClaimTemplates:
  - metadata: {name: home}
    spec:
      accessModes: [ReadWriteOnce]
      resources:
        requests: {storage: 5Gi}
  podTemplate:
    spec:
      containers:
      - name: main
        image: busybox:1.36
        command: [sleep, infinity]
        volumeMounts:
        - {name: home, mountPath: /home/user}
        - {name: pod, mountPath: /etc/pod}
      volumes:
      - name: pod
        downwardAPI:
          items:
          - path: ends-at
            fieldRef: {fieldPath: 'metadata.annotations[''sandkeeper.io/ends-at'']'}
---
apiVersion: agents.x-k8s.io/v1beta1
kind: Sandbox
metadata: {name: an-hour}
spec:
  ttl: {seconds: 3600, startPolicy: onReady}
  podTemplate:
    spec:
      containers:
      - name: main
        image: busybox:1.36
        command: [sleep, infinity]
