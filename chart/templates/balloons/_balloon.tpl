{{/* The security context of a balloon's or pre-puller's container, for Pod Security's restricted level. */}}
{{- define "sandkeeper.idleContainerSecurity" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities:
  drop: [ALL]
{{- end }}

{{/* The settings that a balloon and a pre-puller's pod share. Takes root and imagePullSecrets. */}}
{{- define "sandkeeper.idlePod" -}}
terminationGracePeriodSeconds: 0
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  {{- if not .root.Values.omitUserIDs }}
  runAsUser: 65535
  runAsGroup: 65535
  {{- end }}
  seccompProfile:
    type: RuntimeDefault
{{- include "sandkeeper.nonEmpty" (pick . "imagePullSecrets") }}
{{- end }}

{{/*
Every set of balloons in the release, as a JSON list. A set has value (its name in the values, for
errors), own (its settings) and shape (the pod spec whose room it holds). The set of a pool also has
pool and namespace.
*/}}
{{- define "sandkeeper.balloons" }}
{{- $global := .Values.nodePlaceholder }}
{{- $sets := list }}
{{- if $global.enabled }}
{{- $shape := dict "containers" (list (pick $global "resources")) "affinity" $global.affinity "runtimeClassName" $global.runtimeClassName }}
{{- $_ := set $shape "nodeSelector" ($global.nodeSelector | default .Values.nodeSelector) }}
{{- $_ := set $shape "tolerations" ($global.tolerations | default .Values.tolerations) }}
{{- $sets = append $sets (dict "value" "nodePlaceholder" "own" $global "shape" $shape) }}
{{- end }}
{{- range $name, $pool := .Values.pools }}
{{- $own := get ($pool | default dict) "nodePlaceholder" }}
{{- if and (kindIs "map" $own) (dig "enabled" true $own) }}
{{- $context := dict "root" $ "pool" $pool }}
{{- $sets = append $sets (dict
  "value" (printf "pools.%s.nodePlaceholder" $name)
  "own" (mergeOverwrite (pick $global "replicas" "topologySpreadConstraints") $own)
  "shape" (include "sandkeeper.pool.podSpec" $context | fromJson)
  "pool" $name
  "namespace" (include "sandkeeper.pool.namespace" $context))
}}
{{- end }}
{{- end }}
{{- toJson $sets }}
{{- end }}

{{/*
A pause container for each one given, asking for the same. The scheduler then does the same sums for
a balloon as for a sandbox, whatever mix of limits, sidecars and init containers it has.
Takes root, containers, init and hostNetwork.
*/}}
{{- define "sandkeeper.balloon.containers" }}
{{- range $index, $container := .containers }}
- name: {{ ternary "init" "pause" $.init }}-{{ $index }}
  {{- include "sandkeeper.image" (dict "root" $.root "value" "nodePlaceholder.image") | nindent 2 }}
  {{- if and $.init (eq (toString .restartPolicy) "Always") }}
  restartPolicy: Always
  {{- else if $.init }}
  {{- /* An init container must end. With -v, pause prints its version and exits. */}}
  args: [-v]
  {{- end }}
  {{- $hostPorts := list }}
  {{- range .ports }}
  {{- /* A pod on the host's network takes each of its ports on the node. */}}
  {{- if or .hostPort $.hostNetwork }}
  {{- $hostPorts = append $hostPorts (set (omit . "name") "hostPort" (.hostPort | default .containerPort)) }}
  {{- end }}
  {{- end }}
  {{- $security := include "sandkeeper.idleContainerSecurity" . | fromYaml }}
  {{- include "sandkeeper.nonEmpty" (dict "resources" .resources "ports" $hostPorts "securityContext" $security) | trim | nindent 2 }}
{{- end }}
{{- end }}

{{/*
The affinity of a set of balloons, as JSON. A pod affinity term that names no namespace means the pod's
own. A pool's balloons live in the release's namespace, so each such term is given the pool's.
*/}}
{{- define "sandkeeper.balloon.affinity" }}
{{- $affinity := deepCopy (.shape.affinity | default dict) }}
{{- range pick $affinity "podAffinity" "podAntiAffinity" }}
{{- range $terms := . }}
{{- range $terms }}
{{- $term := .podAffinityTerm | default . }}
{{- if and $.namespace (not $term.namespaces) (kindIs "invalid" $term.namespaceSelector) }}
{{- $_ := set $term "namespaces" (list $.namespace) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- toJson $affinity }}
{{- end }}
