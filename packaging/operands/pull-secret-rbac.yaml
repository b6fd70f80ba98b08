# On OpenShift: the one Secret that the controller may read.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: machine-config-controller, namespace: openshift-config}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [pull-secret], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: machine-config-controller, namespace: openshift-config}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: machine-config-controller}
subjects:
  - {kind: ServiceAccount, name: machine-config-controller, namespace: openshift-machine-config-operator}
