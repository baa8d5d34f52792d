//! The name, labels and help text of every gauge.

pub struct Gauge {
    pub name: &'static str,
    pub labels: &'static [&'static str],
    pub help: &'static str,
}

macro_rules! gauges {
    ($($constant:ident = $name:literal [$($label:ident),*] $help:literal;)*) => {
        $(pub(super) const $constant: &Gauge = &Gauge { name: $name, labels: &[$(stringify!($label)),*], help: $help };)*
        pub const GAUGES: &[&Gauge] = &[$($constant),*];
    };
}

gauges! {
    PENDING = "kueue_pending_workloads" [cluster_queue, status] "Workloads that wait for quota.";
    SHAPES = "kueue_pending_scheduling_hashes" [cluster_queue, status] "Distinct shapes among the pending Workloads.";
    RESERVING = "kueue_reserving_active_workloads" [cluster_queue] "Workloads with reserved quota.";
    RUNNING = "kueue_admitted_active_workloads" [cluster_queue] "Workloads that are admitted and not finished.";
    FINISHED = "kueue_finished_workloads" [cluster_queue] "Workloads that have finished and still exist.";
    UNADMITTED = "kueue_unadmitted_workloads" [cluster_queue, reason, underlying_cause]
        "Workloads that are not admitted, by what they wait for.";
    STATUS = "kueue_cluster_queue_status" [cluster_queue, status] "1 for the state that the queue is in.";
    INFO = "kueue_cluster_queue_info" [cluster_queue, parent_cohort, root_cohort] "Always 1.";
    SHARE = "kueue_cluster_queue_weighted_share" [cluster_queue, cohort] "The queue's fair share, in thousandths. NaN if it borrows with a weight of 0.";
    OLDEST = "roadstead_longest_wait_seconds" [cluster_queue] "How long the oldest pending Workload has waited.";

    NOMINAL = "kueue_cluster_queue_nominal_quota" [cohort, cluster_queue, flavor, resource] "The nominal quota.";
    BORROWING_LIMIT = "kueue_cluster_queue_borrowing_limit" [cohort, cluster_queue, flavor, resource] "The borrowing limit.";
    LENDING_LIMIT = "kueue_cluster_queue_lending_limit" [cohort, cluster_queue, flavor, resource] "The lending limit.";
    RESERVED = "kueue_cluster_queue_resource_reservation" [cohort, cluster_queue, flavor, resource]
        "Quota reserved by the queue's Workloads.";
    USED = "kueue_cluster_queue_resource_usage" [cohort, cluster_queue, flavor, resource]
        "Quota used by the queue's admitted Workloads.";
    REQUESTED = "kueue_cluster_queue_resource_pending" [cluster_queue, resource] "What pending Workloads request.";
    BORROWED = "roadstead_cluster_queue_borrowed" [cohort, cluster_queue, flavor, resource] "Quota that the queue borrows.";
    LENT = "roadstead_cluster_queue_lent" [cohort, cluster_queue, flavor, resource] "Quota that the queue lends.";

    LOCAL_PENDING = "kueue_local_queue_pending_workloads" [name, namespace, status] "Workloads that wait for quota.";
    LOCAL_RESERVING = "kueue_local_queue_reserving_active_workloads" [name, namespace] "Workloads with reserved quota.";
    LOCAL_RUNNING = "kueue_local_queue_admitted_active_workloads" [name, namespace]
        "Workloads that are admitted and not finished.";
    LOCAL_FINISHED = "kueue_local_queue_finished_workloads" [name, namespace]
        "Workloads that have finished and still exist.";
    LOCAL_UNADMITTED = "kueue_local_queue_unadmitted_workloads" [name, namespace, cluster_queue, reason, underlying_cause]
        "Workloads that are not admitted, by what they wait for.";
    LOCAL_STATUS = "kueue_local_queue_status" [name, namespace, active] "1 for the status of the queue's Active condition.";
    LOCAL_RESERVED = "kueue_local_queue_resource_reservation" [name, namespace, flavor, resource]
        "Quota reserved by the queue's Workloads.";
    LOCAL_USED = "kueue_local_queue_resource_usage" [name, namespace, flavor, resource]
        "Quota used by the queue's admitted Workloads.";
    LOCAL_AFS_USAGE = "kueue_local_queue_admission_fair_sharing_usage" [name, namespace, cluster_queue]
        "The recent usage by which admission fair sharing orders the queue.";

    COHORT_INFO = "kueue_cohort_info" [cohort, parent_cohort, root_cohort] "Always 1.";
    COHORT_SHARE = "kueue_cohort_weighted_share" [cohort] "The cohort's fair share, in thousandths.";
    COHORT_RUNNING = "kueue_cohort_subtree_admitted_active_workloads" [cohort] "Admitted Workloads in the cohort's subtree.";
    COHORT_QUOTA = "kueue_cohort_subtree_quota" [cohort, flavor, resource] "The cohort's own quota, plus what its subtree may lend.";
    COHORT_RESERVED = "kueue_cohort_subtree_resource_reservations" [cohort, flavor, resource]
        "Quota reserved by the Workloads in the cohort's subtree.";

    CONNECTED = "roadstead_worker_connected" [cluster] "1 if the worker is connected.";
    CORDONED = "roadstead_worker_cordoned" [cluster] "1 if the worker is cordoned.";
    ON_WORKER = "roadstead_worker_workloads" [cluster, state] "Workloads that are offered to the worker, or placed on it.";
    TAKES_JOBS = "roadstead_worker_takes_jobs" [cluster] "0 if the worker is connected, but fails requests or leaves offers unanswered.";
    UNREACHABLE = "roadstead_worker_unreachable_workloads" [cluster] "Workloads that are placed on the worker, and cannot be seen now.";
    STRAYS = "roadstead_worker_stray_jobs" [cluster] "Jobs on the worker of which this cluster has no record.";
    WORKER_QUOTA = "roadstead_worker_quota" [cluster, flavor, resource] "The quota of the worker's queues that jobs are sent to.";
    WORKER_USAGE = "roadstead_worker_usage" [cluster, flavor, resource, user] "How much of that worker's quota is reserved, by this manager and by others.";

    BUDGET = "roadstead_budget_hours" [budget, resource] "The hours that an active Budget has in its present period.";
    BUDGET_SPENT = "roadstead_budget_spent_hours" [budget, resource] "The hours that have been spent in that period.";
    BUDGET_COMMITTED = "roadstead_budget_committed_hours" [budget, resource]
        "The hours that running jobs would yet spend, if each ran until its time limit.";
    SPENT_USERS = "roadstead_budget_spent_users" [budget, resource]
        "The users who have nothing left of a Budget that each user has in full. Such a Budget has no other series.";

    PILOTS = "roadstead_pilots" [namespace, pilot_pool, state] "A PilotPool's pilots that are waiting, or running.";
    DEMAND = "roadstead_pilot_demand" [namespace, pilot_pool] "The pool's idle jobs, when they were last read.";
    PILOTS_ACTIVE = "roadstead_pilot_pool_active" [namespace, pilot_pool] "1 if the PilotPool starts pilots on demand.";
    PILOT_HOURS = "roadstead_pilot_hours" [namespace, pilot_pool, resource] "The cpu and gpu hours for which the pool's pilots were claimed.";

    BACKLOG = "roadstead_writer_backlog" [cluster, lane] "Writes that wait to be sent. The label cluster is empty for the home cluster.";
    IN_FLIGHT = "roadstead_writer_in_flight" [cluster] "Writes that have been sent and not answered.";
}
