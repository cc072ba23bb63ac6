# Keeps six sandboxes running and unclaimed, and replaces each one that is claimed.
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxWarmPool
metadata:
  name: shell
spec:
  replicas: 6
  # After an edit to the template, replace the members without ever having fewer than six Ready.
  updateStrategy:
    type: RollingUpdate
  sandboxTemplateRef:
    name: shell
