//! Installing, replicas, taking over from Kueue, and what tenants cannot do.

mod installation;
mod isolation;
mod leaders;
mod takeover;
mod tenants;
mod versions;

use crate::support::*;

const LEASE: &str = "kueue-system/c1f6bfd2.kueue.x-k8s.io";

fn electing() -> Value {
    json!({"leaderElection": {"leaderElect": true, "leaseDuration": "6s", "renewDeadline": "4s", "retryPeriod": "500ms"}})
}

/// The status that a leader would write to admit a Workload with one pod of 1 CPU.
fn admission(queue: &str) -> Value {
    let holding = |type_| json!({"type": type_, "status": "True", "reason": type_, "message": "", "lastTransitionTime": jiff::Timestamp::now()});
    let given = json!({"name": "main", "count": 1, "flavors": {"cpu": queue}, "resourceUsage": {"cpu": "1"}});
    json!({"status": {
        "admission": {"clusterQueue": queue, "podSetAssignments": [given]},
        "conditions": [holding("QuotaReserved"), holding("Admitted")],
    }})
}
