# A Prometheus rule file. For the Prometheus Operator, put `groups` under the spec of a PrometheusRule.
groups:
  - name: portlease
    rules:
      - alert: PortleasePoolNearlyFull
        expr: max by (pool) (portlease_ports_used / (portlease_ports_used + portlease_ports_free)) > 0.9
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Pool {{ $labels.pool }} is over 90% full
          description: Once it is full, a Service whose port must move is refused. Widen the pool's range.
      - alert: PortleaseSweepStalled
        expr: time() - max(portlease_last_sweep_timestamp_seconds) > 600 or absent(portlease_last_sweep_timestamp_seconds)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: No portlease sweep has succeeded for 10 minutes
          description: Traffic still flows, but leaks and lost events are not repaired. Run portlease doctor.
      - alert: PortleaseServicesPending
        expr: max(portlease_pending_services) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} LoadBalancer Services are not served in full"
          description: portlease doctor names them, and portlease explain gives the remedy.
      - alert: PortleaseConfigBroken
        expr: max(portlease_config_broken) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: portlease's config can't be used
          description: Running Services keep their ports, and new ones get none. portlease doctor names the line.
      - alert: PortleaseRouterFailing
        expr: max(portlease_router_mappings_failed) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The router does not map {{ $value }} ports that it was asked for
          description: They can't be reached from the Internet. portlease doctor says what the router answered.
