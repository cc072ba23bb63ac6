{{- if and .Values.operator.enabled .Values.webhook.certManager.enabled }}
{{- $name := include "sandkeeper.webhook.name" . }}
{{- $own := dict "root" . "component" "webhook" "name" $name }}
{{- $issuerRef := .Values.webhook.certManager.issuerRef }}
{{- if not $issuerRef }}
{{- /* Sign the serving certificate with a long-lived CA. A self-signed one would be new to the API server
after each renewal, and calls would fail until cert-manager had injected it. */}}
{{- $ca := print $name "-ca" }}
{{- $issuerRef = dict "kind" "Issuer" "name" $name }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "sandkeeper.metadata" (merge (dict "name" $ca) $own) }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "sandkeeper.metadata" (merge (dict "name" $ca) $own) }}
spec:
  isCA: true
  commonName: {{ $ca }}
  secretName: {{ $ca }}
  duration: 87600h0m0s
  privateKey: {rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: {{ $ca }}}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "sandkeeper.metadata" $own }}
spec:
  ca:
    secretName: {{ $ca }}
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "sandkeeper.metadata" $own }}
spec:
  secretName: {{ include "sandkeeper.webhook.secret" . }}
  dnsNames:
    - {{ $name }}.{{ .Release.Namespace }}.svc
  issuerRef:
    {{- toYaml $issuerRef | nindent 4 }}
{{- end }}
