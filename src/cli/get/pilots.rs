//! The PilotPools in the output of `roadstead usage`.

use roadstead_model::cluster::Stored;
use serde_json::{Value, json};

use crate::cli::table::Table;
use crate::visibility_client::PilotPool;

pub fn to_json(pools: &[PilotPool]) -> Value {
    let pools = pools.iter().map(|Stored { meta, status, .. }| {
        json!({
            "namespace": meta.key.namespace(),
            "name": meta.key.name(),
            "demand": status.demand.as_ref().map(|demand| demand.idle_jobs),
            "waiting": status.waiting,
            "running": status.running,
            "gpuHours": status.gpu_hours,
            "cpuHours": status.cpu_hours,
        })
    });
    pools.collect()
}

pub fn table(pools: &[PilotPool]) -> Table {
    let mut table =
        Table::new(["PILOT POOL", "DEMAND", "WAITING", "RUNNING", "GPU-HOURS EVER", "CPU-HOURS EVER"]);
    for Stored { meta, status, .. } in pools {
        let demand = status.demand.as_ref().map_or("-".into(), |demand| demand.idle_jobs.to_string());
        let (pilots, hours) = ([status.waiting, status.running], [status.gpu_hours, status.cpu_hours]);
        let cells =
            pilots.map(|count| count.to_string()).into_iter().chain(hours.map(|it| format!("{it:.2}")));
        table.row([meta.key.to_string(), demand].into_iter().chain(cells));
    }
    table
}
