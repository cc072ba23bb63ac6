{{/* A pool's pod spec as JSON, with the placement that it inherits. Takes root and pool. */}}
{{- define "sandkeeper.pool.podSpec" }}
{{- $spec := deepCopy .pool.template.podTemplate.spec }}
{{- range $key := list "nodeSelector" "tolerations" }}
{{- with get $spec $key | default (get $.root.Values $key) }}
{{- $_ := set $spec $key . }}
{{- end }}
{{- end }}
{{- toJson $spec }}
{{- end }}

{{/* Metadata for a template, pool or policy. Takes what sandkeeper.metadata takes. */}}
{{- define "sandkeeper.definitionMetadata" }}
{{- $labels := merge (dict (include "sandkeeper.fromChartLabel" .) "true") (.labels | default dict) }}
{{- /* In a first sync, ArgoCD's dry run would fail, because it runs before the hook has made the CRDs. */}}
{{- $annotations := merge dict (.annotations | default dict) (dict "argocd.argoproj.io/sync-options" "SkipDryRunOnMissingResource=true") }}
{{- include "sandkeeper.metadata" (merge (dict "labels" $labels "annotations" $annotations) (omit . "labels" "annotations")) }}
{{- end }}

{{/* Refuses a name that YAML has already turned into something else. Takes name and under. */}}
{{- define "sandkeeper.checkName" }}
{{- if regexMatch `^(true|false|[0-9]+\.[0-9]+)$` .name }}
{{- fail (printf "%s.%s: YAML reads on, off, yes, no, y and n as true or false, and 3.10 as 3.1, so this may not be the name that you wrote; put the word in quotes, or start a number with a letter" .under .name) }}
{{- end }}
{{- end }}
