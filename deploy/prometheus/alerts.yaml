# These expect the scrape job to be named opmux. alerts_test.yaml has their tests.
groups:
  - name: opmux
    rules:
      - alert: OpmuxDown
        expr: up{job="opmux"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."
          action: Read the end of its log. A bad flag is named there; silence suggests the OOM killer.

      - alert: OpmuxAbsent
        expr: absent(up{job="opmux"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Prometheus knows of no opmux daemon, so no other alert can fire.
          action: Check that the daemons are scheduled, and that their scrape job is named opmux.

      - alert: OpmuxDeviceLost
        expr: opmux_device_healthy == 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has lost {{ $labels.device }}."
          action: Look for the driver's error in the kernel's log, then restart the daemon.

      # A batch that was answered can still hold failed results, so both counters matter.
      - alert: OpmuxInternalErrors
        expr: |
          sum by (job, instance) (increase(opmux_requests_total{code="INTERNAL"}[10m])) > 0
          or sum by (job, instance) (increase(opmux_result_errors_total{code="INTERNAL"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A kernel or a driver has failed on {{ $labels.instance }}."
          action: Find the op in the log. Suspect a plugin or the GPU first; otherwise report a bug.

      # Clients retry, so a brief refusal, as in a drain, harms nobody.
      - alert: OpmuxRefusingCalls
        expr: |
          sum by (job, instance) (rate(opmux_requests_total{code="UNAVAILABLE"}[5m]))
          / sum by (job, instance) (rate(opmux_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses {{ $value | humanizePercentage }} of its calls."
          action: See in `opmux stats` who uses the most. Slow that client, or add CPUs, memory or replicas.

      - alert: OpmuxQueueSlow
        expr: |
          histogram_quantile(0.99,
            sum by (job, instance, le) (rate(opmux_queue_duration_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of the batches on {{ $labels.instance }} wait more than a second to start."
          action: Add CPUs or replicas, or lower the priority of bulk work.

      - alert: OpmuxMemoryNearBudget
        expr: opmux_memory_used_bytes / opmux_memory_budget_bytes > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} of {{ $labels.instance }} is at {{ $value | humanizePercentage }} of its budget."
          action: Look for streams that hoard kept tensors, or raise --memory_budget or --gpu_memory_budget.

      - alert: OpmuxRefusingConnections
        expr: rate(opmux_connections_refused_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is at its limit of connections."
          action: Look for a client that connects for every call, or raise --max_connections.

      - alert: OpmuxUnauthenticatedCalls
        expr: sum by (job, instance) (rate(opmux_requests_total{code="UNAUTHENTICATED"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps getting calls without the right token."
          action: Give its clients the current token. If none lacks it, find out who else reaches the port.
