# What `mcdctl swap-daemon` applies. It fills in the version that the cluster serves, and the image.
apiVersion: admissionregistration.k8s.io/$VERSION
kind: MutatingAdmissionPolicy
metadata: {name: machine-config-daemon-swap}
spec:
  failurePolicy: Fail
  reinvocationPolicy: Never
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: openshift-machine-config-operator}
    objectSelector:
      matchLabels: {k8s-app: machine-config-daemon}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    # Our own operator's pods have no such flag, and keep the image that it gives them.
    - name: is-the-go-daemon
      expression: >-
        object.spec.containers[0].name == 'machine-config-daemon' &&
        object.spec.containers[0].?args.orValue([]).exists(it, it.startsWith('--payload-version'))
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          [JSONPatch{op: 'replace', path: '/spec/containers/0/image', value: '$IMAGE'},
           JSONPatch{op: 'add', path: '/spec/containers/0/args/-', value: '--drain=controller'}]
---
apiVersion: admissionregistration.k8s.io/$VERSION
kind: MutatingAdmissionPolicyBinding
metadata: {name: machine-config-daemon-swap}
spec: {policyName: machine-config-daemon-swap}
---
# Only the Go daemon acts on these. Without it they would be accepted, and do nothing.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: machine-config-daemon-swap}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [machineconfiguration.openshift.io]
        apiVersions: ["*"]
        operations: [CREATE]
        resources: [pinnedimagesets, internalreleaseimages]
  validations:
    - expression: "false"
      message: the nodes' daemon does not support this; run `mcdctl swap-daemon --undo` first
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: machine-config-daemon-swap}
spec: {policyName: machine-config-daemon-swap, validationActions: [Deny]}
