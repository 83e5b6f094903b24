# promtool test rules alerts_test.yaml. Instance a is in trouble, and b comes close or recovers.
rule_files: [alerts.yaml]

tests:
  - name: a daemon that stays down, and one that restarts
    interval: 1m
    input_series:
      - series: up{job="opmux", instance="a"}
        values: 1 0 0 0
      - series: up{job="opmux", instance="b"}
        values: 1 1 0 1
    alert_rule_test:
      - {alertname: OpmuxDown, eval_time: 1m}
      - alertname: OpmuxDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: opmux, instance: a, severity: critical}
            exp_annotations:
              summary: a does not answer scrapes.
              action: Read the end of its log. A bad flag is named there; silence suggests the OOM killer.

  - name: the last target vanishes
    interval: 1m
    input_series:
      - series: up{job="opmux", instance="a"}
        values: 1 1 stale
    alert_rule_test:
      - {alertname: OpmuxAbsent, eval_time: 6m}
      - alertname: OpmuxAbsent
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: opmux, severity: critical}
            exp_annotations:
              summary: Prometheus knows of no opmux daemon, so no other alert can fire.
              action: Check that the daemons are scheduled, and that their scrape job is named opmux.

  - name: a card is lost
    interval: 1m
    input_series:
      - series: opmux_device_healthy{job="opmux", instance="a", device="cpu"}
        values: 1 1 1
      - series: opmux_device_healthy{job="opmux", instance="a", device="cuda:0"}
        values: 1 0 1
    alert_rule_test:
      - {alertname: OpmuxDeviceLost, eval_time: 0m}
      - alertname: OpmuxDeviceLost
        eval_time: 1m
        exp_alerts:
          - exp_labels: {job: opmux, instance: a, severity: critical, device: "cuda:0"}
            exp_annotations:
              summary: a has lost cuda:0.
              action: Look for the driver's error in the kernel's log, then restart the daemon.
      - {alertname: OpmuxDeviceLost, eval_time: 2m}

  - name: one failed result or call is enough, but not a caller's mistake
    interval: 1m
    input_series:
      - series: opmux_result_errors_total{job="opmux", instance="a", code="INTERNAL"}
        values: 0 0 1x20
      - series: opmux_result_errors_total{job="opmux", instance="b", code="INVALID_ARGUMENT"}
        values: 0+9x20
      - series: opmux_requests_total{job="opmux", instance="c", code="INTERNAL"}
        values: 0 0 1x20
    alert_rule_test:
      - {alertname: OpmuxInternalErrors, eval_time: 1m}
      - alertname: OpmuxInternalErrors
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: opmux, instance: a, severity: warning}
            exp_annotations:
              summary: A kernel or a driver has failed on a.
              action: Find the op in the log. Suspect a plugin or the GPU first; otherwise report a bug.
          - exp_labels: {job: opmux, instance: c, severity: warning}
            exp_annotations:
              summary: A kernel or a driver has failed on c.
              action: Find the op in the log. Suspect a plugin or the GPU first; otherwise report a bug.
      - {alertname: OpmuxInternalErrors, eval_time: 15m}

  - name: a tenth of the calls refused, and a hundredth
    interval: 1m
    input_series:
      - series: opmux_requests_total{job="opmux", instance="a", code="OK"}
        values: 0+90x20
      - series: opmux_requests_total{job="opmux", instance="a", code="UNAVAILABLE"}
        values: 0+10x20
      - series: opmux_requests_total{job="opmux", instance="b", code="OK"}
        values: 0+990x20
      - series: opmux_requests_total{job="opmux", instance="b", code="UNAVAILABLE"}
        values: 0+10x20
    alert_rule_test:
      - {alertname: OpmuxRefusingCalls, eval_time: 9m}
      - alertname: OpmuxRefusingCalls
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: opmux, instance: a, severity: warning}
            exp_annotations:
              summary: a refuses 10% of its calls.
              action: See in `opmux stats` who uses the most. Slow that client, or add CPUs, memory or replicas.

  - name: a tenth of the batches wait long, and a thousandth
    interval: 1m
    input_series:
      - series: opmux_queue_duration_seconds_bucket{job="opmux", instance="a", le="0.65536"}
        values: 0+900x20
      - series: opmux_queue_duration_seconds_bucket{job="opmux", instance="a", le="2.62144"}
        values: 0+1000x20
      - series: opmux_queue_duration_seconds_bucket{job="opmux", instance="a", le="+Inf"}
        values: 0+1000x20
      - series: opmux_queue_duration_seconds_bucket{job="opmux", instance="b", le="0.65536"}
        values: 0+999x20
      - series: opmux_queue_duration_seconds_bucket{job="opmux", instance="b", le="2.62144"}
        values: 0+1000x20
      - series: opmux_queue_duration_seconds_bucket{job="opmux", instance="b", le="+Inf"}
        values: 0+1000x20
    alert_rule_test:
      - {alertname: OpmuxQueueSlow, eval_time: 9m}
      - alertname: OpmuxQueueSlow
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: opmux, instance: a, severity: warning}
            exp_annotations:
              summary: Over 1% of the batches on a wait more than a second to start.
              action: Add CPUs or replicas, or lower the priority of bulk work.

  - name: memory that stays full, and a peak
    interval: 1m
    input_series:
      - series: opmux_memory_used_bytes{job="opmux", instance="a", device="cpu"}
        values: 95x20
      - series: opmux_memory_budget_bytes{job="opmux", instance="a", device="cpu"}
        values: 100x20
      - series: opmux_memory_used_bytes{job="opmux", instance="b", device="cpu"}
        values: 99x9 10x10
      - series: opmux_memory_budget_bytes{job="opmux", instance="b", device="cpu"}
        values: 100x20
    alert_rule_test:
      - {alertname: OpmuxMemoryNearBudget, eval_time: 14m}
      - alertname: OpmuxMemoryNearBudget
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: opmux, instance: a, severity: warning, device: cpu}
            exp_annotations:
              summary: cpu of a is at 95% of its budget.
              action: Look for streams that hoard kept tensors, or raise --memory_budget or --gpu_memory_budget.

  - name: connections refused steadily, and in one burst
    interval: 1m
    input_series:
      - series: opmux_connections_refused_total{job="opmux", instance="a"}
        values: 0+1x20
      - series: opmux_connections_refused_total{job="opmux", instance="b"}
        values: 0 500x20
    alert_rule_test:
      - {alertname: OpmuxRefusingConnections, eval_time: 9m}
      - alertname: OpmuxRefusingConnections
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: opmux, instance: a, severity: warning}
            exp_annotations:
              summary: a is at its limit of connections.
              action: Look for a client that connects for every call, or raise --max_connections.

  - name: a wrong token steadily, and once
    interval: 1m
    input_series:
      - series: opmux_requests_total{job="opmux", instance="a", code="UNAUTHENTICATED"}
        values: 0+1x20
      - series: opmux_requests_total{job="opmux", instance="b", code="UNAUTHENTICATED"}
        values: 0 1x20
    alert_rule_test:
      - {alertname: OpmuxUnauthenticatedCalls, eval_time: 9m}
      - alertname: OpmuxUnauthenticatedCalls
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: opmux, instance: a, severity: warning}
            exp_annotations:
              summary: a keeps getting calls without the right token.
              action: Give its clients the current token. If none lacks it, find out who else reaches the port.
