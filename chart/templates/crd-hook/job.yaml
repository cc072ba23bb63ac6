{{- if and .Values.operator.enabled .Values.crdHook.enabled }}
{{- $own := dict "root" . "component" "crd-hook" "name" (include "sandkeeper.crdHook.name" .) "values" .Values.controller -}}
apiVersion: batch/v1
kind: Job
{{ include "sandkeeper.metadata" (merge (dict "annotations" (include "sandkeeper.crdHook.annotations" 0 | fromYaml)) $own) }}
spec:
  backoffLimit: 1
  template:
    metadata:
      {{- include "sandkeeper.podMetadata" (dict "selector" (include "sandkeeper.selector" $own) "values" .Values.controller) | nindent 6 }}
    spec:
      restartPolicy: Never
      {{- include "sandkeeper.operatorPod" $own | nindent 6 }}
      containers:
        - name: crds
          {{- include "sandkeeper.operatorContainer" $own | nindent 10 }}
          args:
            - crds
            - --leader-election-namespace={{ include "sandkeeper.lease.namespace" . }}
            - --namespace={{ .Release.Namespace }}
            {{- with .Values.operator.instance }}
            - --instance={{ . }}
            {{- end }}
            - --watch-namespaces={{ join "," .Values.operator.watchNamespaces }}
            {{- $inConfig := get (.Values.controller.config | default dict) "allowed-label-domains" }}
            - {{ join "," .Values.controller.allowedLabelDomains | default $inConfig | print "--allowed-label-domains=" | toJson }}
{{- end }}
