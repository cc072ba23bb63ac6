{{- range $name, $pool := .Values.pools }}
{{- if (($pool).disruptionBudget).enabled }}
{{- $namespace := include "sandkeeper.pool.namespace" (dict "root" $ "pool" $pool) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "sandkeeper.metadata" (dict "root" $ "component" "pool" "name" (print $name "-claimed") "namespace" $namespace) }}
spec:
  # A minimum that is never reached refuses every eviction. Kubernetes cannot work out a percentage
  # or a maxUnavailable for these pods, because a Sandbox has no scale subresource.
  minAvailable: 2147483647
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- /* This must agree with template_id in policies/keys.py. */}}
      sandkeeper.io/template-id: {{ sha256sum $name | trunc 32 | quote }}
    # A member's pod loses this label when a claim adopts the member.
    matchExpressions:
      - {key: agents.x-k8s.io/warm-pool-sandbox, operator: DoesNotExist}
{{- end }}
{{- end }}
