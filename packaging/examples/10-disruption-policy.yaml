# A change to a file that no policy lists means a reboot. This policy says that restarting
# chronyd is enough for its file. It already governs the update that brings it.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 10-disruption-policy
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  config:
    ignition:
      version: 3.2.0
    storage:
      files:
        - path: /etc/machine-config-daemon/policy.yaml
          mode: 0644
          contents:
            # files:
            # - path: /etc/chrony.conf
            #   actions:
            #   - type: Restart
            #     restart:
            #       serviceName: chronyd.service
            source: data:,files:%0A-%20path:%20/etc/chrony.conf%0A%20%20actions:%0A%20%20-%20type:%20Restart%0A%20%20%20%20restart:%0A%20%20%20%20%20%20serviceName:%20chronyd.service%0A
