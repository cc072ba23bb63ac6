# The customer's token. Only the claim that this annotation names can get it.
apiVersion: v1
kind: Secret
metadata:
  name: conversation-42
  namespace: agents
  annotations:
    sandkeeper.io/for-claim: conversation-42
stringData:
  token: not-a-real-token
