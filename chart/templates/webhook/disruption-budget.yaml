{{- if .Values.operator.enabled }}
{{- include "sandkeeper.serverBudget" (dict "root" . "component" "webhook" "name" (include "sandkeeper.webhook.name" .)) }}
{{- end }}
