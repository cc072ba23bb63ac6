{{/* A ServiceAccount. Takes what sandkeeper.metadata takes. */}}
{{- define "sandkeeper.serviceAccount" -}}
apiVersion: v1
kind: ServiceAccount
{{ include "sandkeeper.metadata" . }}
{{- end }}

{{/*
A role and its binding. Takes what sandkeeper.metadata takes, the rules as YAML, and account: the
ServiceAccount that gets them. Optional: accountNamespace (by default the release's).
*/}}
{{- define "sandkeeper.grant" }}
{{- $kind := ternary "ClusterRole" "Role" (.cluster | default false) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ include "sandkeeper.metadata" . }}
rules:
  {{- .rules | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ include "sandkeeper.metadata" . }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ .name }}
subjects:
  - kind: ServiceAccount
    name: {{ .account }}
    namespace: {{ .accountNamespace | default .root.Release.Namespace | quote }}
{{- end }}

{{/* Like sandkeeper.grant, in each watched namespace or else across the cluster. */}}
{{- define "sandkeeper.grantWhereWatched" }}
{{- range .root.Values.operator.watchNamespaces }}
{{- include "sandkeeper.grant" (merge (dict "namespace" .) $) }}
{{- else }}
{{- include "sandkeeper.grant" (merge (dict "cluster" true) $) }}
{{- end }}
{{- end }}
