{{- if include "sandkeeper.balloons" . | fromJsonArray }}
{{- $values := .Values.nodePlaceholder }}
{{- $class := include "sandkeeper.balloon.class" . }}
{{- $priority := int64 $values.priority }}
{{- $cutoff := int64 $values.autoscalerCutoff }}

{{- if not $class }}
{{- fail "nodePlaceholder.priorityClassName: it is empty, so balloons would rank with sandboxes and never give way; use placeholder-priority" }}
{{- end }}
{{- if ge $priority 0 }}
{{- fail (printf "nodePlaceholder.priority: %d is not below a sandbox's 0, so no sandbox would preempt a balloon; use -10" $priority) }}
{{- end }}
{{- if lt $priority $cutoff }}
{{- fail (printf "nodePlaceholder.priority: %d is below the autoscaler's cutoff of %d, so it would add no node for a balloon; raise it, or set nodePlaceholder.autoscalerCutoff to your autoscaler's" $priority $cutoff) }}
{{- end }}
{{- if and $values.createPriorityClass (eq $values.priorityClassName "placeholder-priority") (ne $priority -10) }}
{{- fail (printf "nodePlaceholder.priority: the class %q has the priority -10, and Kubernetes lets no class change it; for %d, choose a new name in nodePlaceholder.priorityClassName" $class $priority) }}
{{- end }}
{{- range $name, $pool := .Values.pools }}
{{- if and $pool (eq (toString $pool.template.podTemplate.spec.priorityClassName) $class) }}
{{- fail (printf "pools.%s.template.podTemplate.spec.priorityClassName: %q is the balloons' own class, so these sandboxes could not preempt them; remove it or use a higher one" $name $class) }}
{{- end }}
{{- end }}

{{- if $values.createPriorityClass -}}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
{{ include "sandkeeper.metadata" (dict "root" . "component" "placeholder" "name" $class "cluster" true) }}
description: Balloons hold room for sandboxes, and give way to any ordinary pod.
value: {{ $priority }}
preemptionPolicy: Never
{{- end }}
{{- end }}
