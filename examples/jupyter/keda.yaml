# Keeps 180 notebooks warm for the class at 09:00 on Tuesdays. KEDA sets the pool's replicas, and
# the pool's own autoscaling never goes below that number.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: tuesday-class
  namespace: cs101
spec:
  scaleTargetRef:
    apiVersion: extensions.agents.x-k8s.io/v1beta1
    kind: SandboxWarmPool
    name: python
  minReplicaCount: 2
  maxReplicaCount: 180
  triggers:
    - type: cron
      metadata:
        timezone: Europe/London
        start: 45 8 * * 2
        # Until then, the pool replaces each notebook that a student takes.
        end: 5 9 * * 2
        desiredReplicas: "180"
