# The customer's token. Only the claim that owns it can get it, and it is deleted with that claim.
apiVersion: v1
kind: Secret
metadata:
  name: conversation-42
  namespace: agents
  ownerReferences:
    - apiVersion: extensions.agents.x-k8s.io/v1beta1
      kind: SandboxClaim
      name: conversation-42
      uid: CLAIM_UID
stringData:
  token: not-a-real-token
