# Alert rules for Prometheus. For the Prometheus Operator, make this the spec of a PrometheusRule.
groups:
  - name: machine-config
    rules:
      - alert: MachineConfigPoolStalled
        expr: mcc_pool_stalled == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} cannot go on by itself. Run `mcdctl pools {{ $labels.pool }}`.
      - alert: MachineConfigDrainFailed
        expr: max by (node) (mcc_drain_err or mcd_drain_err) > 0
        labels: {severity: warning}
        annotations:
          summary: The drain of {{ $labels.node }} is overdue. Run `mcdctl node {{ $labels.node }}`.
      - alert: MachineConfigRebootFailed
        # A reboot that works starts the count again.
        expr: max by (node) (mcd_reboots_failed_total) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The reboot of {{ $labels.node }} failed. Run `mcdctl node {{ $labels.node }}`.
      - alert: MachineConfigRolledBack
        expr: mcc_rolled_back_machine_count > 0
        labels: {severity: warning}
        annotations:
          summary: A node rolled back the target of pool {{ $labels.pool }}. Run `mcdctl pools {{ $labels.pool }}`.
      - alert: MachineConfigDrift
        expr: max by (node) (mcd_config_drift) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} differs from its config. Run `mcdctl node {{ $labels.node }}`."
      - alert: MachineConfigNoLeader
        expr: >-
          (1 - max by (name) (leader_election_master_status)) > 0
          or absent(leader_election_master_status{name="machine-config-controller"})
          or absent(leader_election_master_status{name="machine-config"})
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Nobody holds the Lease {{ $labels.name }}. Look at the pods in openshift-machine-config-operator.
