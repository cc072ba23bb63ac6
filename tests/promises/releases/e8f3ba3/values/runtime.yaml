image:
  repository: registry.example.com/you/sandkeeper

# The SDK's tunnel cannot send a credential. Whoever may port-forward to the gateway reaches every sandbox.
gateway:
  enabled: true
  auth: none

pools:
  python:
    namespace: default
    replicas: 2
    updateStrategy:
      type: RollingUpdate
    template:
      # A claim's variables go into /run/claim/env, so that the claim still starts warm.
      envVarsInjectionPolicy: Allowed
      claimSetup:
        envAsFile: true
      # The gateway reports each request as activity, and the next request ends a pause.
      activityProbe:
        heartbeat: {}
      activityRules:
        - config: {secondsSinceActive: 600}
          effect: {pauseSandbox: true}
      ttl:
        seconds: 86400
      # Only the files on this volume outlast a pause.
      volumeClaimTemplates:
        - metadata: {name: workspace}
          spec:
            accessModes: [ReadWriteOnce]
            resources: {requests: {storage: 1Gi}}
      podTemplate:
        spec:
          securityContext:
            runAsNonRoot: true
            fsGroup: 1000
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: runtime
              image: registry.example.com/you/runtime:1
              # Without this, a member would count as warm before its server had started.
              readinessProbe:
                httpGet: {path: /, port: 8888}
                periodSeconds: 1
                timeoutSeconds: 5
                # A busy command must not make the sandbox unreachable.
                failureThreshold: 30
              volumeMounts:
                - {name: workspace, mountPath: /workspace}
              resources:
                requests: {cpu: 100m, memory: 128Mi}
                limits: {memory: 1Gi}
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
