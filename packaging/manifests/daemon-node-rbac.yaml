# Lets machine-config-daemon run as its node's kubelet. The Node authorizer already allows all else
# that it writes: its own Node, events, and the eviction of its own pods.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: machine-config-daemon-node
rules:
  - apiGroups: [machineconfiguration.openshift.io]
    resources: [machineconfigs]
    verbs: [get]
  # The certificates that rotate apart from any config.
  - apiGroups: [machineconfiguration.openshift.io]
    resources: [controllerconfigs]
    resourceNames: [machine-config-controller]
    verbs: [get, watch]
  # How far its update has come. A policy in admission.yaml keeps each node to its own object.
  - {apiGroups: [machineconfiguration.openshift.io], resources: [machineconfignodes], verbs: [get, watch]}
  - {apiGroups: [machineconfiguration.openshift.io], resources: [machineconfignodes/status], verbs: [patch]}
  # The NodeDisruptionPolicy.
  - apiGroups: [operator.openshift.io]
    resources: [machineconfigurations]
    resourceNames: [cluster]
    verbs: [get]
  # A drain evicts the pods of a DaemonSet that is gone.
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get]
  # The API server's next certificate authority.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kubeconfig-data]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: machine-config-daemon-node
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: machine-config-daemon-node
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:nodes
