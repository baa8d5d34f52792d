//! What one seed makes of a fleet: its settings, its jobs and its faults.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use fastrand::Rng;
use jiff::SignedDuration;
use roadstead_api::keys;
use roadstead_api::policy::OnWorkerLost;
use serde_json::{Value, json};

use super::world::{CLUSTERS, MANAGER};
use crate::cluster::{Action, Key, Kind, ObjectRef};

/// After this, nothing new goes wrong.
pub const STORM: Duration = Duration::from_secs(180);
/// Annotations on a job: how long its pods take, how it ends, and the worker that has no node for it.
pub const WORK_SECONDS: &str = "work-seconds";
pub const ENDING: &str = "ending";
pub const STUCK_ON: &str = "stuck-on";
const LEASE_SECONDS: u64 = 20;
/// Well below the longest grace period, so that it cannot stand in for that.
const MARGIN_SECONDS: u64 = 6;
const TEAMS: [&str; 2] = ["red", "blue"];
const NAMESPACE: &str = "default";

pub struct Scenario {
    pub on_lost: OnWorkerLost,
    /// The chance of trouble for each request and report, during the storm.
    pub bad_luck: f64,
    /// What each cluster does not show to the manager.
    pub hidden: Vec<Vec<Kind>>,
    /// Whether listing its nodes times out, every time.
    pub has_failing_nodes: Vec<bool>,
    /// How far each cluster's clock is off, and how fast it runs.
    pub clocks: Vec<(SignedDuration, f64)>,
    pub happenings: Vec<(Duration, Happening)>,
}

pub enum Happening {
    Write(usize, ObjectRef, Action),
    Crash {
        cluster: usize,
        downtime: Duration,
    },
    /// Of the manager's controller from this cluster's API server.
    Cut {
        cluster: usize,
        length: Duration,
        silently: bool,
    },
    SetManagersClock(SignedDuration),
}

fn create(cluster: usize, kind: Kind, key: &str, manifest: Value) -> Happening {
    Happening::Write(cluster, Key::global(key).of(kind), Action::Create(manifest))
}

fn edit(kind: Kind, key: &str, patch: Value) -> Happening {
    Happening::Write(MANAGER, Key::global(key).of(kind), Action::Merge(patch))
}

fn seconds(dice: &mut Rng, most: u64) -> Duration {
    Duration::from_millis(dice.u64(..=most * 1000))
}

impl Scenario {
    pub fn draw(dice: &mut Rng) -> Self {
        let on_lost = [OnWorkerLost::Fence, OnWorkerLost::Fence, OnWorkerLost::Rerun, OnWorkerLost::Wait]
            [dice.usize(..4)];
        let hidden = |dice: &mut Rng| Vec::from_iter((dice.u8(..4) == 0).then_some(Kind::CLUSTER_QUEUE));
        let clock =
            |dice: &mut Rng| (SignedDuration::from_secs(dice.i64(-7200..7200)), 0.996 + dice.f64() * 0.008);
        let mut scenario = Self {
            on_lost,
            bad_luck: [0.0, 0.02, 0.1][dice.usize(..3)],
            hidden: CLUSTERS.iter().map(|_| hidden(dice)).collect(),
            has_failing_nodes: CLUSTERS.iter().map(|_| dice.u8(..8) == 0).collect(),
            clocks: CLUSTERS.iter().map(|_| clock(dice)).collect(),
            happenings: Vec::new(),
        };
        let set_up =
            manager(dice, on_lost).into_iter().chain((1..CLUSTERS.len()).flat_map(|it| worker(dice, it)));
        scenario.happenings.extend(set_up.map(|happening| (Duration::ZERO, happening)));
        (0..dice.usize(3..9)).for_each(|number| scenario.add_job(dice, number));
        (0..dice.usize(2..9)).for_each(|number| scenario.add_fault(dice, number));
        scenario
    }

    fn add_job(&mut self, dice: &mut Rng, number: usize) {
        let (key, at) = (format!("{NAMESPACE}/job-{number}"), seconds(dice, 100));
        let mut manifest = job(dice);
        manifest["spec"]["managedBy"] = json!(keys::MULTIKUEUE);
        if dice.u8(..8) == 0 {
            manifest["metadata"]["annotations"][STUCK_ON] = json!(CLUSTERS[1]);
        }
        self.happenings.push((at, create(MANAGER, Kind::JOB, &key, manifest)));
        if dice.u8(..8) == 0 {
            let deletion =
                Happening::Write(MANAGER, Key::global(&key).of(Kind::JOB), Action::Delete(json!({})));
            self.happenings.push((at + seconds(dice, 60), deletion));
        }
    }

    /// Half of them strike just after something else has happened, which is when dispatch is under way.
    fn add_fault(&mut self, dice: &mut Rng, number: usize) {
        let earlier = self.happenings.iter().map(|(at, _)| *at).filter(|at| !at.is_zero() && *at < STORM);
        let on_its_heels = dice.choice(earlier.collect::<Vec<_>>()).filter(|_| dice.bool());
        let at = on_its_heels.map_or(seconds(dice, STORM.as_secs()), |at| at + seconds(dice, 1) / 4);
        let (cluster, silently) = (dice.usize(1..CLUSTERS.len()), dice.bool());
        // Fencing assumes that a worker's controller is alive, or back within the margin.
        let longest_absence = if self.on_lost == OnWorkerLost::Fence { 2 } else { 90 };
        let fault = match dice.u8(..12) {
            0..4 => Happening::Cut { cluster, length: seconds(dice, 150), silently },
            4 => Happening::Cut { cluster: MANAGER, length: seconds(dice, 60), silently },
            5..7 => Happening::Crash { cluster: MANAGER, downtime: seconds(dice, 40).mul_f64(dice.f64()) },
            7 => Happening::Crash { cluster, downtime: seconds(dice, longest_absence) },
            8 => create(
                cluster,
                Kind::JOB,
                &format!("{NAMESPACE}/local-{number}"),
                in_class(job(dice), "local"),
            ),
            9 => edit(Kind::SECRET, &secret_key(cluster), secret(&format!("token-{number}"))),
            10 => Happening::SetManagersClock(SignedDuration::from_secs(dice.i64(-120..120))),
            _ => {
                let cordon = |value| {
                    edit(
                        Kind::WORKER,
                        CLUSTERS[cluster],
                        json!({"metadata": {"annotations": {keys::CORDON: value}}}),
                    )
                };
                self.happenings.push((at + seconds(dice, 60), cordon(None)));
                cordon(Some(keys::DRAIN))
            }
        };
        self.happenings.push((at, fault));
    }
}

/// As the webhook would leave it.
fn job(dice: &mut Rng) -> Value {
    let container = json!({"name": "main", "resources": {"requests": {"cpu": dice.u8(1..4)}}});
    let pod =
        json!({"containers": [container], "terminationGracePeriodSeconds": ([0, 10, 45][dice.usize(..3)])});
    let ending = if dice.u8(..5) == 0 { "Failed" } else { "Complete" };
    let work = [1, 20, 60, 150][dice.usize(..4)].to_string();
    let metadata = json!({
        "labels": {keys::QUEUE_NAME: TEAMS[dice.usize(..2)]},
        "annotations": {WORK_SECONDS: work, ENDING: ending},
    });
    let job = json!({"metadata": metadata, "spec": {"suspend": true, "template": {"spec": pod}}});
    if dice.u8(..4) == 0 { in_class(job, "urgent") } else { job }
}

fn in_class(mut job: Value, class: &str) -> Value {
    job["metadata"]["labels"][keys::PRIORITY_CLASS] = json!(class);
    job
}

fn secret_key(cluster: usize) -> String {
    format!("kueue-system/{}", CLUSTERS[cluster])
}

fn secret(kubeconfig: &str) -> Value {
    json!({"data": {"kubeconfig": BASE64_STANDARD.encode(kubeconfig)}})
}

fn queue(cpu: u8, mut settings: Value) -> Value {
    let flavor = json!({"name": "any", "resources": [{"name": "cpu", "nominalQuota": cpu}]});
    let groups = json!([{"coveredResources": ["cpu"], "flavors": [flavor]}]);
    json_patch::merge(&mut settings, &json!({"namespaceSelector": {}, "resourceGroups": groups}));
    json!({"spec": settings})
}

fn basics(cluster: usize, queue_of: fn(&str) -> &str) -> Vec<Happening> {
    let local_queue = |team| {
        let spec = json!({"spec": {"clusterQueue": queue_of(team)}});
        create(cluster, Kind::LOCAL_QUEUE, &format!("{NAMESPACE}/{team}"), spec)
    };
    let class = |(name, value)| create(cluster, Kind::WORKLOAD_PRIORITY, name, json!({"value": value}));
    let others = [
        create(cluster, Kind::NAMESPACE, NAMESPACE, json!({})),
        create(cluster, Kind::FLAVOR, "any", json!({})),
    ];
    TEAMS.map(local_queue).into_iter().chain([("urgent", 1), ("local", 2)].map(class)).chain(others).collect()
}

fn manager(dice: &mut Rng, on_lost: OnWorkerLost) -> Vec<Happening> {
    let parameters = json!({"apiGroup": Kind::FLEET.group(), "kind": Kind::FLEET.name, "name": "fleet"});
    let policy = json!({
        "onWorkerLost": on_lost,
        "dispatcher": if dice.u8(..5) == 0 { "AllAtOnce" } else { "Best" },
        "workerLostTimeout": format!("{LEASE_SECONDS}s"),
        "migrateAfter": "15s",
        "keepCopies": {"failed": "20s"},
        "fenceMargin": format!("{MARGIN_SECONDS}s"),
    });
    let settings = json!({
        "cohortName": "all",
        "admissionChecksStrategy": {"admissionChecks": [{"name": "fleet"}]},
        "preemption": {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"},
    });
    let check = json!({"controllerName": keys::MULTIKUEUE, "parameters": parameters});
    let fleet = [
        (Kind::FLEET, json!({"clusters": CLUSTERS[1..]})),
        (Kind::FLEET_POLICY, policy),
        (Kind::ADMISSION_CHECK, check),
    ];
    let fleet = fleet.map(|(kind, spec)| create(MANAGER, kind, "fleet", json!({"spec": spec})));
    let queues =
        TEAMS.map(|team| create(MANAGER, Kind::CLUSTER_QUEUE, team, queue(dice.u8(3..6), settings.clone())));
    basics(MANAGER, |team| team).into_iter().chain(fleet).chain(queues).collect()
}

fn worker(dice: &mut Rng, cluster: usize) -> Vec<Happening> {
    let preemption =
        json!({"preemption": {"withinClusterQueue": if dice.bool() { "LowerPriority" } else { "Never" }}});
    let source = json!({"spec": {"clusterSource": {"kubeConfig": {"location": CLUSTERS[cluster]}}}});
    let own = [
        create(cluster, Kind::CLUSTER_QUEUE, "shared", queue(dice.u8(3..6), preemption)),
        create(MANAGER, Kind::SECRET, &secret_key(cluster), secret("token")),
        create(MANAGER, Kind::WORKER, CLUSTERS[cluster], source),
    ];
    basics(cluster, |_| "shared").into_iter().chain(own).collect()
}
