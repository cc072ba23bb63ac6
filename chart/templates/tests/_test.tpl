{{/* The container of a pod of `helm test`. Takes root, values, file (a Python program) and args. */}}
{{- define "sandkeeper.test.container" -}}
- name: test
  {{- include "sandkeeper.operatorContainer" . | nindent 2 }}
  command:
    - python
    - -c
    - |
      {{- .root.Files.Get .file | trim | nindent 6 }}
    {{- range .args }}
    - {{ quote . }}
    {{- end }}
{{- end }}

{{/* The annotations, as JSON, of what a test's pod needs. Takes the pod's weight. */}}
{{- define "sandkeeper.test.before" }}
{{- dict "helm.sh/hook" "test" "helm.sh/hook-weight" (toString (sub . 1)) "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" | toJson }}
{{- end }}

{{/* Those of the pod. It stays until the next test, for `helm test --logs`. */}}
{{- define "sandkeeper.test.pod" }}
{{- dict "helm.sh/hook" "test" "helm.sh/hook-weight" (toString .) "helm.sh/hook-output-log-policy" "hook-failed" | toJson }}
{{- end }}
