{{- $data := include "sandkeeper.controller.config" . | fromJson }}
{{- if and .Values.operator.enabled $data -}}
apiVersion: v1
kind: ConfigMap
{{ include "sandkeeper.metadata" (dict "root" . "component" "controller" "name" (include "sandkeeper.config.name" .)) }}
data:
  {{- range $key, $value := $data }}
  {{ toJson $key }}: {{ toJson $value }}
  {{- end }}
{{- end }}
