//! Draws a scenario from a seed: the fleet's settings, its jobs, and the schedule of its faults.

use std::time::Duration;

use fastrand::Rng;
use jiff::SignedDuration;
use roadstead_api::keys;
use roadstead_api::policy::OnWorkerLost;
use roadstead_model::cluster::{Action, Key, Kind, ObjectRef};
use serde_json::{Value, json};

use super::audit::{MINUTE, MINUTES_WATCHED};
use super::disruption::Disruption;
use super::manifests;
use super::manifests::{
    ALWAYS_REFUSED, HEALTHY, NAMESPACE, NOISY, REFUSED_BY, UNSCHEDULABLE_ON, annotated, create, for_workers,
    job, small_job, with_priority,
};
use super::world::{CLUSTERS, MANAGER};
use crate::fixtures::merged;

/// Random faults begin only within this time from the start.
pub const FAULT_WINDOW: Duration = Duration::from_secs(180);
/// How long after the last fault has ended every late request has been applied, and every backoff is over.
const SETTLING_TIME: Duration = Duration::from_secs(100);
const LEASE_SECONDS: u64 = 20;
/// Well below the longest grace period, so that the margin cannot hide a grace period that is not waited for.
const FENCE_MARGIN_SECONDS: u64 = 6;
/// More jobs than a writer can have requests in flight.
const NOISY_JOBS: usize = 70;

pub struct Scenario {
    pub on_lost: OnWorkerLost,
    pub has_standby: bool,
    /// The chance that a message is slow or a request is lost, within the fault window.
    pub network_fault_rate: f64,
    /// For each cluster, whether the manager is forbidden to list its ClusterQueues.
    pub hides_quota: [bool; 3],
    /// For each cluster, whether the manager's lists of its nodes always time out.
    pub node_list_fails: [bool; 3],
    /// How far each cluster's clock is off, and how fast it runs.
    pub clocks: [(SignedDuration, f64); 3],
    pub incidents: Vec<(Duration, Incident)>,
    /// From this time on, the only faults left are those of single jobs and of one namespace.
    pub settled_at: Duration,
}

/// Something that the scenario does to the clusters.
pub enum Incident {
    Write(usize, ObjectRef, Action),
    Crash { cluster: usize, downtime: Duration },
    Disrupt { cluster: usize, disruption: Disruption, length: Duration },
    ShiftManagerClock(SignedDuration),
    BackUp,
    Restore,
}

fn edit(kind: Kind, key: &str, patch: Value) -> Incident {
    Incident::Write(MANAGER, Key::global(key).of(kind), Action::Merge(patch))
}

fn delete(cluster: usize, kind: Kind, key: &str) -> Incident {
    Incident::Write(cluster, Key::global(key).of(kind), Action::Delete(json!({})))
}

fn cordon(cluster: usize, value: Option<&str>) -> Incident {
    let patch = json!({"metadata": {"annotations": {keys::CORDON: value}}});
    edit(Kind::MULTIKUEUE_CLUSTER, CLUSTERS[cluster], patch)
}

fn disrupt(cluster: usize, disruption: Disruption, length: Duration) -> Incident {
    Incident::Disrupt { cluster, disruption, length }
}

fn seconds_up_to(rng: &mut Rng, max: u64) -> Duration {
    Duration::from_millis(rng.u64(..=max * 1000))
}

/// Returns a FleetPolicy's spec. `Wait` is left to the default, since merging drops a null.
fn policy(rng: &mut Rng, on_lost: OnWorkerLost) -> Value {
    let policy = json!({
        "onWorkerLost": (on_lost != OnWorkerLost::Wait).then_some(on_lost),
        "dispatcher": if rng.u8(..5) == 0 { "AllAtOnce" } else { "Best" },
        "workerLostTimeout": format!("{LEASE_SECONDS}s"),
        "migrateAfter": "15s",
        "fenceMargin": format!("{FENCE_MARGIN_SECONDS}s"),
    });
    merged(json!({}), policy)
}

impl Scenario {
    pub fn draw(rng: &mut Rng) -> Self {
        use OnWorkerLost::{Fence, Rerun, Wait};
        let has_elastic_jobs = rng.get_seed().is_multiple_of(2);
        let on_lost = [Fence, Fence, Rerun, Wait, Wait][rng.usize(..5)];
        let clock =
            |rng: &mut Rng| (SignedDuration::from_secs(rng.i64(-7200..7200)), 0.996 + rng.f64() * 0.008);
        let mut scenario = Self {
            on_lost,
            has_standby: rng.u8(..3) == 0,
            network_fault_rate: [0.0, 0.02, 0.1][rng.usize(..3)],
            hides_quota: CLUSTERS.map(|_| rng.u8(..4) == 0),
            node_list_fails: CLUSTERS.map(|_| rng.u8(..8) == 0),
            clocks: CLUSTERS.map(|_| clock(rng)),
            incidents: Vec::new(),
            settled_at: FAULT_WINDOW + SETTLING_TIME,
        };
        let policy = policy(rng, on_lost);
        let workers = Vec::from_iter((1..CLUSTERS.len()).flat_map(|cluster| manifests::worker(rng, cluster)));
        let setup = manifests::manager(rng, policy).into_iter().chain(workers);
        scenario.incidents.extend(setup.map(|incident| (Duration::ZERO, incident)));
        (0..rng.usize(3..9)).for_each(|number| scenario.add_job(rng, number));
        if has_elastic_jobs {
            (0..rng.usize(1..3)).for_each(|number| scenario.add_elastic_job(rng, number));
        }
        (0..rng.usize(2..9)).for_each(|number| scenario.add_fault(rng, number));
        if rng.u8(..5) == 0 {
            scenario.add_restore(rng);
        }
        scenario.add_lasting_faults(rng);
        scenario
    }

    fn add_job(&mut self, rng: &mut Rng, number: usize) {
        let (name, at, mut base) = (format!("job-{number}"), seconds_up_to(rng, 100), job(rng));
        let is_refused = rng.u8(..10) == 0;
        if is_refused {
            base = annotated(base, REFUSED_BY, CLUSTERS[rng.usize(1..CLUSTERS.len())]);
        }
        let (variant, size) = (rng.u8(..10), rng.usize(2..4));
        let pod =
            |index| (Kind::POD, format!("{name}.{index}"), manifests::group_pod(&base, &name, size, rng));
        let single = |manifest| vec![(Kind::JOB, name.clone(), for_workers(manifest))];
        let objects = match variant {
            0..2 => (0..size).map(pod).collect(),
            2..4 => single(manifests::indexed(base)),
            4 => single(manifests::in_one_rack(base)),
            5 if !is_refused => single(annotated(base, UNSCHEDULABLE_ON, CLUSTERS[1])),
            _ => single(base),
        };
        let deleted_at = (rng.u8(..8) == 0).then(|| at + seconds_up_to(rng, 60));
        for (kind, name, manifest) in objects {
            let key = format!("{NAMESPACE}/{name}");
            self.incidents.push((at, create(MANAGER, kind, &key, manifest)));
            self.incidents.extend(deleted_at.map(|at| (at, delete(MANAGER, kind, &key))));
        }
    }

    /// Adds a Job that is resized several times. Half of the resizes come while the one before is underway.
    fn add_elastic_job(&mut self, rng: &mut Rng, number: usize) {
        let (key, mut at) = (format!("{NAMESPACE}/elastic-{number}"), seconds_up_to(rng, 40));
        self.incidents.push((at, create(MANAGER, Kind::JOB, &key, for_workers(manifests::elastic(rng)))));
        for _ in 0..rng.usize(2..9) {
            let most = if rng.bool() { 1 } else { 30 };
            at += seconds_up_to(rng, most);
            self.incidents.push((at, edit(Kind::JOB, &key, manifests::resized(rng))));
        }
    }

    /// Draws the time of a fault. Half of all faults come just after another incident, while dispatch is underway.
    fn fault_time(&self, rng: &mut Rng) -> Duration {
        let others =
            self.incidents.iter().map(|(at, _)| *at).filter(|at| !at.is_zero() && *at < FAULT_WINDOW);
        let follows = rng.choice(Vec::from_iter(others)).filter(|_| rng.bool());
        let any_time = seconds_up_to(rng, FAULT_WINDOW.as_secs());
        follows.map_or(any_time, |at| at + seconds_up_to(rng, 1) / 4)
    }

    fn add_fault(&mut self, rng: &mut Rng, number: usize) {
        use Disruption::{BadGateway, NoRoute, Partition, ShuttingDown, Throttled, WebhookDown};
        let (at, worker, silent) = (self.fault_time(rng), rng.usize(1..CLUSTERS.len()), rng.bool());
        // Fencing assumes that a worker's controller is alive, or back within the margin.
        let max_downtime = if self.on_lost == OnWorkerLost::Fence { 2 } else { 90 };
        let fault = match rng.u8(..19) {
            0..4 => disrupt(worker, Partition { silent }, seconds_up_to(rng, 150)),
            4 => disrupt(MANAGER, Partition { silent }, seconds_up_to(rng, 60)),
            5..8 => Incident::Crash { cluster: MANAGER, downtime: seconds_up_to(rng, 40).mul_f64(rng.f64()) },
            8 => Incident::Crash { cluster: worker, downtime: seconds_up_to(rng, max_downtime) },
            9 => {
                let key = format!("{NAMESPACE}/local-{number}");
                create(worker, Kind::JOB, &key, with_priority(job(rng), "local"))
            }
            10 => {
                let secret = manifests::secret(&format!("token-{number}"));
                edit(Kind::SECRET, &manifests::secret_key(worker), secret)
            }
            11 => Incident::ShiftManagerClock(SignedDuration::from_secs(rng.i64(-120..120))),
            12..14 => {
                let (cluster, kind) = (rng.usize(..CLUSTERS.len()), [Kind::POD, Kind::JOB][rng.usize(..2)]);
                self.incidents.push((at, disrupt(cluster, NoRoute(None), seconds_up_to(rng, 5))));
                disrupt(cluster, NoRoute(Some(kind)), seconds_up_to(rng, 40))
            }
            14..17 => {
                let cluster = rng.usize(..CLUSTERS.len());
                let disruption = [BadGateway, Throttled, ShuttingDown, WebhookDown][rng.usize(..4)];
                disrupt(cluster, disruption, seconds_up_to(rng, 40))
            }
            17 => {
                self.incidents.push((at + seconds_up_to(rng, 60), manifests::node(worker, 0)));
                delete(worker, Kind::NODE, "node-0")
            }
            _ => {
                self.incidents.push((at + seconds_up_to(rng, 60), cordon(worker, None)));
                cordon(worker, Some(keys::DRAIN))
            }
        };
        if let Incident::Disrupt { length, .. } | Incident::Crash { downtime: length, .. } = fault {
            self.settled_at = self.settled_at.max(at + length + SETTLING_TIME);
        }
        self.incidents.push((at, fault));
    }

    fn add_restore(&mut self, rng: &mut Rng) {
        let backed_up_at = self.fault_time(rng).min(FAULT_WINDOW / 2);
        let at = backed_up_at + seconds_up_to(rng, 90);
        self.incidents.extend([(backed_up_at, Incident::BackUp), (at, Incident::Restore)]);
        if rng.bool() {
            self.incidents.push((at, Incident::Crash { cluster: MANAGER, downtime: seconds_up_to(rng, 10) }));
        }
        // The restore may bring back a cordon that had been lifted.
        let faults_end_at = self.settled_at - SETTLING_TIME;
        self.incidents.extend((1..CLUSTERS.len()).map(|cluster| (faults_end_at, cordon(cluster, None))));
    }

    /// Adds the faults that outlast `settled_at`, and a job in a healthy namespace, which has to start promptly anyway.
    fn add_lasting_faults(&mut self, rng: &mut Rng) {
        if rng.u8(..5) == 0 {
            let key = format!("{NAMESPACE}/{ALWAYS_REFUSED}");
            let refused =
                for_workers(with_priority(annotated(job(rng), REFUSED_BY, &CLUSTERS.join(",")), "urgent"));
            self.incidents.push((seconds_up_to(rng, 100), create(MANAGER, Kind::JOB, &key, refused)));
            self.incidents
                .push((self.settled_at + MINUTES_WATCHED * MINUTE, delete(MANAGER, Kind::JOB, &key)));
        }
        if rng.u8(..20) == 0 {
            let at = self.settled_at - seconds_up_to(rng, 20);
            self.incidents.push((at, disrupt(MANAGER, Disruption::WebhookHangs, MINUTE)));
            for key in (0..NOISY_JOBS).map(|number| format!("{NOISY}/n{number}")) {
                self.incidents.push((at, create(MANAGER, Kind::JOB, &key, small_job(rng, NOISY))));
            }
        }
        let (key, healthy) = (format!("{HEALTHY}/{HEALTHY}"), for_workers(small_job(rng, HEALTHY)));
        self.incidents.push((self.settled_at, create(MANAGER, Kind::JOB, &key, healthy)));
    }
}
