# Lets the sign-in gateway in. NetworkPolicies add up, so the template's default rules still close the
# rest of the cluster. A `networkPolicy` in the template would replace those rules.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: from-gateway
spec:
  # Every pod that comes from a template has this label.
  podSelector:
    matchExpressions:
      - {key: sandkeeper.io/template-id, operator: Exists}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: gateway}
      ports:
        - port: 8888
