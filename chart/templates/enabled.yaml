{{- /* Helm skips a dependency whose condition is false, so a false that arrives here had no effect. */}}
{{- if eq (toJson .Values.enabled) "false" }}
{{- fail "enabled: false works only where a parent chart names it as this dependency's condition; to install pools without the operator, set operator.enabled to false" }}
{{- end }}
