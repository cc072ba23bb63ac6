# This Sandbox is paused after 16 s with no heartbeat, which is the shortest idle time allowed.
# A heartbeat keeps it running, or resumes it:
#   kubectl annotate --overwrite sandbox sleepy sandkeeper.io/last-activity="$(date -u +%FT%TZ)"
apiVersion: agents.x-k8s.io/v1beta1
kind: Sandbox
metadata:
  name: sleepy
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
          command: [sleep, "2147483647"]
          resources:
            requests: {cpu: 10m, memory: 16Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
