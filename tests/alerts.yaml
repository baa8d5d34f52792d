# For `promtool test rules`. Each alert is quiet at first, and then fires for just one subject.
rule_files: [../monitoring/alerts.yaml]
tests:
- interval: 1m
  input_series:
  - {series: 'roadstead_writer_in_flight', values: 0x10}
  alert_rule_test:
  - {alertname: RoadsteadDown, eval_time: 1m}
  - alertname: RoadsteadDown
    eval_time: 70m
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        summary: No controller answers, so no queued job can be created or started.
- interval: 1m
  input_series:
  - {series: 'kueue_cluster_queue_status{cluster_queue="a",status="pending"}', values: 1x70}
  - {series: 'kueue_cluster_queue_status{cluster_queue="empty",status="pending"}', values: 1x70}
  - {series: 'kueue_pending_workloads{cluster_queue="a",status="inadmissible"}', values: 3x70}
  - {series: 'kueue_pending_workloads{cluster_queue="empty",status="inadmissible"}', values: 0x70}
  alert_rule_test:
  - {alertname: RoadsteadQueueInactive, eval_time: 1m}
  - alertname: RoadsteadQueueInactive
    eval_time: 70m
    exp_alerts:
    - exp_labels: {severity: warning, cluster_queue: a, status: pending}
      exp_annotations:
        summary: ClusterQueue a admits nothing, and jobs wait in it.
- interval: 1m
  input_series:
  - {series: 'kueue_unadmitted_workloads{cluster_queue="a",underlying_cause="ExceedsMaxQuota"}', values: 1x70}
  - {series: 'kueue_unadmitted_workloads{cluster_queue="a",underlying_cause="WaitingForQuota"}', values: 9x70}
  alert_rule_test:
  - {alertname: RoadsteadJobsCannotStart, eval_time: 1m}
  - alertname: RoadsteadJobsCannotStart
    eval_time: 70m
    exp_alerts:
    - exp_labels: {severity: info, cluster_queue: a, underlying_cause: ExceedsMaxQuota}
      exp_annotations:
        summary: Jobs in ClusterQueue a can never start (ExceedsMaxQuota).
- interval: 1m
  input_series:
  - {series: 'roadstead_longest_wait_seconds{cluster_queue="a"}', values: 84000+60x70}
  alert_rule_test:
  - {alertname: RoadsteadLongWait, eval_time: 1m}
  - alertname: RoadsteadLongWait
    eval_time: 70m
    exp_alerts:
    - exp_labels: {severity: info, cluster_queue: a}
      exp_annotations:
        summary: A job has waited in ClusterQueue a for more than a day.
- interval: 1m
  input_series:
  - {series: 'roadstead_worker_connected{cluster="east"}', values: 0x70}
  - {series: 'roadstead_worker_connected{cluster="retired"}', values: 0x70}
  - {series: 'roadstead_worker_cordoned{cluster="retired"}', values: 1x70}
  alert_rule_test:
  - {alertname: RoadsteadWorkerDisconnected, eval_time: 1m}
  - alertname: RoadsteadWorkerDisconnected
    eval_time: 70m
    exp_alerts:
    - exp_labels: {severity: warning, cluster: east}
      exp_annotations:
        summary: Worker cluster east is not connected.
- interval: 1m
  input_series:
  - {series: 'roadstead_setbacks_total{cluster="east",cluster_queue="a",reason="Unschedulable"}', values: 0+1x70}
  - {series: 'roadstead_setbacks_total{cluster="west",cluster_queue="a",reason="EvictedOnWorker"}', values: 0+1x70}
  alert_rule_test:
  - {alertname: RoadsteadWorkerLosesJobs, eval_time: 1m}
  - alertname: RoadsteadWorkerLosesJobs
    eval_time: 70m
    exp_alerts:
    - exp_labels: {severity: warning, cluster: east}
      exp_annotations:
        summary: Jobs keep failing to start on worker cluster east.
- interval: 1m
  input_series:
  - {series: 'roadstead_writes_total{lane="decision",result="written"}', values: 0+12x70}
  - {series: 'roadstead_writes_total{lane="decision",result="refused"}', values: 0+1x70}
  - {series: 'roadstead_writes_total{lane="decision",result="unavailable"}', values: 0+1x70}
  alert_rule_test:
  - {alertname: RoadsteadWritesFail, eval_time: 1m}
  - alertname: RoadsteadWritesFail
    eval_time: 70m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: More than a tenth of the controller's writes fail.
- interval: 1m
  input_series:
  - {series: 'roadstead_writer_backlog{lane="decision"}', values: 5000x70}
  - {series: 'roadstead_writer_backlog{lane="explanation"}', values: 5000x70}
  alert_rule_test:
  - {alertname: RoadsteadDecisionsBackUp, eval_time: 1m}
  - alertname: RoadsteadDecisionsBackUp
    eval_time: 70m
    exp_alerts:
    - exp_labels: {severity: warning, lane: decision}
      exp_annotations:
        summary: An API server does not keep up with starting and stopping jobs.
- interval: 1m
  input_series:
  - {series: 'roadstead_worker_unreachable_workloads{cluster="east"}', values: 3x70}
  - {series: 'roadstead_worker_unreachable_workloads{cluster="west"}', values: 0x70}
  alert_rule_test:
  - {alertname: RoadsteadJobsOutOfReach, eval_time: 1m}
  - alertname: RoadsteadJobsOutOfReach
    eval_time: 70m
    exp_alerts:
    - exp_labels: {severity: critical, cluster: east}
      exp_annotations:
        summary: Jobs on worker cluster east cannot be seen, and keep their quota.
        description: Restore the link, or if the worker is gone for good, run `roadstead cordon east --lost`.
- interval: 1m
  input_series:
  - {series: 'roadstead_worker_takes_jobs{cluster="east"}', values: 0x70}
  - {series: 'roadstead_worker_takes_jobs{cluster="west"}', values: 1x70}
  alert_rule_test:
  - {alertname: RoadsteadWorkerTakesNoJobs, eval_time: 1m}
  - alertname: RoadsteadWorkerTakesNoJobs
    eval_time: 70m
    exp_alerts:
    - exp_labels: {severity: warning, cluster: east}
      exp_annotations:
        summary: Worker cluster east fails requests, or leaves offers unanswered.
- interval: 1m
  input_series:
  - {series: 'roadstead_worker_stray_jobs{cluster="east"}', values: 2x70}
  - {series: 'roadstead_worker_stray_jobs{cluster="west"}', values: 0x70}
  alert_rule_test:
  - {alertname: RoadsteadStrayJobs, eval_time: 1m}
  - alertname: RoadsteadStrayJobs
    eval_time: 70m
    exp_alerts:
    - exp_labels: {severity: warning, cluster: east}
      exp_annotations:
        summary: Worker cluster east has jobs of which the manager has no record.
        description: See `roadstead strays east`.
- interval: 1m
  input_series:
  - {series: 'roadstead_budget_hours{budget="lab", resource="cpu"}', values: 100x70}
  - {series: 'roadstead_budget_spent_hours{budget="lab", resource="cpu"}', values: 20+1x70}
  alert_rule_test:
  - {alertname: RoadsteadBudgetLow, eval_time: 1m}
  - alertname: RoadsteadBudgetLow
    eval_time: 70m
    exp_alerts:
    - exp_labels: {severity: info, budget: lab, resource: cpu}
      exp_annotations:
        summary: Budget lab has less than a fifth of its cpu hours left.
