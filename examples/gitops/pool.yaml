# Later: a pool that was in Git before the move, with its first new fields.
# Add them only once you will not go back, since agent-sandbox knows none of them.
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxTemplate
metadata:
  name: python
  namespace: staging
spec:
  # New. The TTL applies to later claims. Claimed sandboxes keep the deadlines that they have.
  ttl:
    seconds: 14400
  podTemplate:
    spec:
      containers:
        - name: runtime
          image: registry.example.com/you/python-runtime:2.3.1
          ports:
            - containerPort: 8888
          resources:
            requests: {cpu: 250m, memory: 512Mi}
---
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxWarmPool
metadata:
  name: python
  namespace: staging
spec:
  sandboxTemplateRef:
    name: python
  replicas: 2
  # New. Autoscaling writes only the pool's status, so self-heal has nothing to undo.
  autoscaling:
    maxReplicas: 40
