# Refuses at apply time what CEL can tell is wrong. It needs Kubernetes 1.30. A value that an object
# has already is let through, so that its other fields can still be changed.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: machine-config-configs}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [machineconfiguration.openshift.io]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [machineconfigs]
  matchConditions:
    - name: spec-is-new
      expression: has(object.spec) && (oldObject == null || oldObject.?spec != object.?spec)
  variables:
    - {name: config, expression: "dyn(object).spec.?config.orValue({})"}
    - {name: version, expression: "variables.config.?ignition.?version.orValue('')"}
  validations:
    - expression: >-
        size(variables.config) == 0 ||
        (type(variables.version) == string && variables.version.matches(r'^(2\.[0-2]|3\.[0-6])\.0$'))
      message: "spec.config.ignition.version: write one of 2.0.0 to 2.2.0 or 3.0.0 to 3.6.0, such as 3.2.0"
    - expression: object.spec.?kernelType.orValue('') in ['', 'default', 'realtime', '64k-pages']
      message: "spec.kernelType: expected default, realtime or 64k-pages"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: machine-config-configs}
spec: {policyName: machine-config-configs, validationActions: [Deny]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: machine-config-pools}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [machineconfiguration.openshift.io]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [machineconfigpools]
  variables:
    - {name: limit, expression: "object.spec.?maxUnavailable.orValue(1)"}
    - {name: window, expression: "object.metadata.?annotations[?'machine-config/window'].orValue('')"}
    - {name: day, expression: "'(mon|tue|wed|thu|fri|sat|sun)[a-z]*'"}
    - {name: time, expression: "'(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00)'"}
    - {name: days, expression: "variables.day + r'(\\s*(,|-|\\.\\.)\\s*' + variables.day + ')*'"}
    - {name: range, expression: "variables.time + r'\\s*-\\s*' + variables.time"}
    - name: oneWindow
      expression: >-
        r'\s*((' + variables.days + r')?\s*' + variables.range + r'(\s*,\s*' + variables.range +
        r')*\s*([a-z][a-z0-9/_+-]*)?\s*)?'
  validations:
    - expression: >-
        (oldObject != null && oldObject.spec.?maxUnavailable.orValue(1) == variables.limit) ||
        (type(variables.limit) == int ? variables.limit >= 0 : variables.limit.matches('^[0-9]+%$'))
      message: "spec.maxUnavailable: write a count such as 2, with no quotes, or a percentage such as 10%"
    - expression: >-
        (oldObject != null && oldObject.metadata.?annotations[?'machine-config/window'].orValue('') == variables.window) ||
        variables.window.matches('(?i)^' + variables.oneWindow + r'([;\n]' + variables.oneWindow + ')*$')
      message: "the annotation machine-config/window: write days, times and a zone, as in Sat,Sun 02:00-05:00 Europe/Berlin"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: machine-config-pools}
spec: {policyName: machine-config-pools, validationActions: [Deny]}
---
# A role cannot limit each daemon to its own Node. A pod's token names the node that the pod is on.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: machine-config-daemon}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  matchConditions:
    - name: is-a-daemon
      expression: request.userInfo.username == 'system:serviceaccount:openshift-machine-config-operator:machine-config-daemon'
  validations:
    - expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [object.metadata.name]
      message: a daemon may change only the Node that its pod is on
      reason: Forbidden
    - expression: object.metadata.?labels == oldObject.metadata.?labels
      message: a daemon may not change the labels of its Node
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: machine-config-daemon}
spec: {policyName: machine-config-daemon, validationActions: [Deny]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: machine-config-node-status}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [machineconfiguration.openshift.io]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [machineconfignodes/status]
  matchConditions:
    - name: is-a-daemon-or-a-kubelet
      expression: >-
        request.userInfo.username == 'system:serviceaccount:openshift-machine-config-operator:machine-config-daemon' ||
        request.userInfo.username.startsWith('system:node:')
  validations:
    - expression: >-
        request.userInfo.username == 'system:node:' + object.metadata.name ||
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [object.metadata.name]
      message: a daemon may change only the MachineConfigNode of its own node
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: machine-config-node-status}
spec: {policyName: machine-config-node-status, validationActions: [Deny]}
