# For clusters that lack these APIs. The operator never replaces a definition that another installed.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: machineconfigs.machineconfiguration.openshift.io}
spec:
  group: machineconfiguration.openshift.io
  scope: Cluster
  names: {kind: MachineConfig, plural: machineconfigs, singular: machineconfig, shortNames: [mc]}
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - name: GeneratedByController
          type: string
          jsonPath: .metadata.annotations.machineconfiguration\.openshift\.io/generated-by-controller-version
        - {name: IgnitionVersion, type: string, jsonPath: .spec.config.ignition.version}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Disruption, type: string, priority: 1, jsonPath: .metadata.annotations.machine-config/disruption}
      schema:
        openAPIV3Schema:
          description: Part of what the nodes of a pool are to have, or all of it once it is rendered.
          type: object
          properties:
            spec:
              type: object
              properties:
                config:
                  description: Files, units and logins, as Ignition.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                osImageURL: {type: string, description: "The OS image. If none is named, a node keeps its own."}
                baseOSExtensionsContainerImage: {type: string, description: Where the extensions come from.}
                kernelArguments: &strings {type: array, nullable: true, items: {type: string}}
                extensions: *strings
                kernelType: {type: string, description: "default, realtime or 64k-pages."}
                fips: {type: boolean}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: machineconfigpools.machineconfiguration.openshift.io}
spec:
  group: machineconfiguration.openshift.io
  scope: Cluster
  names: {kind: MachineConfigPool, plural: machineconfigpools, singular: machineconfigpool, shortNames: [mcp]}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Config, type: string, jsonPath: .status.configuration.name}
        - {name: Updated, type: string, jsonPath: '.status.conditions[?(@.type=="Updated")].status'}
        - {name: Updating, type: string, jsonPath: '.status.conditions[?(@.type=="Updating")].status'}
        - {name: Degraded, type: string, jsonPath: '.status.conditions[?(@.type=="Degraded")].status'}
        - {name: MachineCount, type: number, jsonPath: .status.machineCount}
        - {name: ReadyMachineCount, type: number, jsonPath: .status.readyMachineCount}
        - {name: UpdatedMachineCount, type: number, jsonPath: .status.updatedMachineCount}
        - {name: DegradedMachineCount, type: number, jsonPath: .status.degradedMachineCount}
        - {name: Paused, type: boolean, jsonPath: .spec.paused}
        - {name: Stalled, type: string, jsonPath: '.status.conditions[?(@.type=="Stalled")].status'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Nodes that share one config, and how fast a new one reaches them.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              properties:
                machineConfigSelector: &selector
                  type: object
                  x-kubernetes-map-type: atomic
                  properties:
                    matchLabels: {type: object, additionalProperties: {type: string}}
                    matchExpressions:
                      type: array
                      items:
                        type: object
                        required: [key, operator]
                        properties:
                          key: {type: string}
                          operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                          values: {type: array, items: {type: string}}
                nodeSelector: *selector
                paused: {type: boolean, default: false, description: No further node is given the target.}
                maxUnavailable:
                  description: How many nodes may be out at once, as a count or a percentage. The default is 1.
                  x-kubernetes-int-or-string: true
                configuration: &configuration
                  description: A rendered config and its sources. The controller sets it.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    name: {type: string}
                    source:
                      type: array
                      items:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        properties: {apiVersion: {type: string}, kind: {type: string}, name: {type: string}}
            status:
              type: object
              # Tools that follow kstatus would take a pool with no status for one that is ready.
              default: {observedGeneration: -1}
              properties:
                observedGeneration: {type: integer, format: int64}
                configuration: *configuration
                machineCount: &count {type: integer, format: int32, minimum: 0}
                updatedMachineCount: *count
                readyMachineCount: *count
                unavailableMachineCount: *count
                degradedMachineCount: *count
                certExpirys:
                  type: array
                  items:
                    type: object
                    properties: {bundle: {type: string}, subject: {type: string}, expiry: {type: string}}
                conditions:
                  type: array
                  items:
                    type: object
                    properties:
                      type: {type: string}
                      status: {type: string}
                      lastTransitionTime: {type: string, format: date-time, nullable: true}
                      reason: {type: string}
                      message: {type: string}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: controllerconfigs.machineconfiguration.openshift.io}
spec:
  group: machineconfiguration.openshift.io
  scope: Cluster
  names: {kind: ControllerConfig, plural: controllerconfigs, singular: controllerconfig}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - name: Completed
          type: string
          jsonPath: .status.conditions[?(@.type=="TemplateControllerCompleted")].status
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: What the operator has learnt from the cluster, for the controller and the daemons.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              properties:
                rootCAData: &data {type: string, nullable: true, description: In base64.}
                kubeAPIServerServingCAData: *data
                cloudProviderCAData: *data
                etcdCAData: *data
                etcdMetricCAData: *data
                additionalTrustBundle: *data
                internalRegistryPullSecret: *data
                imageRegistryBundleData: &bundles
                  type: array
                  items: {type: object, properties: {file: {type: string}, data: *data}}
                imageRegistryBundleUserData: *bundles
                cloudProviderConfig: &text {type: string}
                clusterDNSIP: *text
                ipFamilies: *text
                networkType: *text
                platform: *text
                etcdDiscoveryDomain: *text
                osImageURL: *text
                baseOSContainerImage: *text
                baseOSExtensionsContainerImage: *text
                releaseImage: *text
                images: {type: object, additionalProperties: *text}
                proxy:
                  type: object
                  nullable: true
                  properties: {httpProxy: *text, httpsProxy: *text, noProxy: *text}
                pullSecret:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties: {namespace: *text, name: *text}
                infra: &anything {type: object, nullable: true, x-kubernetes-preserve-unknown-fields: true}
                dns: *anything
                network: *anything
            status:
              type: object
              properties:
                observedGeneration: {type: integer, format: int64}
                controllerCertificates:
                  type: array
                  items:
                    type: object
                    properties:
                      {subject: *text, signer: *text, notBefore: *text, notAfter: *text, bundleFile: *text}
                conditions:
                  type: array
                  items:
                    type: object
                    properties:
                      type: {type: string}
                      status: {type: string}
                      lastTransitionTime: {type: string, format: date-time, nullable: true}
                      reason: {type: string}
                      message: {type: string}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: kubeletconfigs.machineconfiguration.openshift.io}
spec:
  group: machineconfiguration.openshift.io
  scope: Cluster
  names: {kind: KubeletConfig, plural: kubeletconfigs, singular: kubeletconfig}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Result, type: string, jsonPath: ".status.conditions[-1:].type"}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Settings for the kubelets of some pools.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              properties:
                kubeletConfig:
                  description: Laid over the KubeletConfiguration at /etc/kubernetes/kubelet.conf.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                logLevel: {type: integer, format: int32, description: From 0 to 10.}
                autoSizingReserved: {type: boolean}
                tlsSecurityProfile: {type: object, x-kubernetes-preserve-unknown-fields: true}
                machineConfigPoolSelector:
                  type: object
                  x-kubernetes-map-type: atomic
                  properties:
                    matchLabels: {type: object, additionalProperties: {type: string}}
                    matchExpressions:
                      type: array
                      items:
                        type: object
                        required: [key, operator]
                        properties:
                          key: {type: string}
                          operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                          values: {type: array, items: {type: string}}
            status:
              type: object
              properties:
                observedGeneration: {type: integer, format: int64}
                conditions:
                  type: array
                  items:
                    type: object
                    properties:
                      type: {type: string}
                      status: {type: string}
                      lastTransitionTime: {type: string, format: date-time, nullable: true}
                      reason: {type: string}
                      message: {type: string}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: containerruntimeconfigs.machineconfiguration.openshift.io}
spec:
  group: machineconfiguration.openshift.io
  scope: Cluster
  names:
    kind: ContainerRuntimeConfig
    plural: containerruntimeconfigs
    singular: containerruntimeconfig
    shortNames: [ctrcfg]
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Result, type: string, jsonPath: ".status.conditions[-1:].type"}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Settings for CRI-O on the nodes of some pools.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [containerRuntimeConfig]
              properties:
                containerRuntimeConfig:
                  type: object
                  properties:
                    logLevel: {type: string}
                    pidsLimit: {type: integer, format: int64}
                    logSizeMax: {x-kubernetes-int-or-string: true}
                    overlaySize: {x-kubernetes-int-or-string: true}
                    defaultRuntime: {type: string}
                    additionalLayerStores: &stores
                      type: array
                      items: {type: object, required: [path], properties: {path: {type: string}}}
                    additionalImageStores: *stores
                    additionalArtifactStores: *stores
                machineConfigPoolSelector:
                  type: object
                  x-kubernetes-map-type: atomic
                  properties:
                    matchLabels: {type: object, additionalProperties: {type: string}}
                    matchExpressions:
                      type: array
                      items:
                        type: object
                        required: [key, operator]
                        properties:
                          key: {type: string}
                          operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                          values: {type: array, items: {type: string}}
            status:
              type: object
              properties:
                observedGeneration: {type: integer, format: int64}
                conditions:
                  type: array
                  items:
                    type: object
                    properties:
                      type: {type: string}
                      status: {type: string}
                      lastTransitionTime: {type: string, format: date-time, nullable: true}
                      reason: {type: string}
                      message: {type: string}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: machineconfignodes.machineconfiguration.openshift.io}
spec:
  group: machineconfiguration.openshift.io
  scope: Cluster
  names: {kind: MachineConfigNode, plural: machineconfignodes, singular: machineconfignode, shortNames: [mcn]}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: PoolName, type: string, jsonPath: .spec.pool.name}
        - {name: DesiredConfig, type: string, priority: 1, jsonPath: .spec.configVersion.desired}
        - {name: CurrentConfig, type: string, priority: 1, jsonPath: .status.configVersion.current}
        - {name: Updated, type: string, jsonPath: '.status.conditions[?(@.type=="Updated")].status'}
        - {name: Step, type: string, jsonPath: '.status.conditions[?(@.type=="Updated")].reason'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Updated")].message'}
      schema:
        openAPIV3Schema:
          description: How far the update of one node has come. The controller makes it, and the daemon writes its status.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              properties:
                node: &named {type: object, properties: {name: {type: string}}}
                pool: *named
                configVersion: {type: object, properties: {desired: {type: string}}}
            status:
              type: object
              properties:
                observedGeneration: {type: integer, format: int64}
                configVersion: {type: object, properties: {current: {type: string}, desired: {type: string}}}
                configImage: {type: object, properties: {currentImage: {type: string}, desiredImage: {type: string}}}
                irreconcilableChanges:
                  type: array
                  items: {type: object, properties: {fieldPath: {type: string}, diff: {type: string}}}
                conditions:
                  type: array
                  items:
                    type: object
                    properties:
                      type: {type: string}
                      status: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
                      reason: {type: string}
                      message: {type: string}
