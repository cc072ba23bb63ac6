# This Sandbox is paused after 16 s with no request or heartbeat, which is the shortest idle time allowed.
# Either of these keeps it running, or resumes it. On simulated nodes, only the second has an answer.
#   curl -H 'X-Sandbox-ID: sleepy' "$SANDKEEPER_GATEWAY"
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
          command: [sh, -c, 'echo "Hello from $HOSTNAME" >/tmp/index.html && exec httpd -f -p 8888 -h /tmp']
          resources:
            requests: {cpu: 10m, memory: 16Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
