{{- define "sandkeeper.test.rules" }}
- apiGroups: [agents.x-k8s.io]
  resources: [sandboxes]
  verbs: [create, get, delete]
{{- end }}

{{- if .Values.operator.enabled }}
{{- $name := include "sandkeeper.test.name" . }}
{{- $namespace := .Values.operator.watchNamespaces | default list | first | default .Release.Namespace }}
{{- $hook := include "sandkeeper.test.before" 0 | fromJson }}
{{- $own := dict "root" . "component" "test" "name" $name "account" $name "values" .Values.controller "annotations" $hook }}
{{- include "sandkeeper.serviceAccount" $own }}
{{- include "sandkeeper.grant" (merge (dict "namespace" $namespace "rules" (include "sandkeeper.test.rules" .)) $own) }}
---
apiVersion: v1
kind: Pod
{{ include "sandkeeper.metadata" (set $own "annotations" (include "sandkeeper.test.pod" 0 | fromJson)) }}
spec:
  restartPolicy: Never
  {{- include "sandkeeper.operatorPod" $own | nindent 2 }}
  containers:
    {{- include "sandkeeper.test.container" (merge (dict "file" "files/smoke.py" "args" (list $namespace)) $own) | nindent 4 }}
{{- end }}
