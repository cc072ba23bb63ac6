{{- $values := .Values.monitoring.prometheusRule }}
{{- if and .Values.operator.enabled $values.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "sandkeeper.metadata" (dict "root" . "component" "monitoring" "name" (include "sandkeeper.prefix" .) "labels" $values.labels) }}
spec:
  {{- $rules := .Files.Get "files/alerts.yaml" | required "the chart has no files/alerts.yaml" }}
  {{- if .Values.operator.instance }}
  {{- /* A job has its Service's name. Another release's servers must not hide that ours are down. */}}
  {{- $rules = replace `job!~"sandkeeper-.+-controller"` (printf "job=%q" (include "sandkeeper.controller.name" .)) $rules }}
  {{- $rules = replace `job="sandkeeper-webhook"` (printf "job=%q" (include "sandkeeper.webhook.name" .)) $rules }}
  {{- end }}
  {{- $rules | nindent 2 }}
{{- end }}
