{{- $values := .Values.monitoring.serviceMonitor }}
{{- if and .Values.operator.enabled $values.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "sandkeeper.metadata" (dict "root" . "component" "monitoring" "name" (include "sandkeeper.prefix" .) "labels" $values.labels) }}
spec:
  {{- with include "sandkeeper.gateway" . | fromJson }}
  namespaceSelector:
    matchNames: {{ list $.Release.Namespace .namespace | uniq | toJson }}
  {{- end }}
  selector:
    matchLabels:
      app.kubernetes.io/name: sandkeeper
    matchExpressions:
      - key: {{ include "sandkeeper.instanceLabel" . }}
        {{- with .Values.operator.instance }}
        operator: In
        values: [{{ quote . }}]
        {{- else }}
        operator: DoesNotExist
        {{- end }}
  endpoints:
    - port: metrics
      interval: {{ quote $values.interval }}
      # A metric's namespace label names the sandboxes' namespace, not the operator's.
      honorLabels: true
{{- end }}
