# The operator adds the image, and on OpenShift keeps the pod to the masters and off the host's network.
apiVersion: v1
kind: ServiceAccount
metadata: {name: machine-config-controller, namespace: openshift-machine-config-operator}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: machine-config-controller}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - apiGroups: [machineconfiguration.openshift.io]
    resources: [machineconfigs]
    verbs: [get, list, watch, create, update, patch, delete]
  - {apiGroups: [machineconfiguration.openshift.io], resources: [machineconfigpools], verbs: [get, list, watch, patch]}
  - apiGroups: [machineconfiguration.openshift.io]
    resources: [kubeletconfigs, containerruntimeconfigs]
    verbs: [list, watch, patch]
  - {apiGroups: [machineconfiguration.openshift.io], resources: [controllerconfigs], verbs: [list, watch]}
  - apiGroups: [machineconfiguration.openshift.io]
    resources: [machineconfignodes]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [machineconfiguration.openshift.io]
    resources:
      [machineconfigpools/status, controllerconfigs/status, kubeletconfigs/status, containerruntimeconfigs/status]
    verbs: [patch]
  # The NodeDisruptionPolicy, for what a rollout will cost.
  - apiGroups: [operator.openshift.io]
    resources: [machineconfigurations]
    resourceNames: [cluster]
    verbs: [list, watch]
  # `kubectl describe` looks in `default` for the events of a MachineConfig.
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # A drain.
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [get]}
  # Who may read its metrics.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [hostnetwork]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: machine-config-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: machine-config-controller}
subjects:
  - {kind: ServiceAccount, name: machine-config-controller, namespace: openshift-machine-config-operator}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: machine-config-controller, namespace: openshift-machine-config-operator}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [machine-config-controller], verbs: [get, patch]}
  # The operator's own master is updated last.
  - {apiGroups: [""], resources: [pods], verbs: [watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: machine-config-controller, namespace: openshift-machine-config-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: machine-config-controller}
subjects:
  - {kind: ServiceAccount, name: machine-config-controller, namespace: openshift-machine-config-operator}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: machine-config-controller, namespace: openshift-machine-config-operator}
spec:
  replicas: 1
  # Two pods on one node would want the same port.
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}
  selector:
    matchLabels: {k8s-app: machine-config-controller}
  template:
    metadata:
      labels: {k8s-app: machine-config-controller}
      # Every drain and uncordon needs it, so it stays through a drain, and can start on a cordoned node.
      annotations: {machine-config/metrics-port: "9011", machine-config/skip-drain: ""}
    spec:
      serviceAccountName: machine-config-controller
      priorityClassName: system-cluster-critical
      nodeSelector: {kubernetes.io/os: linux}
      # The host's network, so that a config which breaks the pod network can still be withdrawn.
      hostNetwork: true
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
      tolerations:
        - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
        - {key: node.kubernetes.io/unschedulable, operator: Exists, effect: NoSchedule}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 120}
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 120}
      containers:
        - name: machine-config-controller
          command: [/usr/bin/machine-config-controller]
          resources:
            requests: {cpu: 20m, memory: 50Mi}
          terminationMessagePolicy: FallbackToLogsOnError
          args:
            [start, --resourcelock-namespace=openshift-machine-config-operator, --v=2, "--secure-listen-address=:9011"]
          livenessProbe:
            httpGet: {scheme: HTTPS, port: 9011, path: /healthz}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {scheme: HTTPS, port: 9011, path: /readyz}
            timeoutSeconds: 10
            periodSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
