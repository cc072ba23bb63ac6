{{- range $name, $spec := .Values.policies }}
{{- if not (kindIs "invalid" $spec) }}
{{- include "sandkeeper.checkName" (dict "name" $name "under" "policies") }}
---
apiVersion: sandkeeper.io/v1beta1
kind: SandboxPolicy
{{ include "sandkeeper.definitionMetadata" (dict "root" $ "component" "policy" "name" $name "cluster" true) }}
spec:
  {{- toPrettyJson $spec | nindent 2 }}
{{- end }}
{{- end }}
