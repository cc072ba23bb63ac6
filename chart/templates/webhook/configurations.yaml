{{/*
CEL that is true if the requester may install definitions while the webhook is down. In a
definition, the webhook guards the ways into other sandboxes. Those who may exec into the namespace's
pods, or edit the webhook's configuration, have such a way already.
*/}}
{{- define "sandkeeper.webhook.trusted" -}}
authorizer.group('').resource('pods').subresource('exec').namespace(request.?namespace.orValue('')).check('create').allowed()
{{- " || " -}}
authorizer.group('admissionregistration.k8s.io').resource('validatingwebhookconfigurations').name('{{ include "sandkeeper.webhook.configuration" . }}').check('patch').allowed()
{{- end }}

{{/*
CEL that is true for a claim with no ttl whose lifecycle may deserve a warning. The SDKs' claims,
which have a shutdownTime and the policy Delete, are left out so that they wait for no review.
*/}}
{{- define "sandkeeper.webhook.doubtfulLifecycle" -}}
!object.?spec.?ttl.hasValue()
{{- " && " -}}
(object.?spec.?lifecycle.?ttlSecondsAfterFinished.hasValue() || object.?spec.?lifecycle.?shutdownTime.hasValue()
{{- " && " -}}
(object.spec.lifecycle.?shutdownPolicy.orValue('Retain') == 'Retain' || object.spec.?volumeClaimTemplates.hasValue()))
{{- " && " -}}
(oldObject == null || object.?spec.?lifecycle != oldObject.?spec.?lifecycle)
{{- end }}

{{/* One entry of a configuration. Takes root, path and entry. */}}
{{- define "sandkeeper.webhook.entry" }}
{{- $root := .root }}
{{- $scope := $root.Files.Get "files/webhook-scope.yaml" | fromYaml -}}
- name: {{ .entry.name }}.{{ .path }}.sandkeeper.io
  failurePolicy: {{ .entry.failurePolicy }}
  admissionReviewVersions: [v1]
  sideEffects: None
  timeoutSeconds: {{ int (.entry.timeoutSeconds | default $root.Values.webhook.timeoutSeconds) }}
  {{- /* No caBundle: upgrades and syncs keep the injected one only while the key is absent. */}}
  clientConfig:
    service:
      name: {{ include "sandkeeper.webhook.name" $root }}
      namespace: {{ $root.Release.Namespace | quote }}
      path: /{{ .path }}
  rules:
    {{- range $scope.rules }}
    {{- if has (first .resources) $.entry.resources }}
    {{- /* The list is atomic, so a default left to the API server would show as a difference. */}}
    - {{ merge (dict "scope" "*") . | toJson }}
    {{- end }}
    {{- end }}
  {{- if .entry.fromChart }}
  objectSelector:
    matchExpressions:
      - {key: {{ include "sandkeeper.fromChartLabel" $root }}, operator: In, values: ["true"]}
  {{- end }}
  matchConditions:
    {{- $controller := printf "system:serviceaccount:%s:%s" $root.Release.Namespace (include "sandkeeper.controller.name" $root) }}
    - name: something-to-check
      expression: {{ printf "request.userInfo.username != '%s' && %s" $controller (.entry.when | default $scope.matchCondition) | quote }}
    {{- with .entry.requester }}
    - name: requester
      expression: {{ quote . }}
    {{- end }}
    {{- /* Not a namespaceSelector: AKS rewrites that field, and Helm 4 then refuses to upgrade. */}}
    {{- with $root.Values.operator.watchNamespaces }}
    - name: watched-namespace
      expression: {{ printf "request.?namespace.orValue('') in %s" (toJson (prepend . "")) | quote }}
    {{- end }}
{{- end }}

{{- if .Values.operator.enabled }}
{{- /*
The webhook is down during the first install, so the chart's own templates, pools and policies must
pass without it. They carry a label that is the same for every release. Anybody can set a label, so
the label counts only if the authorizer trusts the requester too.
*/}}
{{- $definitions := list "sandboxtemplates" "sandboxwarmpools" "sandboxpolicies" }}
{{- $installing := printf "object.metadata.?labels[?'%s'].orValue('') == 'true' && (%s)" (include "sandkeeper.fromChartLabel" .) (include "sandkeeper.webhook.trusted" .) }}
{{- $entries := list
  (dict "name" "sandboxes" "failurePolicy" "Fail" "resources" (list "sandboxes" "sandboxclaims"))
  (dict "name" "definitions" "failurePolicy" "Fail" "resources" $definitions "requester" (printf "!(%s)" $installing))
  (dict "name" "from-chart" "failurePolicy" "Ignore" "resources" $definitions "requester" $installing "fromChart" true)
}}
{{- /* This entry only adds warnings. It replaces no other entry, and it never refuses a claim. */}}
{{- $warnings := dict "name" "lifecycle" "failurePolicy" "Ignore" "resources" (list "sandboxclaims") "timeoutSeconds" 2 "when" (include "sandkeeper.webhook.doubtfulLifecycle" .) }}
{{- /* An extension is checked if the webhook answers, and stored if it does not. */}}
{{- $extensions := dict "name" "extensions" "failurePolicy" "Ignore" "resources" (list "sandboxes" "sandboxclaims") "when" (.Files.Get "files/webhook-scope.yaml" | fromYaml).extensionCondition }}
{{- /* Otherwise AKS would exempt namespaces that have certain labels from the check of podExec. */}}
{{- $annotations := dict "admissions.enforcer/disabled" "true" }}
{{- with .Values.operator.watchNamespaces }}
{{- $_ := set $annotations "sandkeeper.io/watch-namespaces" (join "," .) }}
{{- end }}
{{- if .Values.webhook.certManager.enabled }}
{{- $_ := set $annotations "cert-manager.io/inject-ca-from" (printf "%s/%s" .Release.Namespace (include "sandkeeper.webhook.name" .)) }}
{{- end }}
{{- $own := dict "root" . "component" "webhook" "name" (include "sandkeeper.webhook.configuration" .) "cluster" true "annotations" $annotations }}
{{- range $path, $kind := dict "mutate" "Mutating" "validate" "Validating" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ $kind }}WebhookConfiguration
{{ include "sandkeeper.metadata" $own }}
webhooks:
  {{- range $entries }}
  {{- include "sandkeeper.webhook.entry" (dict "root" $ "path" $path "entry" .) | nindent 2 }}
  {{- end }}
  {{- if eq $path "validate" }}
  {{- include "sandkeeper.webhook.entry" (dict "root" $ "path" $path "entry" $extensions) | nindent 2 }}
  {{- include "sandkeeper.webhook.entry" (dict "root" $ "path" "warn" "entry" $warnings) | nindent 2 }}
  {{- end }}
{{- end }}
{{- end }}
