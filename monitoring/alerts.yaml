# Alerting rules for Prometheus. Under the Prometheus Operator, `groups` is the spec of a PrometheusRule.
groups:
- name: roadstead
  rules:
  - alert: RoadsteadDown
    expr: absent(roadstead_writer_in_flight)
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: No controller answers, so no queued job can be created or started.
  - alert: RoadsteadQueueInactive
    expr: |
      kueue_cluster_queue_status{status="pending"} == 1
        and on (instance, cluster_queue) kueue_pending_workloads{status="inadmissible"} > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: ClusterQueue {{ $labels.cluster_queue }} admits nothing, and jobs wait in it.
  - alert: RoadsteadJobsCannotStart
    expr: kueue_unadmitted_workloads{underlying_cause=~"ExceedsMaxQuota|NoMatchingFlavor|Misconfigured"} > 0
    for: 1h
    labels: {severity: info}
    annotations:
      summary: Jobs in ClusterQueue {{ $labels.cluster_queue }} can never start ({{ $labels.underlying_cause }}).
  - alert: RoadsteadLongWait
    expr: roadstead_longest_wait_seconds > 24 * 3600
    labels: {severity: info}
    annotations:
      summary: A job has waited in ClusterQueue {{ $labels.cluster_queue }} for more than a day.
  - alert: RoadsteadWorkerDisconnected
    expr: roadstead_worker_connected == 0 unless roadstead_worker_cordoned == 1
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: Worker cluster {{ $labels.cluster }} is not connected.
  - alert: RoadsteadJobsOutOfReach
    expr: roadstead_worker_unreachable_workloads > 0
    for: 15m
    labels: {severity: critical}
    annotations:
      summary: Jobs on worker cluster {{ $labels.cluster }} cannot be seen, and keep their quota.
      description: Restore the link, or if the worker is gone for good, run `roadstead cordon {{ $labels.cluster }} --lost`.
  - alert: RoadsteadWorkerTakesNoJobs
    expr: roadstead_worker_takes_jobs == 0 unless roadstead_worker_cordoned == 1
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: Worker cluster {{ $labels.cluster }} fails requests, or leaves offers unanswered.
  - alert: RoadsteadStrayJobs
    expr: roadstead_worker_stray_jobs > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: Worker cluster {{ $labels.cluster }} has jobs of which the manager has no record.
      description: See `roadstead strays {{ $labels.cluster }}`.
  - alert: RoadsteadWorkerLosesJobs
    expr: |
      sum without (cluster_queue, reason) (
        increase(roadstead_setbacks_total{reason=~"FailedOnWorker|Unschedulable"}[30m])
      ) > 10
    labels: {severity: warning}
    annotations:
      summary: Jobs keep failing to start on worker cluster {{ $labels.cluster }}.
  - alert: RoadsteadBudgetLow
    expr: roadstead_budget_spent_hours >= 0.8 * roadstead_budget_hours
    labels: {severity: info}
    annotations:
      summary: Budget {{ $labels.budget }} has less than a fifth of its {{ $labels.resource }} hours left.
  - alert: RoadsteadWritesFail
    expr: |
      sum without (lane, result) (rate(roadstead_writes_total{result=~"refused|unavailable|unanswered"}[10m]))
        / sum without (lane, result) (rate(roadstead_writes_total[10m])) > 0.1
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: More than a tenth of the controller's writes fail.
  - alert: RoadsteadDecisionsBackUp
    expr: roadstead_writer_backlog{lane=~"decision|lifecycle"} > 1000
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: An API server does not keep up with starting and stopping jobs.
