{{- /* `sandkeeper url` reads the gateway's names here. They are no secret, since DNS has them. */}}
{{- $gateway := include "sandkeeper.gateway" . | fromJson }}
{{- if and $gateway .Values.gateway.domain }}
{{- $own := dict "root" . "component" "gateway" "name" $gateway.name -}}
apiVersion: v1
kind: ConfigMap
{{ include "sandkeeper.metadata" $own }}
data:
  url: https://{{ .Values.gateway.domain }}
  api: https://{{ .Values.gateway.host | default .Values.gateway.domain }}
{{- $_ := set $own "name" (print $gateway.name "-url") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "sandkeeper.metadata" $own }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ $gateway.name }}]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "sandkeeper.metadata" $own }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $own.name }}
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:authenticated
{{- end }}
