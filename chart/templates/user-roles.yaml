{{- /*
Roles for people and their programs. The chart binds none of them; docs/security.md says what each
allows. No role may write a status, because deadlines count from the times that are stored there.
*/}}
{{- define "sandkeeper.userRoles" }}
tenant:
  aggregateTo: edit
  rules:
    - apiGroups: [extensions.agents.x-k8s.io]
      resources: [sandboxclaims]
      verbs: [get, list, watch, create, update, patch, delete, deletecollection]
template-author:
  aggregateTo: edit
  rules:
    - apiGroups: [extensions.agents.x-k8s.io]
      resources: [sandboxtemplates, sandboxwarmpools]
      verbs: [get, list, watch, create, update, patch, delete, deletecollection]
    - apiGroups: [extensions.agents.x-k8s.io]
      resources: [sandboxwarmpools/scale]
      verbs: [get, update, patch]
viewer:
  aggregateTo: view
  rules:
    - apiGroups: [agents.x-k8s.io]
      resources: [sandboxes]
      verbs: [get, list, watch]
    - apiGroups: [extensions.agents.x-k8s.io]
      resources: [sandboxclaims, sandboxtemplates, sandboxwarmpools]
      verbs: [get, list, watch]
    - apiGroups: [sandkeeper.io]
      resources: [sandboxpolicies]
      verbs: [get, list, watch]
    - apiGroups: [""]
      resources: [events]
      verbs: [get, list, watch]
restorer:
  aggregateTo: edit
  rules:
    - apiGroups: [extensions.agents.x-k8s.io]
      resources: [sandboxclaims]
      verbs: [restore]
    - apiGroups: [""]
      resources: [persistentvolumeclaims]
      verbs: [get, list]
{{- if (.Values.gateway).enabled }}
# It amounts to running commands in the namespace's sandboxes, so the tenant's role does not include it.
gateway-user:
  aggregateTo: edit
  rules:
    - apiGroups: [agents.x-k8s.io]
      resources: [sandboxes/proxy]
      verbs: [create]
# A program that serves sandboxes to its own users. A link outlasts its maker's rights by up to a day.
backend:
  aggregateTo: edit
  rules:
    - apiGroups: [extensions.agents.x-k8s.io]
      resources: [sandboxclaims]
      verbs: [get, list, watch, create, update, patch, delete, deletecollection]
    - apiGroups: [agents.x-k8s.io]
      resources: [sandboxes]
      verbs: [get, list, watch]
    - apiGroups: [agents.x-k8s.io]
      resources: [sandboxes/proxy, sandboxes/link]
      verbs: [create]
{{- end }}
{{- end }}

{{- if .Values.operator.enabled }}
{{- range $name, $role := include "sandkeeper.userRoles" . | fromYaml }}
{{- $labels := dict }}
{{- if ($.Values.userRoles).aggregate }}
{{- $labels = dict (print "rbac.authorization.k8s.io/aggregate-to-" $role.aggregateTo) "true" }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "sandkeeper.metadata" (dict "root" $ "component" "user-role" "name" (print (include "sandkeeper.prefix" $) "-" $name) "cluster" true "labels" $labels) }}
rules:
  {{- toYaml $role.rules | nindent 2 }}
{{- end }}
{{- end }}
