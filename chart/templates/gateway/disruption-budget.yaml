{{- with include "sandkeeper.gateway" . | fromJson }}
{{- include "sandkeeper.serverBudget" (set . "root" $) }}
{{- end }}
