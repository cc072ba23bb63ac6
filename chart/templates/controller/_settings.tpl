{{/*
The data of the controller's ConfigMap, as JSON. toJson writes a large number in full, where
toString would write 1e+06.
*/}}
{{- define "sandkeeper.controller.config" }}
{{- $data := dict }}
{{- range $key, $value := .Values.controller.config }}
{{- if kindIs "string" $value }}
{{- $_ := set $data $key $value }}
{{- else if not (kindIs "invalid" $value) }}
{{- $_ := set $data $key (toJson $value) }}
{{- end }}
{{- end }}
{{- with .Values.controller.allowedLabelDomains }}
{{- if hasKey $data "allowed-label-domains" }}
{{- fail "controller.config.allowed-label-domains: controller.allowedLabelDomains sets this too; remove one of the two" }}
{{- end }}
{{- $_ := set $data "allowed-label-domains" (join "," .) }}
{{- end }}
{{- toJson $data }}
{{- end }}

{{/*
The controller's flags, as a JSON list. A flag wins over the ConfigMap, so a value that is at the
controller's own default adds no flag: it would hide the same key in controller.config.
*/}}
{{- define "sandkeeper.controller.flags" }}
{{- $values := .Values.controller }}
{{- $config := include "sandkeeper.controller.config" . | fromJson }}
{{- $flags := list }}
{{- /* Each row has a flag, the value that sets it, the flag's text, and the controller's default. */}}
{{- range list
  (list "namespace" "the release's namespace" .Release.Namespace "")
  (list "leader-election-namespace" "controller.leaderElectionNamespace" (include "sandkeeper.lease.namespace" .) "")
  (list "instance" "operator.instance" (.Values.operator.instance | default "") "")
  (list "watch-namespaces" "operator.watchNamespaces" (join "," .Values.operator.watchNamespaces) "")
  (list "cluster-domain" "controller.clusterDomain" $values.clusterDomain "cluster.local")
  (list "router-namespace" "controller.routerNamespace" $values.routerNamespace "agent-sandbox-system")
  (list "runtime-image" "runtime.image" (include "sandkeeper.runtime.image" .) "")
  (list "max-requests-in-flight" "controller.maxRequestsInFlight" (toJson $values.maxRequestsInFlight) "32")
  (list "probe-concurrency" "controller.probeConcurrency" (toJson $values.probeConcurrency) "256")
  (list "log-level" "controller.logLevel" $values.logLevel "info")
  (list "blocked-cidrs" "controller.blockedCIDRs" (join "," $values.blockedCIDRs) "")
  (list "disable-sandbox-events" "controller.sandboxEvents" (eq (toJson $values.sandboxEvents) "false" | toJson) "false")
}}
{{- $flag := index . 0 }}
{{- if ne (index . 2) (index . 3) }}
{{- if hasKey $config $flag }}
{{- fail (printf "controller.config.%s: %s sets this too, and would win; remove the key from controller.config" $flag (index . 1)) }}
{{- end }}
{{- $flags = append $flags (printf "--%s=%s" $flag (index . 2)) }}
{{- end }}
{{- end }}
{{- concat $flags ($values.extraArgs | default list) | toJson }}
{{- end }}
