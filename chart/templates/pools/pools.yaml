{{- range $name, $pool := .Values.pools }}
{{- if $pool }}
{{- include "sandkeeper.checkName" (dict "name" $name "under" "pools") }}
{{- $context := dict "root" $ "pool" $pool }}
{{- $namespace := include "sandkeeper.pool.namespace" $context }}
{{- $watched := $.Values.operator.watchNamespaces }}
{{- if and $watched (not (has $namespace $watched)) }}
{{- fail (printf "pools.%s.namespace: %q is not in operator.watchNamespaces, so the pool would never fill; add it there" $name $namespace) }}
{{- end }}
{{- $own := merge (dict "root" $ "component" "pool" "name" $name "namespace" $namespace) (pick $pool "labels" "annotations") }}
{{- $template := deepCopy $pool.template }}
{{- $_ := set $template.podTemplate "spec" (include "sandkeeper.pool.podSpec" $context | fromJson) }}
---
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxTemplate
{{ include "sandkeeper.definitionMetadata" $own }}
spec:
  {{- /*
  Write users' text as JSON, so that it arrives unchanged. In toYaml's output, Helm would delete the
  words "<no value>" from a script, and the blank lines that end the object's last string.
  */}}
  {{- toPrettyJson $template | nindent 2 }}
---
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxWarmPool
{{ include "sandkeeper.definitionMetadata" $own }}
spec:
  sandboxTemplateRef:
    name: {{ quote $name }}
  {{- /* Render replicas even when it is 0. Only null leaves the field out, for an HPA or KEDA to own. */}}
  {{- if not (kindIs "invalid" $pool.replicas) }}
  replicas: {{ int64 $pool.replicas }}
  {{- end }}
  {{- /* Under the API's default, claims would go on getting an image that has been corrected. */}}
  {{- $strategy := merge (deepCopy ($pool.updateStrategy | default dict)) (dict "type" "RollingUpdate") }}
  {{- include "sandkeeper.nonEmpty" (set (pick $pool "autoscaling" "schedule" "readinessGracePeriodSeconds") "updateStrategy" $strategy) | trim | nindent 2 }}
{{- end }}
{{- end }}
