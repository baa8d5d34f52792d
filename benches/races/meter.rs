//! Measures what a race costs: the controllers' CPU time and memory, and writes to the API servers.

use std::time::{Duration, Instant};

use anyhow::Context;
use futures::future::try_join_all;
use serde::Serialize;

use crate::testbed::Testbed;

const TICKS_PER_SECOND: f64 = 100.0;
/// The API servers are quiet once they have had no write for this long.
const QUIET: Duration = Duration::from_secs(3);

pub struct Meter<'a> {
    testbed: &'a Testbed,
    start: Instant,
    writes: u64,
    ticks: u64,
}

/// CPU time and memory are summed over the controllers, and are `None` if no controller process is known.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Cost {
    cpu_seconds: Option<f64>,
    peak_mebibytes: Option<u64>,
    writes_each: f64,
}

impl<'a> Meter<'a> {
    pub async fn start(testbed: &'a Testbed) -> anyhow::Result<Self> {
        Ok(Self {
            testbed,
            writes: writes_once_quiet(testbed).await?,
            ticks: ticks(testbed)?,
            start: Instant::now(),
        })
    }

    pub fn seconds(&self) -> f64 {
        hundredths(self.start.elapsed().as_secs_f64())
    }

    /// Returns the cost of `count` jobs, including the status updates and events that follow their start.
    pub async fn cost(self, count: usize) -> anyhow::Result<Cost> {
        let (writes, is_known) =
            (writes_once_quiet(self.testbed).await?, !self.testbed.controllers.is_empty());
        let peak = |status: &str| status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok();
        Ok(Cost {
            cpu_seconds: is_known.then_some((ticks(self.testbed)? - self.ticks) as f64 / TICKS_PER_SECOND),
            peak_mebibytes: is_known.then_some(sum(self.testbed, "status", peak)? >> 10),
            writes_each: hundredths(writes.saturating_sub(self.writes) as f64 / count as f64),
        })
    }
}

pub fn hundredths(figure: f64) -> f64 {
    (figure * 100.0).round() / 100.0
}

async fn writes_once_quiet(testbed: &Testbed) -> anyhow::Result<u64> {
    let mut before = None;
    loop {
        let writes = try_join_all(testbed.clusters().map(|cluster| cluster.writes())).await?.iter().sum();
        if before.replace(writes) == Some(writes) {
            return Ok(writes);
        }
        tokio::time::sleep(QUIET).await;
    }
}

fn ticks(testbed: &Testbed) -> anyhow::Result<u64> {
    sum(testbed, "stat", |stat| {
        let user_and_system = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
        user_and_system.map(|ticks| ticks.parse::<u64>().ok()).sum()
    })
}

fn sum(testbed: &Testbed, file: &str, figure: impl Fn(&str) -> Option<u64>) -> anyhow::Result<u64> {
    let of = |process| {
        let text = std::fs::read_to_string(format!("/proc/{process}/{file}")).ok();
        text.and_then(|text| figure(&text)).with_context(|| format!("process {process} is not running"))
    };
    testbed.controllers.iter().map(of).sum()
}
