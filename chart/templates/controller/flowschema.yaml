{{- if and .Values.operator.enabled .Values.flowSchemas.enabled }}
{{- /* Give the Lease's renewals a queue of their own. In a burst they would otherwise wait behind the
controller's other writes, and the controller could lose the Lease. */}}
{{- $own := dict "root" . "component" "controller" "name" (include "sandkeeper.controller.name" .) }}
{{- include "sandkeeper.flowSchema" (merge (dict "level" "leader-election" "apiGroup" "coordination.k8s.io" "resource" "leases") $own) }}
{{- end }}
