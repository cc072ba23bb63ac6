# The administrator's limit: in namespaces labelled tier=trial, no sandbox lives past a day.
apiVersion: sandkeeper.io/v1beta1
kind: SandboxPolicy
metadata:
  name: trial
spec:
  match:
    matchNamespace:
      selector:
        matchLabels: {tier: trial}
  ttl:
    maxSeconds: 86400
