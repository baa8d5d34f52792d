//! The load pattern of each race, and what it times.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::task::JoinSet;

use crate::cluster::{CONCURRENCY, Cluster};
use crate::manifests::{self, FLEET, Queues, object, with};
use crate::testbed::{Cost, Meter, Testbed, hundredths};

/// How long to wait for the controller's next step.
const TIMEOUT: Duration = Duration::from_secs(300);
const FINISHES_TIMED: usize = 21;

#[derive(Clone, Copy, clap::ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Race {
    /// 2,000 Jobs are submitted to 30 queues with quota for all, until each is unsuspended.
    Burst,
    /// 2,000 Workloads go through one queue with quota for 50. Each is finished as soon as it is admitted.
    Churn,
    /// 10,000 Workloads wait in 100 queues with quota for one each. Then some are finished, one at a time.
    Backlog,
    /// 300 Jobs are submitted to a manager, until each is unsuspended on one of 3 workers.
    Fleet,
    /// 100 Jobs are submitted, until they have 10,000 pods that may be scheduled.
    Pods,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    race: Race,
    count: usize,
    seconds: f64,
    /// The median time from the finish of one Workload to the admission of the next.
    #[serde(skip_serializing_if = "Option::is_none")]
    next_admission_milliseconds: Option<f64>,
    #[serde(flatten)]
    cost: Cost,
}

impl Race {
    pub fn workers(self) -> usize {
        if matches!(self, Self::Fleet) { 3 } else { 0 }
    }

    pub fn usual_count(self) -> u32 {
        match self {
            Self::Burst | Self::Churn => 2_000,
            Self::Backlog | Self::Pods => 10_000,
            Self::Fleet => 300,
        }
    }

    pub async fn run(self, testbed: &Testbed, count: usize) -> anyhow::Result<Figures> {
        let meter = match self {
            Self::Burst => burst(testbed, count).await?,
            Self::Churn => churn(testbed, count).await?,
            Self::Fleet => fleet(testbed, count).await?,
            Self::Pods => pods(testbed, count).await?,
            Self::Backlog => return backlog(testbed, count).await,
        };
        let (seconds, cost) = (meter.seconds(), meter.cost(count).await?);
        Ok(Figures { race: self, count, seconds, next_admission_milliseconds: None, cost })
    }
}

async fn burst(testbed: &Testbed, count: usize) -> anyhow::Result<Meter<'_>> {
    let (manager, queues) = (&testbed.manager, Queues { race: &testbed.name, count: 30, capacity: count });
    queues.create(manager, json!({})).await?;
    let mut started = Arrivals::of([manager], &queues.job(0), is_started).await?;
    let meter = Meter::start(testbed).await?;
    // The Job controller ignores these Jobs, so they get no pods.
    let podless = |index| with(queues.job(index), json!({"spec": {"managedBy": "example.org/nobody"}}));
    manager.create((0..count).map(podless)).await?;
    started.take(count).await.map(|_| meter)
}

async fn pods(testbed: &Testbed, count: usize) -> anyhow::Result<Meter<'_>> {
    const JOBS: usize = 100;
    let (manager, queues) = (&testbed.manager, Queues { race: &testbed.name, count: 1, capacity: count });
    queues.create(manager, json!({})).await?;
    let is_ungated = |pod: &Value| pod["spec"]["schedulingGates"].is_null();
    let mut created = Arrivals::of([manager], &object("Pod", Some(&testbed.name), ""), is_ungated).await?;
    let (meter, each) = (Meter::start(testbed).await?, count / JOBS);
    manager
        .create((0..JOBS).map(|index| with(queues.job(index), json!({"spec": {"parallelism": each}}))))
        .await?;
    created.take(JOBS * each).await.map(|_| meter)
}

async fn churn(testbed: &Testbed, count: usize) -> anyhow::Result<Meter<'_>> {
    let (admitted, meter) =
        open_queues(testbed, Queues { race: &testbed.name, count: 1, capacity: 50 }, count).await?;
    let each =
        stream::try_unfold(admitted, async |mut admitted| Ok(Some((admitted.next().await?, admitted))));
    each.take(count).try_for_each_concurrent(CONCURRENCY, |it| finish(testbed, it)).await.map(|()| meter)
}

async fn backlog(testbed: &Testbed, count: usize) -> anyhow::Result<Figures> {
    let queues = Queues { race: &testbed.name, count: 100, capacity: 1 };
    let (mut admitted, meter) = open_queues(testbed, queues, count).await?;
    let (running, seconds, mut gaps) = (admitted.take(queues.count).await?, meter.seconds(), Vec::new());
    for workload in running.into_iter().take(FINISHES_TIMED) {
        let start = Instant::now();
        finish(testbed, workload).await?;
        admitted.next().await?;
        gaps.push(start.elapsed());
    }
    gaps.sort();
    let median = gaps.get(FINISHES_TIMED / 2).map(|gap| hundredths(gap.as_secs_f64() * 1000.0));
    let cost = meter.cost(count).await?;
    Ok(Figures { race: Race::Backlog, count, seconds, next_admission_milliseconds: median, cost })
}

async fn fleet(testbed: &Testbed, count: usize) -> anyhow::Result<Meter<'_>> {
    let (Testbed { manager, workers, .. }, queues) =
        (testbed, Queues { race: &testbed.name, count: 1, capacity: count });
    ensure!(!workers.is_empty(), "the fleet race needs workers: start the sandbox with --workers 3");
    if manager.get(&object("AdmissionCheck", None, FLEET)).await?.is_none() {
        manager.create(manifests::fleet(workers)).await?;
    }
    try_join_all(workers.iter().map(|worker| queues.create(worker, json!({})))).await?;
    queues
        .create(manager, json!({"admissionChecksStrategy": {"admissionChecks": [{"name": FLEET}]}}))
        .await?;
    let mut started = Arrivals::of(workers, &queues.job(0), is_started).await?;
    let meter = Meter::start(testbed).await?;
    manager.create((0..count).map(|index| queues.job(index))).await?;
    started.take(count).await.map(|_| meter)
}

/// Fills stopped queues with Workloads, then starts the meter and resumes the queues.
async fn open_queues<'a>(
    testbed: &'a Testbed,
    queues: Queues<'_>,
    count: usize,
) -> anyhow::Result<(Arrivals, Meter<'a>)> {
    let manager = &testbed.manager;
    queues.create(manager, json!({"stopPolicy": "Hold"})).await?;
    manager.create((0..count).map(|index| queues.workload(index))).await?;
    let admitted = Arrivals::of([manager], &queues.workload(0), is_admitted).await?;
    let meter = Meter::start(testbed).await?;
    let opened = stream::iter(queues.cluster_queues(json!({"stopPolicy": "None"}))).map(Ok);
    opened.try_for_each_concurrent(CONCURRENCY, async |queue| manager.merge(&queue).await).await?;
    Ok((admitted, meter))
}

async fn finish(testbed: &Testbed, mut workload: DynamicObject) -> anyhow::Result<()> {
    let now = format!("{:.0}", jiff::Timestamp::now());
    let finished = json!({"type": "Finished", "status": "True", "reason": "Race", "message": "", "lastTransitionTime": now});
    let mut conditions: Vec<Value> = serde_json::from_value(workload.data["status"]["conditions"].take())?;
    conditions.push(finished);
    let named = object("Workload", Some(&testbed.name), &workload.name_any());
    testbed.manager.merge(&with(named, json!({"status": {"conditions": conditions}}))).await
}

fn is_started(job: &Value) -> bool {
    job["spec"]["suspend"] == false
}

fn is_admitted(workload: &Value) -> bool {
    let mut conditions = workload["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|it| it["type"] == "Admitted" && it["status"] == "True")
}

/// A stream of objects from several clusters. Each object arrives when it first reaches the wanted state.
struct Arrivals {
    found: UnboundedReceiver<DynamicObject>,
    watches: JoinSet<anyhow::Result<()>>,
}

impl Arrivals {
    async fn of(
        clusters: impl IntoIterator<Item = &Cluster>,
        like: &Value,
        wanted: fn(&Value) -> bool,
    ) -> anyhow::Result<Self> {
        let ((sender, found), mut watches) = (mpsc::unbounded_channel(), JoinSet::new());
        for cluster in clusters {
            watches.spawn(cluster.watch(like, wanted, sender.clone()).await?);
        }
        Ok(Self { found, watches })
    }

    async fn next(&mut self) -> anyhow::Result<DynamicObject> {
        let found = tokio::select! {
            biased;
            Some(ended) = self.watches.join_next() => ended?.map(|()| None)?,
            found = tokio::time::timeout(TIMEOUT, self.found.recv()) => found.ok().flatten(),
        };
        found.context("nothing has started for five minutes: is a controller running in each cluster?")
    }

    async fn take(&mut self, count: usize) -> anyhow::Result<Vec<DynamicObject>> {
        let mut all = Vec::new();
        while all.len() < count {
            all.push(self.next().await?);
        }
        Ok(all)
    }
}
