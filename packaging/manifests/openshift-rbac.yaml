# On OpenShift: the inputs that the operator reads, and the pull secret that it lets the controller read.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: machine-config-operator, namespace: openshift-config}
rules:
  # An administrator chooses the names of some of these.
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [pull-secret], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: machine-config-operator, namespace: openshift-config-managed}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [image-registry-ca, kube-apiserver-client-ca, kube-apiserver-server-ca, kube-cloud-config]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: machine-config-operator, namespace: kube-system}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [bootstrap, root-ca], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: machine-config-operator, namespace: openshift-kube-apiserver-operator}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kube-apiserver-to-kubelet-client-ca]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: machine-config-operator, namespace: openshift-config}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: machine-config-operator}
subjects:
  - {kind: ServiceAccount, name: machine-config-operator, namespace: openshift-machine-config-operator}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: machine-config-operator, namespace: openshift-config-managed}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: machine-config-operator}
subjects:
  - {kind: ServiceAccount, name: machine-config-operator, namespace: openshift-machine-config-operator}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: machine-config-operator, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: machine-config-operator}
subjects:
  - {kind: ServiceAccount, name: machine-config-operator, namespace: openshift-machine-config-operator}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: machine-config-operator, namespace: openshift-kube-apiserver-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: machine-config-operator}
subjects:
  - {kind: ServiceAccount, name: machine-config-operator, namespace: openshift-machine-config-operator}
