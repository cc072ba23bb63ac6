{{- with include "sandkeeper.gateway" . | fromJson }}
{{- $values := $.Values.gateway }}
{{- $own := set . "root" $ -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "sandkeeper.metadata" $own }}
spec:
  podSelector:
    matchLabels:
      {{- include "sandkeeper.selector" $own | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {protocol: TCP, port: 8081}
        - {protocol: TCP, port: 9090}
    {{- /*
    A rule with no `from` admits everybody, so without tokens and without peers there is no rule. The
    SDK's tunnel still gets in, because `kubectl port-forward` connects from inside the pod.
    */}}
    {{- if or $values.peers (eq $values.auth "token") }}
    - ports:
        - {protocol: TCP, port: 8080}
      {{- with $values.peers }}
      from: {{ toJson . }}
      {{- end }}
    {{- end }}
{{- end }}
