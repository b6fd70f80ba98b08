# The server, and the identity that it hands to new kubelets. Its own rights are in server-rbac.yaml.
# The operator adds the image, the API server's URL, who is served, and the nodes to run on.
apiVersion: v1
kind: ServiceAccount
metadata: {name: node-bootstrapper, namespace: openshift-machine-config-operator}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: node-bootstrapper-token
  namespace: openshift-machine-config-operator
  annotations: {kubernetes.io/service-account.name: node-bootstrapper}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: system-bootstrap-node-bootstrapper}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:node-bootstrapper"}
subjects:
  - {kind: ServiceAccount, name: node-bootstrapper, namespace: openshift-machine-config-operator}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: system-bootstrap-node-renewal}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:certificates.k8s.io:certificatesigningrequests:selfnodeclient
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: machine-config-server, namespace: openshift-machine-config-operator}
spec:
  selector:
    matchLabels: {k8s-app: machine-config-server}
  template:
    metadata:
      labels: {k8s-app: machine-config-server}
    spec:
      serviceAccountName: machine-config-server
      priorityClassName: system-cluster-critical
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
      hostNetwork: true
      volumes:
        - {name: certs, secret: {secretName: machine-config-server-tls}}
        - {name: node-bootstrap-token, secret: {secretName: node-bootstrapper-token}}
        - {name: auth, secret: {secretName: machine-config-server-auth-token}}
      containers:
        - name: machine-config-server
          command: [/usr/bin/machine-config-server]
          resources:
            requests: {cpu: 20m, memory: 50Mi}
          terminationMessagePolicy: FallbackToLogsOnError
          args: [start]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: certs, mountPath: /etc/ssl/mcs}
            - {name: node-bootstrap-token, mountPath: /etc/mcs/bootstrap-token}
            - {name: auth, mountPath: /etc/mcs/auth}
