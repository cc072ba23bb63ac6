image:
  repository: registry.example.com/you/sandkeeper

pools:
  agent:
    namespace: agents
    # The minimum. The pool grows with claims at once, and shrinks after five quiet minutes.
    replicas: 10
    autoscaling:
      maxReplicas: 200
      scaleDownDelaySeconds: 300
    # A new member is Ready before an old one goes.
    updateStrategy:
      type: RollingUpdate
    # Room for 12 more pods on running nodes, so that they need not wait for a new one.
    nodePlaceholder:
      replicas: 12
    # A node drain waits for conversations to end, which takes eight hours at most.
    disruptionBudget:
      enabled: true
    template:
      # Eight hours from the claim. Time spent in the pool does not count.
      ttl:
        seconds: 28800
      # The daemon answers {"quietMs": 41000, "jobs": 0}. Any other answer, or none, deletes nothing.
      activityProbe:
        probeIntervalSeconds: 60
        http:
          port: 7070
          path: /state
          idleMilliseconds: /quietMs
          # A running job is activity, even with no browser attached.
          busy: /jobs
      activityRules:
        - config: {secondsSinceActive: 900}
          effect: {deleteSandbox: true}
      # A claimed pod gets its claim's variables and files in /run/claim, and is Ready once this has run.
      envVarsInjectionPolicy: Allowed
      claimSetup:
        envAsFile: true
        script: |
          #!/bin/sh
          set -e
          . "$SANDKEEPER_CLAIM_DIR/env"
          # A clone gets its name only when it is whole, and later runs leave it alone.
          clone=clone-$(echo "$REPO" | git hash-object --stdin)
          if [ ! -d "$clone" ]; then
            rm -rf .partial
            git clone -- "$REPO" .partial
            mv .partial "$clone"
          fi
          ln -sfn "$clone" repo
      podTemplate:
        spec:
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            seccompProfile: {type: RuntimeDefault}
          volumes:
            - {name: project, emptyDir: {}}
          containers:
            - name: agent
              image: registry.example.com/you/agent:1.4.0
              workingDir: /project
              volumeMounts:
                - {name: project, mountPath: /project}
              ports:
                - {name: daemon, containerPort: 7070}
              # Without this, a member would count as warm before its daemon had started.
              readinessProbe:
                tcpSocket: {port: daemon}
                periodSeconds: 2
              resources:
                requests: {cpu: 500m, memory: 2Gi}
                limits: {memory: 2Gi}
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
