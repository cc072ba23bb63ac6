{{- if and .Values.operator.enabled .Values.flowSchemas.enabled }}
{{- /* Give the webhook's API calls another priority level than other ServiceAccounts' requests. Requests
that are waiting for the webhook could otherwise fill the level, and block the calls that answer them. */}}
{{- $own := dict "root" . "component" "webhook" "name" (include "sandkeeper.webhook.name" .) }}
{{- include "sandkeeper.flowSchema" (merge (dict "level" "workload-high" "apiGroup" "*" "resource" "*") $own) }}
{{- end }}
