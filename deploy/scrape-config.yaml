# For a Prometheus in the cluster that may list the pods of portlease's namespace. Add it to prometheus.yml.
scrape_configs:
  - job_name: portlease
    kubernetes_sd_configs:
      - role: pod
        namespaces: { names: [portlease-system] }
        selectors:
          - { role: pod, label: "app.kubernetes.io/name=portlease,app.kubernetes.io/component=server" }
    relabel_configs:
      - { source_labels: [__meta_kubernetes_pod_container_port_name], regex: metrics, action: keep }
      - { source_labels: [__meta_kubernetes_pod_name], target_label: pod }
