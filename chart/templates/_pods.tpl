{{/*
A container's image and pull policy. Takes root, and value: the name of the image's settings in the
values, such as "prePuller.image".
*/}}
{{- define "sandkeeper.image" -}}
{{- $image := .root.Values }}
{{- range splitList "." .value }}
{{- $image = get $image . }}
{{- end }}
{{- $tag := $image.tag | default "" }}
{{- if contains ":" (base $image.repository) }}
{{- fail (printf "%s.repository: %q ends in a tag or a digest; put that in %s.tag or %s.digest" .value $image.repository .value .value) }}
{{- end }}
{{- if or (hasPrefix "sha256:" $tag) (and $image.digest (contains "@" $tag)) }}
{{- fail (printf "%s.tag: %q holds a digest; put the digest in %s.digest alone" .value $tag .value) }}
{{- end }}
{{- if not (or $tag $image.digest) }}
{{- if ne .value "image" }}
{{- fail (printf "%s.tag: it is empty; set it or %s.digest" .value .value) }}
{{- end }}
{{- $tag = .root.Chart.AppVersion }}
{{- end }}
{{- $reference := list $image.repository $tag | compact | join ":" -}}
image: {{ list $reference $image.digest | compact | join "@" | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- end }}

{{/* The image that a sandbox's runtime is copied from. */}}
{{- define "sandkeeper.runtime.image" }}
{{- (.Values.runtime).image | default (include "sandkeeper.image" (dict "root" . "value" "image") | fromYaml).image }}
{{- end }}

{{/* A security context as JSON, without its IDs where the cluster assigns them. Takes root and context. */}}
{{- define "sandkeeper.securityContext" }}
{{- $context := .context | default dict }}
{{- if .root.Values.omitUserIDs }}
{{- $context = omit $context "runAsUser" "runAsGroup" "fsGroup" }}
{{- end }}
{{- toJson $context }}
{{- end }}

{{/*
The entries of a dict that have a value, as YAML. The API server does not store an empty entry, so
ArgoCD or `kubectl diff` would report a rendered one as a difference for ever.
*/}}
{{- define "sandkeeper.nonEmpty" }}
{{- range $key, $value := . }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* A pod's labels and annotations. Takes selector (YAML) and values; optionally annotations. */}}
{{- define "sandkeeper.podMetadata" }}
{{- $labels := merge (fromYaml .selector) (.values.podLabels | default dict) }}
{{- $annotations := merge dict (.annotations | default dict) (.values.podAnnotations | default dict) }}
{{- include "sandkeeper.nonEmpty" (dict "labels" $labels "annotations" $annotations) | trim }}
{{- end }}

{{/*
A preference for an even spread. Takes selector (YAML), and over: the node label to spread over.
Karpenter adds nodes to meet a preference, so spread only a few pods over hostnames.
*/}}
{{- define "sandkeeper.softSpread" -}}
- maxSkew: 1
  topologyKey: {{ .over }}
  whenUnsatisfiable: ScheduleAnyway
  labelSelector:
    matchLabels:
      {{- .selector | nindent 6 }}
{{- end }}

{{/* The settings of a pod that runs the operator's image. Takes root, component, name and values. */}}
{{- define "sandkeeper.operatorPod" -}}
serviceAccountName: {{ .name }}
enableServiceLinks: false
{{- include "sandkeeper.nonEmpty" (pick .values "priorityClassName" "nodeSelector" "tolerations") }}
{{- $affinity := .values.affinity | default dict }}
{{- if not (has .component (list "controller" "webhook" "gateway")) }}
{{- /* The CRD Job and the test pod share the controller's settings, but take only its node affinity. An
anti-affinity that keeps the controller's replicas apart could leave them no node. */}}
{{- $affinity = pick $affinity "nodeAffinity" }}
{{- end }}
{{- include "sandkeeper.nonEmpty" (dict "affinity" $affinity) }}
{{- $security := include "sandkeeper.securityContext" (dict "root" .root "context" .values.podSecurityContext) | fromJson }}
{{- include "sandkeeper.nonEmpty" (dict "securityContext" $security "imagePullSecrets" .root.Values.imagePullSecrets) }}
{{- end }}

{{/* The settings of that pod's container. Takes root and values. */}}
{{- define "sandkeeper.operatorContainer" -}}
{{ include "sandkeeper.image" (dict "root" .root "value" "image") }}
terminationMessagePolicy: FallbackToLogsOnError
{{- $security := include "sandkeeper.securityContext" (dict "root" .root "context" .values.securityContext) | fromJson }}
{{- include "sandkeeper.nonEmpty" (dict "env" .values.extraEnv "resources" .values.resources "securityContext" $security) }}
{{- end }}

{{/* Keeps a server's replicas on different nodes, unless told otherwise. Takes component and values. */}}
{{- define "sandkeeper.serverSpread" }}
{{- $default := include "sandkeeper.softSpread" (dict "selector" (include "sandkeeper.selector" .) "over" "kubernetes.io/hostname") | fromYamlArray }}
{{- dict "topologySpreadConstraints" (.values.topologySpreadConstraints | default $default) | toYaml }}
{{- end }}

{{/* A server's liveness and readiness probes. Takes the name of the port that answers them. */}}
{{- define "sandkeeper.serverProbes" -}}
# The liveness probe is patient: a busy server answers late, and a restart would add to its load.
livenessProbe:
  httpGet: {path: /healthz, port: {{ . }}}
  timeoutSeconds: 5
  failureThreshold: 12
readinessProbe:
  httpGet: {path: /readyz, port: {{ . }}}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 5
{{- end }}

{{/* Lets a drain take one of a server's replicas at a time. Takes what sandkeeper.metadata takes. */}}
{{- define "sandkeeper.serverBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "sandkeeper.metadata" . }}
spec:
  # With minAvailable, a single or broken replica would block drains for ever.
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "sandkeeper.selector" . | nindent 6 }}
{{- end }}
