//! What a race costs the controllers and the API servers.

use std::time::{Duration, Instant};

use anyhow::Context;
use futures::future::try_join_all;
use serde::Serialize;

use crate::track::Track;

const TICKS_PER_SECOND: f64 = 100.0;
/// The API servers are quiet once they have had no write for this long.
const QUIET: Duration = Duration::from_secs(3);

pub struct Meter<'a> {
    track: &'a Track,
    start: Instant,
    writes: u64,
    ticks: u64,
}

/// The first two are summed over the controllers, and are missing if none is known.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Cost {
    cpu_seconds: Option<f64>,
    peak_mebibytes: Option<u64>,
    writes_each: f64,
}

impl<'a> Meter<'a> {
    pub async fn start(track: &'a Track) -> anyhow::Result<Self> {
        Ok(Self {
            track,
            writes: writes_once_quiet(track).await?,
            ticks: ticks(track)?,
            start: Instant::now(),
        })
    }

    pub fn seconds(&self) -> f64 {
        hundredths(self.start.elapsed().as_secs_f64())
    }

    /// For so many jobs, with all the statuses and events that follow them.
    pub async fn cost(self, count: usize) -> anyhow::Result<Cost> {
        let (writes, is_known) = (writes_once_quiet(self.track).await?, !self.track.controllers.is_empty());
        let peak = |status: &str| status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok();
        Ok(Cost {
            cpu_seconds: is_known.then_some((ticks(self.track)? - self.ticks) as f64 / TICKS_PER_SECOND),
            peak_mebibytes: is_known.then_some(sum(self.track, "status", peak)? >> 10),
            writes_each: hundredths(writes.saturating_sub(self.writes) as f64 / count as f64),
        })
    }
}

pub fn hundredths(figure: f64) -> f64 {
    (figure * 100.0).round() / 100.0
}

async fn writes_once_quiet(track: &Track) -> anyhow::Result<u64> {
    let mut before = None;
    loop {
        let writes = try_join_all(track.clusters().map(|cluster| cluster.writes())).await?.iter().sum();
        if before.replace(writes) == Some(writes) {
            return Ok(writes);
        }
        tokio::time::sleep(QUIET).await;
    }
}

fn ticks(track: &Track) -> anyhow::Result<u64> {
    sum(track, "stat", |stat| {
        let user_and_system = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
        user_and_system.map(|ticks| ticks.parse::<u64>().ok()).sum()
    })
}

fn sum(track: &Track, file: &str, figure: impl Fn(&str) -> Option<u64>) -> anyhow::Result<u64> {
    let of = |process| {
        let text = std::fs::read_to_string(format!("/proc/{process}/{file}")).ok();
        text.and_then(|text| figure(&text)).with_context(|| format!("process {process} is not running"))
    };
    track.controllers.iter().map(of).sum()
}
