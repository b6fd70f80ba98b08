# For a Prometheus in the cluster. Bind its account to the ClusterRole machine-config-metrics-reader.
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: machine-config
    scheme: https
    authorization: {credentials_file: /var/run/secrets/kubernetes.io/serviceaccount/token}
    # Each program makes its own certificate as it starts.
    tls_config: {insecure_skip_verify: true}
    kubernetes_sd_configs:
      - role: pod
        namespaces: {names: [openshift-machine-config-operator]}
    relabel_configs:
      - source_labels: [__meta_kubernetes_pod_annotationpresent_machine_config_metrics_port]
        regex: "true"
        action: keep
      - source_labels: [__address__, __meta_kubernetes_pod_annotation_machine_config_metrics_port]
        separator: ";"
        regex: ([^:]+);(.+)
        replacement: $1:$2
        target_label: __address__
      - source_labels: [__address__, __meta_kubernetes_pod_annotation_machine_config_metrics_port]
        separator: ";"
        regex: ([0-9a-f]*:[0-9a-f:]*:[0-9a-f]*);(.+)
        replacement: "[$1]:$2"
        target_label: __address__
      # The controller's metrics have a label `node` of their own.
      - source_labels: [__meta_kubernetes_pod_label_k8s_app, __meta_kubernetes_pod_node_name]
        separator: ";"
        regex: machine-config-daemon;(.+)
        target_label: node
