# All that machine-config-server reads. It writes nothing.
apiVersion: v1
kind: Namespace
metadata:
  name: openshift-machine-config-operator
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: machine-config-server
  namespace: openshift-machine-config-operator
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: machine-config-server
rules:
  - apiGroups: [machineconfiguration.openshift.io]
    resources: [machineconfigpools, machineconfigs, controllerconfigs, machineosconfigs, machineosbuilds]
    verbs: [list, watch]
  # To tell an image in the cluster's own registry, whose namespace may not exist yet.
  - apiGroups: [route.openshift.io]
    resources: [routes]
    verbs: [list, watch]
  # As a pod on OpenShift.
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [hostnetwork]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: machine-config-server
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: machine-config-server
subjects:
  - kind: ServiceAccount
    name: machine-config-server
    namespace: openshift-machine-config-operator
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: machine-config-server
  namespace: openshift-machine-config-operator
rules:
  # The API server's certificate authority.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kubeconfig-data]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: machine-config-server
  namespace: openshift-machine-config-operator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: machine-config-server
subjects:
  - kind: ServiceAccount
    name: machine-config-server
    namespace: openshift-machine-config-operator
