# The daemon as a pod. The operator adds the image, and the cluster's proxy.
apiVersion: v1
kind: ServiceAccount
metadata: {name: machine-config-daemon, namespace: openshift-machine-config-operator}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: machine-config-daemon}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, watch, patch]}
  - {apiGroups: [machineconfiguration.openshift.io], resources: [machineconfigs], verbs: [get]}
  - apiGroups: [machineconfiguration.openshift.io]
    resources: [controllerconfigs]
    resourceNames: [machine-config-controller]
    verbs: [get, watch]
  - {apiGroups: [machineconfiguration.openshift.io], resources: [machineconfignodes], verbs: [get, watch]}
  - {apiGroups: [machineconfiguration.openshift.io], resources: [machineconfignodes/status], verbs: [patch]}
  - {apiGroups: [operator.openshift.io], resources: [machineconfigurations], resourceNames: [cluster], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [kubeconfig-data], verbs: [get]}
  # The health gate. Evictions are left to the controller, as no policy can limit them to one node.
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  # Who may read its metrics.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [privileged]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: machine-config-daemon}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: machine-config-daemon}
subjects:
  - {kind: ServiceAccount, name: machine-config-daemon, namespace: openshift-machine-config-operator}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: machine-config-daemon-events}
rules:
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: machine-config-daemon-events, namespace: openshift-machine-config-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: machine-config-daemon-events}
subjects:
  - {kind: ServiceAccount, name: machine-config-daemon, namespace: openshift-machine-config-operator}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: machine-config-daemon-events, namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: machine-config-daemon-events}
subjects:
  - {kind: ServiceAccount, name: machine-config-daemon, namespace: openshift-machine-config-operator}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: machine-config-daemon, namespace: openshift-machine-config-operator}
spec:
  # A node that is down must not use up all of it.
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 10%}}
  selector:
    matchLabels: {k8s-app: machine-config-daemon}
  template:
    metadata:
      labels: {k8s-app: machine-config-daemon}
      annotations: {machine-config/metrics-port: "9001"}
    spec:
      serviceAccountName: machine-config-daemon
      priorityClassName: system-node-critical
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - operator: Exists
      hostNetwork: true
      hostPID: true
      # A transaction that is under way may finish.
      terminationGracePeriodSeconds: 600
      volumes:
        - {name: rootfs, hostPath: {path: /}}
      containers:
        - name: machine-config-daemon
          command: [/usr/bin/machine-config-daemon]
          resources:
            requests: {cpu: 20m, memory: 50Mi}
          terminationMessagePolicy: FallbackToLogsOnError
          args: [start, --drain=controller, "--secure-listen-address=:9001"]
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          securityContext: {privileged: true}
          volumeMounts:
            - {name: rootfs, mountPath: /rootfs, mountPropagation: HostToContainer}
