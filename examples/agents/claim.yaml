# What the backend creates for each conversation. Once Ready, status.sandbox.podIPs has the address.
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxClaim
metadata:
  name: conversation-42
  namespace: agents
spec:
  warmPoolRef:
    name: agent
  # Enough for a new node and a boot. After that the claim ends, and says what it was waiting for.
  readyTimeoutSeconds: 180
  # Anybody who can read the claim can read these, so the token is in a Secret.
  env:
    - {name: REPO, value: "https://example.com/customer/app.git"}
  files:
    - {path: settings.json, value: '{"model": "small"}'}
    - {path: token, secretKeyRef: {name: conversation-42, key: token}, mode: 0600}
