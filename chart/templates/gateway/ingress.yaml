{{- with include "sandkeeper.gateway" . | fromJson }}
{{- $values := $.Values.gateway.ingress | default dict }}
{{- if $values.enabled }}
{{- $hosts := include "sandkeeper.gateway.hosts" $ | fromJsonArray -}}
apiVersion: networking.k8s.io/v1
kind: Ingress
{{ include "sandkeeper.metadata" (merge (dict "root" $ "annotations" $values.annotations) .) }}
spec:
  {{- with $values.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $values.tlsSecretName }}
  tls:
    - secretName: {{ quote . }}
      {{- with $hosts }}
      hosts: {{ toJson . }}
      {{- end }}
  {{- end }}
  rules:
    {{- range $hosts | default (list "") }}
    - http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "sandkeeper.router.service" $ }}
                port: {number: 8080}
      {{- with . }}
      host: {{ quote . }}
      {{- end }}
    {{- end }}
{{- end }}
{{- end }}
