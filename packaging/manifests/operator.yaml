# Installs the operator, which installs all the rest. Put your image in the Deployment at the end.
apiVersion: v1
kind: Namespace
metadata:
  name: openshift-machine-config-operator
  # The daemon changes its host.
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: machine-config-operator, namespace: openshift-machine-config-operator}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: machine-config-operator}
rules:
  # What it installs. With server-side apply, even creating can be limited to these names.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - containerruntimeconfigs.machineconfiguration.openshift.io
      - controllerconfigs.machineconfiguration.openshift.io
      - kubeletconfigs.machineconfiguration.openshift.io
      - machineconfigpools.machineconfiguration.openshift.io
      - machineconfigs.machineconfiguration.openshift.io
    verbs: [list, watch, create, patch]
  - apiGroups: [machineconfiguration.openshift.io]
    resources: [machineconfigpools]
    resourceNames: [master, worker]
    verbs: [create, patch]
  - apiGroups: [machineconfiguration.openshift.io]
    resources: [controllerconfigs]
    resourceNames: [machine-config-controller]
    verbs: [list, watch, create, patch, update]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles, clusterrolebindings, roles, rolebindings]
    resourceNames:
      - machine-config-controller
      - machine-config-daemon
      - machine-config-daemon-events
      - machine-config-daemon-node
      - machine-config-server
    verbs: [list, watch, create, patch, delete, bind, escalate]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings]
    resourceNames: [system-bootstrap-node-bootstrapper, system-bootstrap-node-renewal]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames:
      - system:node-bootstrapper
      - system:certificates.k8s.io:certificatesigningrequests:selfnodeclient
    verbs: [bind]
  # The pointer configs. On OpenShift they are in the namespace of the Machine API.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [master-user-data-managed, worker-user-data-managed]
    verbs: [list, watch, create, patch]
  # What it reports on, and where.
  - apiGroups: [machineconfiguration.openshift.io]
    resources: [machineconfigpools, machineconfigs]
    verbs: [list, watch]
  - {apiGroups: [config.openshift.io], resources: [clusteroperators], verbs: [create]}
  - apiGroups: [config.openshift.io]
    resources: [clusteroperators, clusteroperators/status]
    resourceNames: [machine-config]
    verbs: [list, watch, update]
  # Its inputs. An administrator chooses the names of some of the ConfigMaps.
  - apiGroups: [config.openshift.io]
    resources: [dnses, images, infrastructures, networks, proxies]
    resourceNames: [cluster]
    verbs: [list, watch]
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
  - {apiGroups: [""], resources: [services], resourceNames: [kubernetes, kube-dns], verbs: [list, watch]}
  # The names in the server's certificate.
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: machine-config-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: machine-config-operator}
subjects:
  - {kind: ServiceAccount, name: machine-config-operator, namespace: openshift-machine-config-operator}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: machine-config-operator, namespace: openshift-machine-config-operator}
rules:
  - apiGroups: [apps]
    resources: [daemonsets, deployments]
    resourceNames: [machine-config-controller, machine-config-daemon, machine-config-server]
    verbs: [list, watch, create, patch, delete]
  - {apiGroups: [apps], resources: [deployments], resourceNames: [machine-config-operator], verbs: [list, watch]}
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [machine-config-controller, machine-config-daemon, machine-config-server, node-bootstrapper]
    verbs: [list, watch, create, patch]
  - {apiGroups: [""], resources: [configmaps], resourceNames: [kubeconfig-data], verbs: [create, patch]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [node-bootstrapper-token], verbs: [patch, delete]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [machine-config-server-auth-token], verbs: [patch]}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [node-bootstrapper-token, machine-config-server-tls, machine-config-server-auth-token]
    verbs: [list, watch]
  # For its own pod, on OpenShift.
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [nonroot-v2], verbs: [use]}
  - {apiGroups: [""], resources: [events, secrets], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [machine-config], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: machine-config-operator, namespace: openshift-machine-config-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: machine-config-operator}
subjects:
  - {kind: ServiceAccount, name: machine-config-operator, namespace: openshift-machine-config-operator}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: machine-config-operator, namespace: openshift-machine-config-operator}
spec:
  selector:
    matchLabels: {k8s-app: machine-config-operator}
  template:
    metadata:
      labels: {k8s-app: machine-config-operator}
    spec:
      serviceAccountName: machine-config-operator
      priorityClassName: system-cluster-critical
      nodeSelector: {kubernetes.io/os: linux}
      securityContext: {runAsNonRoot: true, runAsUser: 65534, runAsGroup: 65534}
      tolerations:
        - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 120}
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 120}
      containers:
        - name: machine-config-operator
          command: [/usr/bin/machine-config-operator]
          resources:
            requests: {cpu: 20m, memory: 50Mi}
          terminationMessagePolicy: FallbackToLogsOnError
          image: &image localhost/machine-config:latest
          args: [start, --image, *image]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
