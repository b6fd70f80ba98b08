# On OpenShift: the one Secret that the controller may read, and the settings that it renders.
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: machine-config-controller-openshift}
rules:
  - apiGroups: [config.openshift.io]
    resources: [apiservers, clusterimagepolicies, clusterversions, imagedigestmirrorsets, images, imagetagmirrorsets]
    verbs: [list, watch]
  - {apiGroups: [operator.openshift.io], resources: [imagecontentsourcepolicies], verbs: [list, watch]}
  - {apiGroups: [machineconfiguration.openshift.io], resources: [osimagestreams], verbs: [list, watch]}
  - {apiGroups: [machineconfiguration.openshift.io], resources: [osimagestreams/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: machine-config-controller-openshift}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: machine-config-controller-openshift}
subjects:
  - {kind: ServiceAccount, name: machine-config-controller, namespace: openshift-machine-config-operator}
