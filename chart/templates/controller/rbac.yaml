{{- define "sandkeeper.controller.sandboxRules" }}
- apiGroups: [agents.x-k8s.io]
  resources: [sandboxes]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [extensions.agents.x-k8s.io]
  resources: [sandboxclaims]
  verbs: [get, list, watch, patch, delete]
- apiGroups: [extensions.agents.x-k8s.io]
  resources: [sandboxtemplates]
  verbs: [get, list, watch, patch]
- apiGroups: [extensions.agents.x-k8s.io]
  resources: [sandboxwarmpools]
  verbs: [get, list, watch]
- apiGroups: [agents.x-k8s.io]
  resources: [sandboxes/status]
  verbs: [patch]
- apiGroups: [extensions.agents.x-k8s.io]
  resources: [sandboxclaims/status, sandboxwarmpools/status]
  verbs: [patch]
# With the admission plugin OwnerReferencesPermissionEnforcement, as on OpenShift, an owner reference
# that has blockOwnerDeletion needs the right to update the owner's finalizers.
- apiGroups: [agents.x-k8s.io]
  resources: [sandboxes/finalizers]
  verbs: [update]
- apiGroups: [extensions.agents.x-k8s.io]
  resources: [sandboxclaims/finalizers, sandboxtemplates/finalizers, sandboxwarmpools/finalizers]
  verbs: [update]
- apiGroups: [""]
  resources: [pods, services]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [networking.k8s.io]
  resources: [networkpolicies]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [persistentvolumeclaims]
  verbs: [get, list, watch, create, patch]
{{- if ne (toJson .Values.controller.rbac.deleteVolumes) "false" }}
# The controller deletes kept volumes when their time is up. That plugin also asks for this right before
# it lets a Sandbox become the owner of a PersistentVolumeClaim that exists already.
- apiGroups: [""]
  resources: [persistentvolumeclaims]
  verbs: [delete]
{{- end }}
# Only a pod's Events say that a quota has refused its ephemeral volumes or devices.
- apiGroups: [""]
  resources: [events]
  verbs: [create, list]
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims]
  verbs: [get]
{{- if .Values.controller.rbac.podExec }}
- apiGroups: [""]
  resources: [pods/exec]
  verbs: [get, create]
{{- end }}
{{- if .Values.controller.rbac.readSecrets }}
- apiGroups: [""]
  resources: [secrets]
  verbs: [get]
{{- end }}
{{- end }}

{{- define "sandkeeper.controller.clusterRules" }}
- apiGroups: [""]
  resources: [nodes]
  verbs: [list, watch]
# The default NetworkPolicy closes the Services' ranges and the API server's addresses.
- apiGroups: [networking.k8s.io]
  resources: [servicecidrs]
  verbs: [list, watch]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  resourceNames: [kubernetes]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get, list, watch]
- apiGroups: [sandkeeper.io]
  resources: [sandboxpolicies]
  verbs: [get, list, watch]
- apiGroups: [sandkeeper.io]
  resources: [sandboxpolicies/status]
  verbs: [patch]
{{- end }}

{{- define "sandkeeper.controller.configRules" }}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [{{ include "sandkeeper.config.name" . }}]
  verbs: [get]
# The controller makes the runtimes' key, so that no render or uninstall can replace it.
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ include "sandkeeper.runtime.secret" . }}]
  verbs: [get]
- apiGroups: [""]
  resources: [secrets]
  verbs: [create]
{{- end }}

{{- define "sandkeeper.controller.leaseRules" }}
# RBAC cannot limit a create to one name.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ include "sandkeeper.lease.name" . }}]
  verbs: [get, update]
{{- end }}

{{- if .Values.operator.enabled }}
{{- $name := include "sandkeeper.controller.name" . }}
{{- $own := dict "root" . "component" "controller" "name" $name "account" $name }}
{{- include "sandkeeper.serviceAccount" $own }}
{{- include "sandkeeper.grantWhereWatched" (merge (dict "rules" (include "sandkeeper.controller.sandboxRules" .)) $own) }}
{{- include "sandkeeper.grant" (merge (dict "name" (print $name "-cluster") "cluster" true "rules" (include "sandkeeper.controller.clusterRules" .)) $own) }}
{{- include "sandkeeper.grant" (merge (dict "name" (print $name "-config") "rules" (include "sandkeeper.controller.configRules" .)) $own) }}
{{- include "sandkeeper.grant" (merge (dict "name" (print $name "-lease") "namespace" (include "sandkeeper.lease.namespace" .) "rules" (include "sandkeeper.controller.leaseRules" .)) $own) }}
{{- end }}
