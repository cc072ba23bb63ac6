# The source of values.schema.json and docs/values.md; run `make generate` after a change.
# `$ref: NAME` is an entry of `definitions`, one that sandkeeper/dev/values/schema.py takes from our kinds
# or flags, or a Kubernetes type (V1...).
# Every object with `properties` refuses other keys.
# A value that has a default is required, unless it is marked `x-optional`. Mark each value that you add,
# and let its template cope without it: `helm upgrade --reuse-values` keeps the older chart's defaults.

type: object
properties:
  nodeSelector:
    $ref: labels
    description: Where sandboxes run. Pools and balloons with no selector of their own inherit it.
  tolerations:
    $ref: tolerations
    description: Inherited in the same way. The operator's own pods inherit neither.

  pools:
    description: Each entry becomes a SandboxTemplate and a SandboxWarmPool of that name. Null removes one.
    type: object
    propertyNames: {$ref: name}
    additionalProperties:
      type: [object, "null"]
      required: [template]
      properties:
        namespace:
          $ref: namespaceOrEmpty
          description: Where its sandboxes and claims live. It must exist. When absent, the release's.
        replicas:
          description: >-
            How many warm members to keep; with `autoscaling`, the minimum. Null or absent renders none,
            so that an HPA or KEDA can own the field; the pool then starts at 1.
          type: [integer, "null"]
          minimum: 0
          maximum: 2147483647
        autoscaling: {$ref: autoscaling, description: "The pool's [`autoscaling`](reference.md)."}
        updateStrategy: {$ref: updateStrategy, description: "The pool's [`updateStrategy`](reference.md)."}
        readinessGracePeriodSeconds:
          $ref: readinessGracePeriodSeconds
          description: The pool's [`readinessGracePeriodSeconds`](reference.md).
        disruptionBudget:
          type: [object, "null"]
          properties:
            enabled:
              description: >-
                Makes a [drain wait](install.md#protect-claimed-sandboxes-from-drains) for this pool's claimed
                pods while they are Ready. Members are evicted as usual.
              type: boolean
        template: {$ref: SandboxTemplateSpec, description: "The [spec](reference.md) of the SandboxTemplate."}
        labels: {$ref: labels, description: "For the template and the pool, not their sandboxes."}
        annotations: {$ref: labels, description: "For the template and the pool, not their sandboxes."}
        nodePlaceholder:
          description: "[Balloons](balloons.md) shaped like this pool's pod. They need no `nodePlaceholder.enabled`."
          type: [object, "null"]
          properties:
            enabled: {description: False turns them off., type: boolean}
            replicas: {$ref: count, description: "How many, at least 1. When absent, `nodePlaceholder.replicas`."}
            topologySpreadConstraints:
              $ref: spread
              description: When absent, `nodePlaceholder.topologySpreadConstraints`.

  policies:
    description: Each entry is the [spec](reference.md) of a SandboxPolicy of that name. Null removes one.
    type: object
    propertyNames: {$ref: name}
    additionalProperties: {$ref: SandboxPolicySpec}

  nodePlaceholder:
    description: "[Balloons](balloons.md). The priority, image, `spreadOverZones` and pod metadata also apply to those of pools."
    type: object
    properties:
      enabled: {description: Whether to run balloons of the size below., type: boolean}
      replicas: {$ref: count, description: "How many, at least 1."}
      resources: {$ref: V1ResourceRequirements, description: The room that each holds.}
      nodeSelector: {$ref: labels, description: "When empty, the top-level `nodeSelector`."}
      tolerations: {$ref: tolerations, description: "When empty, the top-level `tolerations`."}
      affinity: {$ref: V1Affinity, description: The pods' affinity.}
      topologySpreadConstraints: {$ref: spread, description: "When empty, `spreadOverZones` decides."}
      runtimeClassName: {description: "The pods' RuntimeClass, which can choose their nodes.", type: string}
      spreadOverZones:
        description: Whether balloons with no spread constraints of their own prefer different zones.
        type: boolean
        x-optional: true
      priorityClassName: {description: The balloons' PriorityClass., type: string}
      createPriorityClass: {description: False uses a class that exists already., type: boolean}
      priority:
        description: >-
          The class's priority: under 0, and not under `autoscalerCutoff`. It cannot change, so a value
          other than -10 needs another `priorityClassName`.
        type: integer
        minimum: -2147483648
      autoscalerCutoff:
        description: Your Cluster Autoscaler's `--expendable-pods-priority-cutoff`.
        type: integer
        minimum: -2147483648
      image:
        description: The pause image, or a mirror of it.
        <<: &image
          type: object
          properties:
            repository: {description: "The image's name, with its registry.", type: string, minLength: 1}
            tag: {description: 'Its tag. Put one that looks like a number in quotes: `"1.10"`.', type: string}
            digest: {description: "Pins it, as `sha256:...`.", type: string, pattern: '^(sha256:[0-9a-f]{64})?$'}
            pullPolicy: {description: When to pull it., type: string, enum: [Always, IfNotPresent, Never]}
      podLabels: &podLabels {$ref: labels, description: More labels for the pods.}
      podAnnotations: &podAnnotations {$ref: labels, description: More annotations for the pods.}

  prePuller:
    description: Keeps the pools' images on the nodes where those pools may run.
    type: object
    properties:
      enabled: {description: Whether to run it., type: boolean}
      image:
        description: An image with a statically linked `/bin/busybox`.
        <<: *image
      resources: {$ref: V1ResourceRequirements, description: For each of its containers.}
      runtimeClasses:
        description: For each RuntimeClass that a pool uses, [a copy of its `scheduling`](balloons.md#runtime-classes).
        type: object
        additionalProperties:
          type: [object, "null"]
          properties:
            nodeSelector: {$ref: labels, description: The class's node selector.}
            tolerations: {$ref: tolerations, description: The class's tolerations.}

  image:
    description: The operator's image. With no tag and no digest, the tag is the chart's `appVersion`.
    <<: *image
  imagePullSecrets:
    description: For the operator, balloons and pre-puller. A pool's go in its pod spec.
    type: array
    items: {$ref: V1LocalObjectReference}
  omitUserIDs:
    description: >-
      Leaves `runAsUser`, `runAsGroup` and `fsGroup` out of the chart's own pods, for a cluster that assigns
      them. Pools' pods are never changed.
    type: boolean
    x-optional: true

  operator:
    type: object
    properties:
      enabled:
        description: False installs only pools, policies, balloons and the pre-puller.
        type: boolean
      watchNamespaces:
        description: Limits the operator, its rights and its webhook to these existing namespaces. Empty means all.
        type: array
        uniqueItems: true
        items: {$ref: namespace}

  controller:
    description: The Job that updates the CRDs and the pod of `helm test` also use these pod settings.
    type: object
    properties:
      replicas: {$ref: count, description: "One acts, and the others stand by."}
      logLevel: {description: The least severe lines to log., type: string, enum: [debug, info, warning, error]}
      clusterDomain:
        description: The suffix of `status.serviceFQDN`.
        type: string
        pattern: &domain '^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$'
      leaderElectionNamespace:
        $ref: namespaceOrEmpty
        description: Where the Lease is. When empty, the release's namespace.
      routerNamespace:
        $ref: namespace
        description: Where the router runs that the default NetworkPolicy lets in.
      maxRequestsInFlight: {$ref: count, minimum: 1, description: The most calls to the API server at once.}
      probeConcurrency: {$ref: count, minimum: 1, description: The most activity probes at once.}
      allowedLabelDomains:
        description: The domains of the pod labels that claims may set. When empty, `sandbox.users.io`.
        type: array
        items: {type: string, pattern: *domain}
      blockedCIDRs:
        description: More address ranges that the default NetworkPolicy closes, such as `240.0.0.0/4`.
        type: array
        items: {type: string, pattern: '^(([0-9]{1,3}\.){3}[0-9]{1,3}|[0-9a-fA-F]*:[0-9a-fA-F:]+)/[0-9]{1,3}$'}
      sandboxEvents:
        description: False turns off the Events that report each Sandbox's pod starting and ending.
        type: boolean
        x-optional: true
      config:
        description: >-
          [Tuning flags](install.md#tune-the-controller) by name, without the dashes in front. They go into the
          ConfigMap `agent-sandbox-config`, and a change restarts the controller.
        type: object
        propertyNames: {$ref: configKey}
        additionalProperties: {type: [string, number, boolean, "null"]}
      extraArgs:
        description: More flags for `sandkeeper controller`. They win over `config`.
        type: array
        items: {type: string}
      rbac:
        type: object
        properties:
          podExec: {description: "False withdraws `pods/exec`, so `podExec` probes fail.", type: boolean}
          readSecrets:
            description: False withdraws reading Secrets, so a probe's `tokenEnv` cannot come from one.
            type: boolean
          deleteVolumes:
            description: >-
              True grants `delete` on PersistentVolumeClaims. OpenShift asks for it before a Sandbox may
              [take over an existing one](install.md#platforms).
            type: boolean
            x-optional: true
      <<: &pod
        resources: {$ref: V1ResourceRequirements, description: The container's requests and limits.}
        extraEnv: {description: Environment variables., type: array, items: {$ref: V1EnvVar}}
        podLabels: *podLabels
        podAnnotations: *podAnnotations
        podSecurityContext: {$ref: V1PodSecurityContext, description: The pod's security context.}
        securityContext: {$ref: V1SecurityContext, description: The container's security context.}
        priorityClassName: {description: The pods' PriorityClass., type: string}
        nodeSelector: {$ref: labels, description: The pods' node selector.}
        tolerations: {$ref: tolerations, description: The pods' tolerations.}
        affinity: {$ref: V1Affinity, description: The pods' affinity.}
        topologySpreadConstraints: {$ref: spread, description: "When empty, a soft spread over nodes."}

  webhook:
    type: object
    properties:
      replicas:
        $ref: count
        minimum: 1
        description: Writes that need checking are refused while none answers, so keep two.
      timeoutSeconds:
        description: How long the API server waits for a verdict, 1 to 30.
        type: integer
        minimum: 1
        maximum: 30
      port: {$ref: port, description: The pods' port that the API server calls., x-optional: true}
      metricsPort: {$ref: port, description: The pods' port for metrics and health checks., x-optional: true}
      hostNetwork:
        description: Runs the pods on their nodes' network, for an API server that cannot reach pod addresses.
        type: boolean
        x-optional: true
      certManager:
        type: object
        properties:
          enabled:
            description: Takes the certificate from cert-manager. Otherwise the webhook makes its own.
            type: boolean
          issuerRef:
            description: An issuer that fills in `ca.crt`. When empty, the chart makes one.
            type: object
            properties:
              name: {description: Its name., type: string}
              kind: {description: Issuer or ClusterIssuer., type: string}
              group: {description: The API group of an external issuer., type: string}
      <<: *pod

  userRoles:
    description: The [roles for users](security.md#roles-for-users), which the chart makes and you bind.
    type: object
    x-optional: true
    properties:
      aggregate:
        description: >-
          Adds the viewer's rights to the built-in role `view`, and the rights of all three roles to
          `edit` and `admin`.
        type: boolean

  crdHook:
    type: object
    properties:
      enabled:
        description: Runs `sandkeeper crds` before each install and upgrade. If false, run it yourself.
        type: boolean

  flowSchemas:
    type: object
    properties:
      enabled:
        description: Keeps a burst of writes from starving the Lease and the webhook's own API calls.
        type: boolean

  monitoring:
    type: object
    properties:
      serviceMonitor:
        type: object
        properties:
          enabled: {description: Has the Prometheus Operator scrape both servers., type: boolean}
          interval: {description: How often., type: string, pattern: '^([0-9]+(ms|s|m|h))+$'}
          labels: {$ref: labels, description: The labels that your Prometheus selects by.}
      prometheusRule:
        type: object
        properties:
          enabled: {description: Adds the alert rules as a PrometheusRule., type: boolean}
          labels: {$ref: labels, description: The labels that your Prometheus selects by.}
      dashboard:
        type: object
        properties:
          enabled: {description: Adds the Grafana dashboard as a ConfigMap., type: boolean}
          labels: {$ref: labels, description: The labels that Grafana's sidecar selects by.}

  enabled:
    description: For the `condition` of a [parent chart](install.md#as-a-dependency-of-your-own-chart).
    type: boolean
  global:
    description: Unused. Helm passes it to a chart that is a dependency of another.
    type: [object, "null"]

definitions:
  count: {type: integer, minimum: 0, maximum: 2147483647}
  labels: {type: [object, "null"], additionalProperties: {type: string}}
  # A name is limited to 63 characters because it also goes into a label's value.
  name: {type: string, maxLength: 63, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'}
  namespace: {type: string, maxLength: 63, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?$'}
  namespaceOrEmpty: {type: string, maxLength: 63, pattern: '^([a-z0-9]([-a-z0-9]*[a-z0-9])?)?$'}
  # The servers do not run as root, so they cannot listen on a lower port.
  port: {type: integer, minimum: 1024, maximum: 65535}
  quantity:
    type: [number, string]
    pattern: '^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$'
  spread: {type: array, items: {$ref: V1TopologySpreadConstraint}}
  tolerations: {type: array, items: {$ref: V1Toleration}}
