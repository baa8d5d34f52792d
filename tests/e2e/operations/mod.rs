//! Installing, replicas, taking over from Kueue, and what tenants cannot do.

mod installation;
mod isolation;
mod leaders;
mod takeover;
mod tenants;
mod versions;

use crate::support::*;

const LEASE: &str = "kueue-system/c1f6bfd2.kueue.x-k8s.io";

fn leader_election() -> Value {
    json!({"leaderElection": {"leaderElect": true, "leaseDuration": "6s", "renewDeadline": "4s", "retryPeriod": "500ms"}})
}

/// Returns the status patch that admits a Workload with one pod of 1 CPU.
fn admission(queue: &str) -> Value {
    let condition_of = |type_| true_condition(type_, type_);
    let given = json!({"name": "main", "count": 1, "flavors": {"cpu": queue}, "resourceUsage": {"cpu": "1"}});
    json!({"status": {
        "admission": {"clusterQueue": queue, "podSetAssignments": [given]},
        "conditions": [condition_of("QuotaReserved"), condition_of("Admitted")],
    }})
}
