groups:
- name: "@CHART@"
  rules:
  - alert: OperatorDown
    expr: absent(up{job="@NAME@-metrics"} == 1)
    for: 5m
    labels: {severity: critical, operator: "@CHART@"}
    annotations:
      summary: "No replica of the @CHART@ operator answers."
  - alert: OperatorHasNoLeader
    expr: max by (job, namespace) (leader_election_master_status{job="@NAME@-metrics"}) == 0
    for: 5m
    labels: {severity: critical, operator: "@CHART@"}
    annotations:
      summary: "No replica of the @CHART@ operator holds the Lease. Their logs say why."
  - alert: OperatorParentsStalled
    expr: sum by (job, namespace, controller) (trimtab_parents{job="@NAME@-metrics",condition="Stalled",status="true"}) > 0
    for: 15m
    labels: {severity: warning, operator: "@CHART@"}
    annotations:
      summary: "{{ $value }} of kind {{ $labels.controller }} need a change. Run `@CHART@ explain NAME`."
  - alert: OperatorParentsNotReady
    expr: sum by (job, namespace, controller) (trimtab_parents{job="@NAME@-metrics",condition="Reconciling",status="true"}) > 0
    for: 1h
    labels: {severity: warning, operator: "@CHART@"}
    annotations:
      summary: "For an hour, some of kind {{ $labels.controller }} have not been ready. Run `@CHART@ explain NAME`."
  - alert: OperatorRolloutStopped
    expr: sum by (job, namespace) (trimtab_rollout_parents{job="@NAME@-metrics",state="failed"}) > 0
    for: 1m
    labels: {severity: warning, operator: "@CHART@"}
    annotations:
      summary: "A parent is not ready after its restart, so the rollout has stopped. The event RolloutStopped names it."
  - alert: OperatorPanics
    expr: sum by (job, namespace, controller) (increase(controller_runtime_reconcile_panics_total{job="@NAME@-metrics"}[30m])) > 0
    labels: {severity: warning, operator: "@CHART@"}
    annotations:
      summary: "A pass of {{ $labels.controller }} has panicked. The operator's log names the parent."
  - alert: OperatorQueueIsSlow
    expr: histogram_quantile(0.9, sum by (job, namespace, controller, le) (rate(workqueue_queue_duration_seconds_bucket{job="@NAME@-metrics"}[10m]))) > 50
    for: 30m
    labels: {severity: warning, operator: "@CHART@"}
    annotations:
      summary: "Parents of {{ $labels.controller }} wait about a minute or more for a pass. Raise TRIMTAB_CONCURRENCY."
