{{/*
The annotations that make an object part of the CRD hook. The argument is the hook's weight. ArgoCD
reads them as a PreSync hook. The hook does not run before a rollback, because the older schemas
would drop the newer fields of live objects.
*/}}
{{- define "sandkeeper.crdHook.annotations" -}}
helm.sh/hook: pre-install,pre-upgrade
helm.sh/hook-weight: {{ quote . }}
helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
