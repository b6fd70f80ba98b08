# On OpenShift: the inputs that the operator reads, what it publishes, and the rights that it grants the controller.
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
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [merged-trusted-image-registry-ca]
    verbs: [list, watch, create, patch, update]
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: machine-config-operator-openshift}
rules:
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles, clusterrolebindings]
    resourceNames: [machine-config-controller-openshift]
    verbs: [list, watch, create, patch]
  - apiGroups: [config.openshift.io]
    resources: [apiservers, clusterimagepolicies, clusterversions, imagedigestmirrorsets, images, imagetagmirrorsets]
    verbs: [list, watch]
  - {apiGroups: [operator.openshift.io], resources: [imagecontentsourcepolicies], verbs: [list, watch]}
  - {apiGroups: [machineconfiguration.openshift.io], resources: [osimagestreams], verbs: [list, watch]}
  - {apiGroups: [machineconfiguration.openshift.io], resources: [osimagestreams/status], verbs: [patch]}
  - {apiGroups: [config.openshift.io], resources: [clusteroperators], resourceNames: [image-registry], verbs: [list, watch]}
  # What it looks for because it cannot honour it.
  - apiGroups: [config.openshift.io]
    resources: [criocredentialproviderconfigs, featuregates, imagepolicies, nodes, schedulers]
    verbs: [list, watch]
  - apiGroups: [machineconfiguration.openshift.io]
    resources: [internalreleaseimages, pinnedimagesets]
    verbs: [list, watch]
  - {apiGroups: [machine.openshift.io], resources: [controlplanemachinesets, machinesets], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: machine-config-operator-openshift}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: machine-config-operator-openshift}
subjects:
  - {kind: ServiceAccount, name: machine-config-operator, namespace: openshift-machine-config-operator}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: machine-config-operator-openshift, namespace: openshift-machine-config-operator}
rules:
  # The credentials for the cluster's own registry. OpenShift chooses the name of their Secret.
  - {apiGroups: [""], resources: [serviceaccounts], resourceNames: [machine-os-puller], verbs: [list, watch]}
  - {apiGroups: [""], resources: [secrets], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: machine-config-operator-openshift, namespace: openshift-machine-config-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: machine-config-operator-openshift}
subjects:
  - {kind: ServiceAccount, name: machine-config-operator, namespace: openshift-machine-config-operator}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: machine-config-operator, namespace: openshift-machine-api}
rules:
  # A pointer config for each pool, whatever its name.
  - {apiGroups: [""], resources: [secrets], verbs: [list, watch, create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: machine-config-operator, namespace: openshift-machine-api}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: machine-config-operator}
subjects:
  - {kind: ServiceAccount, name: machine-config-operator, namespace: openshift-machine-config-operator}
