//! The PilotPools in the output of `roadstead usage`.

use roadstead_api::pilots::PilotPoolStatus;
use roadstead_model::cluster::Stored;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::cli::table::Table;

type Pool = Stored<IgnoredAny, PilotPoolStatus>;

pub fn data(pools: &[Pool]) -> Value {
    let each = pools.iter().map(|Stored { meta, status, .. }| {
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
    each.collect()
}

pub fn table(pools: &[Pool]) -> Table {
    let mut table =
        Table::new(["PILOT POOL", "DEMAND", "WAITING", "RUNNING", "GPU-HOURS EVER", "CPU-HOURS EVER"]);
    for Stored { meta, status, .. } in pools {
        let demand = status.demand.as_ref().map_or("-".into(), |demand| demand.idle_jobs.to_string());
        let (pilots, hours) = ([status.waiting, status.running], [status.gpu_hours, status.cpu_hours]);
        let figures =
            pilots.map(|count| count.to_string()).into_iter().chain(hours.map(|it| format!("{it:.2}")));
        table.row([meta.key.to_string(), demand].into_iter().chain(figures));
    }
    table
}
