{{- $values := .Values.monitoring.dashboard }}
{{- if and .Values.operator.enabled $values.enabled -}}
apiVersion: v1
kind: ConfigMap
{{ include "sandkeeper.metadata" (dict "root" . "component" "monitoring" "name" (print (include "sandkeeper.prefix" .) "-dashboard") "labels" $values.labels) }}
data:
  sandkeeper.json: |
    {{- .Files.Get "files/dashboard.json" | required "the chart has no files/dashboard.json" | nindent 4 }}
{{- end }}
