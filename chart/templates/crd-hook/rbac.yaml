{{- define "sandkeeper.crdHook.rules" }}
# RBAC cannot limit a create to one name.
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [create]
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions, customresourcedefinitions/status]
  resourceNames:
    {{- range $path, $_ := .Files.Glob "crds/*.yaml" }}
    - {{ base $path | trimSuffix ".yaml" }}
    {{- end }}
  verbs: [get, update, patch]
# The Job rewrites objects that were stored in an older version, before it removes that version.
- apiGroups: [agents.x-k8s.io]
  resources: [sandboxes]
  verbs: [list, patch]
- apiGroups: [extensions.agents.x-k8s.io]
  resources: [sandboxclaims, sandboxtemplates, sandboxwarmpools]
  verbs: [list, patch]
- apiGroups: [sandkeeper.io]
  resources: [sandboxpolicies]
  verbs: [list]
# The Job refuses to go on while an owner reference names an older version.
- apiGroups: [""]
  resources: [pods, services, persistentvolumeclaims]
  verbs: [list]
- apiGroups: [networking.k8s.io]
  resources: [networkpolicies]
  verbs: [list]
# The Job refuses to go on while a controller holds this Lease in another namespace.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ include "sandkeeper.lease.name" . }}]
  verbs: [list]
# The Job refuses to go on if a bound claim has a label from a domain that this release would not
# allow. It reads both controllers' settings, so that it can print the values that mend this.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [{{ list "agent-sandbox-config" (include "sandkeeper.config.name" .) | uniq | join ", " }}]
  verbs: [list]
- apiGroups: [apps]
  resources: [deployments]
  resourceNames: [agent-sandbox-controller, {{ include "sandkeeper.controller.name" . }}]
  verbs: [list]
{{- end }}

{{- if and .Values.operator.enabled .Values.crdHook.enabled }}
{{- $name := include "sandkeeper.crdHook.name" . }}
{{- $own := dict "root" . "component" "crd-hook" "name" $name "account" $name "annotations" (include "sandkeeper.crdHook.annotations" -1 | fromYaml) }}
{{- include "sandkeeper.serviceAccount" $own }}
{{- include "sandkeeper.grant" (merge (dict "cluster" true "rules" (include "sandkeeper.crdHook.rules" .)) $own) }}
{{- end }}
