# Installs the operator, which installs all the rest with its own image and pull secrets.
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
      - machineconfignodes.machineconfiguration.openshift.io
      - machineconfigpools.machineconfiguration.openshift.io
      - machineconfigs.machineconfiguration.openshift.io
    verbs: [list, watch, create, patch]
  - apiGroups: [machineconfiguration.openshift.io]
    resources: [machineconfigpools]
    resourceNames: [master, worker]
    verbs: [create]
  - apiGroups: [machineconfiguration.openshift.io]
    resources: [controllerconfigs]
    resourceNames: [machine-config-controller]
    verbs: [get, create, patch, update]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles, clusterrolebindings, roles, rolebindings]
    resourceNames:
      - machine-config-controller
      - machine-config-daemon
      - machine-config-daemon-events
      - machine-config-daemon-node
      - machine-config-server
    verbs: [list, watch, create, patch, delete]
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
  # The pointer configs.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [master-user-data-managed, worker-user-data-managed]
    verbs: [list, watch, create, patch]
  # Where it reports.
  - {apiGroups: [config.openshift.io], resources: [clusteroperators], verbs: [create]}
  - apiGroups: [config.openshift.io]
    resources: [clusteroperators, clusteroperators/status]
    resourceNames: [machine-config]
    verbs: [list, watch, update]
  # Its inputs. On OpenShift, openshift-rbac.yaml has the rest.
  - apiGroups: [config.openshift.io]
    resources: [dnses, images, infrastructures, networks, proxies]
    resourceNames: [cluster]
    verbs: [list, watch]
  - {apiGroups: [""], resources: [services], resourceNames: [kubernetes, kube-dns], verbs: [list, watch]}
  # Who may read its metrics.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  # The rights of its operands. It can grant only those that it holds.
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/eviction, events], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [kubeconfig-data], verbs: [get]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [get]}
  - apiGroups: [machineconfiguration.openshift.io]
    resources: [machineconfigs]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [machineconfiguration.openshift.io]
    resources: [machineconfignodes]
    verbs: [get, list, watch, create, patch, delete]
  - {apiGroups: [machineconfiguration.openshift.io], resources: [machineconfignodes/status], verbs: [patch]}
  - apiGroups: [machineconfiguration.openshift.io]
    resources: [machineconfigpools, kubeletconfigs, containerruntimeconfigs]
    verbs: [get, list, watch, patch]
  - apiGroups: [machineconfiguration.openshift.io]
    resources: [controllerconfigs, machineosconfigs, machineosbuilds]
    verbs: [list, watch]
  - apiGroups: [machineconfiguration.openshift.io]
    resources:
      [machineconfigpools/status, controllerconfigs/status, kubeletconfigs/status, containerruntimeconfigs/status]
    verbs: [patch]
  - apiGroups: [operator.openshift.io]
    resources: [machineconfigurations]
    resourceNames: [cluster]
    verbs: [get, list, watch]
  - {apiGroups: [route.openshift.io], resources: [routes], verbs: [list, watch]}
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [hostnetwork, privileged]
    verbs: [use]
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
  - {apiGroups: [apps], resources: [deployments], resourceNames: [machine-config-operator], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [configmaps, pods], verbs: [list, watch]}
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [machine-config-controller, machine-config-daemon, machine-config-server, node-bootstrapper]
    verbs: [list, watch, create, patch]
  - {apiGroups: [""], resources: [configmaps], resourceNames: [kubeconfig-data], verbs: [create, patch]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [node-bootstrapper-token], verbs: [patch, delete]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [machine-config-server-auth-token, machine-config-server-tls], verbs: [patch]}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames:
      [node-bootstrapper-token, machine-config-server-auth-token, machine-config-server-signer, machine-config-server-tls]
    verbs: [list, watch]
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [machine-config, machine-config-controller]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: machine-config-operator, namespace: openshift-machine-config-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: machine-config-operator}
subjects:
  - {kind: ServiceAccount, name: machine-config-operator, namespace: openshift-machine-config-operator}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: machine-config-operator, namespace: kube-public}
rules:
  # The API server's address, for new machines.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-info], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: machine-config-operator, namespace: kube-public}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: machine-config-operator}
subjects:
  - {kind: ServiceAccount, name: machine-config-operator, namespace: openshift-machine-config-operator}
---
# For you to bind to the account that scrapes the metrics.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: machine-config-metrics-reader}
rules:
  - {nonResourceURLs: [/metrics], verbs: [get]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: machine-config-operator, namespace: openshift-machine-config-operator}
spec:
  # Two pods on one node would want the same port. With `maxUnavailable: 1` it would be Available with none.
  strategy: {type: Recreate}
  selector:
    matchLabels: {k8s-app: machine-config-operator}
  template:
    metadata:
      labels: {k8s-app: machine-config-operator}
      # On OpenShift, the Go operator's pod names a constraint that does not allow the host's network.
      annotations: {machine-config/metrics-port: "9012", openshift.io/required-scc: privileged}
    spec:
      serviceAccountName: machine-config-operator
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
          image: localhost/machine-config:latest
          args: [start, "--secure-listen-address=:9012"]
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          livenessProbe:
            httpGet: {scheme: HTTPS, port: 9012, path: /healthz}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {scheme: HTTPS, port: 9012, path: /readyz}
            timeoutSeconds: 10
            periodSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
