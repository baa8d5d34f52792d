//! What one seed makes of a fleet: its settings, its jobs and its faults.

use std::time::Duration;

use fastrand::Rng;
use jiff::SignedDuration;
use roadstead_api::keys;
use roadstead_api::policy::OnWorkerLost;
use roadstead_model::cluster::{Action, Key, Kind, ObjectRef};
use serde_json::{Value, json};

use super::budget::MINUTES_WATCHED;
use super::manifests::{
    self, HEALTHY, HOPELESS, NAMESPACE, NOISY, REFUSED_BY, STUCK_ON, annotated, create, for_workers,
    in_class, job, small_job,
};
use super::trouble::Trouble;
use super::world::{CLUSTERS, MANAGER};

/// After this, nothing new goes wrong.
pub const STORM: Duration = Duration::from_secs(180);
/// How long after the last fault has ended every late request has landed, and every pause is over.
const AFTERMATH: Duration = Duration::from_secs(100);
const LEASE_SECONDS: u64 = 20;
/// Well below the longest grace period, so that it cannot stand in for that.
const MARGIN_SECONDS: u64 = 6;
/// More than a writer has slots.
const NOISY_JOBS: usize = 70;

pub struct Scenario {
    pub on_lost: OnWorkerLost,
    pub has_standby: bool,
    /// The chance of trouble for each request and report, during the storm.
    pub bad_luck: f64,
    /// What each cluster does not show to the manager.
    pub hidden: Vec<Vec<Kind>>,
    /// Whether listing its nodes times out, every time.
    pub has_failing_nodes: Vec<bool>,
    /// How far each cluster's clock is off, and how fast it runs.
    pub clocks: Vec<(SignedDuration, f64)>,
    pub happenings: Vec<(Duration, Happening)>,
    /// From then on, nothing is wrong but what is wrong with single jobs, and with one namespace.
    pub calm_at: Duration,
}

pub enum Happening {
    Write(usize, ObjectRef, Action),
    Crash { cluster: usize, downtime: Duration },
    Trouble { cluster: usize, trouble: Trouble, length: Duration },
    SetManagersClock(SignedDuration),
    BackUp,
    Restore,
}

fn edit(kind: Kind, key: &str, patch: Value) -> Happening {
    Happening::Write(MANAGER, Key::global(key).of(kind), Action::Merge(patch))
}

fn delete(cluster: usize, kind: Kind, key: &str) -> Happening {
    Happening::Write(cluster, Key::global(key).of(kind), Action::Delete(json!({})))
}

fn cordon(cluster: usize, value: Option<&str>) -> Happening {
    edit(
        Kind::MULTIKUEUE_CLUSTER,
        CLUSTERS[cluster],
        json!({"metadata": {"annotations": {keys::CORDON: value}}}),
    )
}

fn seconds(dice: &mut Rng, most: u64) -> Duration {
    Duration::from_millis(dice.u64(..=most * 1000))
}

/// `Wait` is left to the default.
fn policy(dice: &mut Rng, on_lost: OnWorkerLost) -> Value {
    let policy = json!({
        "onWorkerLost": Some(on_lost).filter(|it| *it != OnWorkerLost::Wait),
        "dispatcher": if dice.u8(..5) == 0 { "AllAtOnce" } else { "Best" },
        "workerLostTimeout": format!("{LEASE_SECONDS}s"),
        "migrateAfter": "15s",
        "fenceMargin": format!("{MARGIN_SECONDS}s"),
    });
    manifests::merged(json!({}), policy)
}

impl Scenario {
    pub fn draw(dice: &mut Rng) -> Self {
        use OnWorkerLost::{Fence, Rerun, Wait};
        let on_lost = [Fence, Fence, Rerun, Wait, Wait][dice.usize(..5)];
        let hidden = |dice: &mut Rng| Vec::from_iter((dice.u8(..4) == 0).then_some(Kind::CLUSTER_QUEUE));
        let clock =
            |dice: &mut Rng| (SignedDuration::from_secs(dice.i64(-7200..7200)), 0.996 + dice.f64() * 0.008);
        let mut scenario = Self {
            on_lost,
            has_standby: dice.u8(..3) == 0,
            bad_luck: [0.0, 0.02, 0.1][dice.usize(..3)],
            hidden: CLUSTERS.iter().map(|_| hidden(dice)).collect(),
            has_failing_nodes: CLUSTERS.iter().map(|_| dice.u8(..8) == 0).collect(),
            clocks: CLUSTERS.iter().map(|_| clock(dice)).collect(),
            happenings: Vec::new(),
            calm_at: STORM + AFTERMATH,
        };
        let policy = policy(dice, on_lost);
        let workers = Vec::from_iter((1..CLUSTERS.len()).flat_map(|it| manifests::worker(dice, it)));
        let set_up = manifests::manager(dice, policy).into_iter().chain(workers);
        scenario.happenings.extend(set_up.map(|happening| (Duration::ZERO, happening)));
        (0..dice.usize(3..9)).for_each(|number| scenario.add_job(dice, number));
        (0..dice.usize(2..9)).for_each(|number| scenario.add_fault(dice, number));
        if dice.u8(..5) == 0 {
            scenario.add_restore(dice);
        }
        scenario.add_lasting_faults(dice);
        scenario
    }

    fn add_job(&mut self, dice: &mut Rng, number: usize) {
        let (name, at, mut plain) = (format!("job-{number}"), seconds(dice, 100), job(dice));
        if dice.u8(..10) == 0 {
            plain = annotated(plain, REFUSED_BY, CLUSTERS[dice.usize(1..CLUSTERS.len())]);
        }
        let (kind, size) = (dice.u8(..10), dice.usize(2..4));
        let member =
            |index| (Kind::POD, format!("{name}.{index}"), manifests::member(&plain, &name, size, dice));
        let one = |manifest| vec![(Kind::JOB, name.clone(), for_workers(manifest))];
        let is_refused = plain["metadata"]["annotations"][REFUSED_BY].is_string();
        let objects = match kind {
            0..2 => (0..size).map(member).collect(),
            2..4 => one(manifests::indexed(plain)),
            4 => one(manifests::in_one_rack(plain)),
            5 if !is_refused => one(annotated(plain, STUCK_ON, CLUSTERS[1])),
            _ => one(plain),
        };
        let deleted_at = (dice.u8(..8) == 0).then(|| at + seconds(dice, 60));
        for (kind, name, manifest) in objects {
            let key = format!("{NAMESPACE}/{name}");
            self.happenings.push((at, create(MANAGER, kind, &key, manifest)));
            self.happenings.extend(deleted_at.map(|at| (at, delete(MANAGER, kind, &key))));
        }
    }

    /// Half of them strike just after something else has happened, which is when dispatch is under way.
    fn moment(&self, dice: &mut Rng) -> Duration {
        let earlier = self.happenings.iter().map(|(at, _)| *at).filter(|at| !at.is_zero() && *at < STORM);
        let on_its_heels = dice.choice(earlier.collect::<Vec<_>>()).filter(|_| dice.bool());
        on_its_heels.map_or(seconds(dice, STORM.as_secs()), |at| at + seconds(dice, 1) / 4)
    }

    fn add_fault(&mut self, dice: &mut Rng, number: usize) {
        let (at, cluster, silently) = (self.moment(dice), dice.usize(1..CLUSTERS.len()), dice.bool());
        // Fencing assumes that a worker's controller is alive, or back within the margin.
        let longest_absence = if self.on_lost == OnWorkerLost::Fence { 2 } else { 90 };
        let trouble = |cluster, trouble, length| Happening::Trouble { cluster, trouble, length };
        let passing = [Trouble::BadGateway, Trouble::Throttled, Trouble::ShuttingDown, Trouble::WebhookDown];
        let fault = match dice.u8(..19) {
            0..4 => trouble(cluster, Trouble::Cut { silently }, seconds(dice, 150)),
            4 => trouble(MANAGER, Trouble::Cut { silently }, seconds(dice, 60)),
            5..8 => Happening::Crash { cluster: MANAGER, downtime: seconds(dice, 40).mul_f64(dice.f64()) },
            8 => Happening::Crash { cluster, downtime: seconds(dice, longest_absence) },
            9 => create(
                cluster,
                Kind::JOB,
                &format!("{NAMESPACE}/local-{number}"),
                in_class(job(dice), "local"),
            ),
            10 => edit(
                Kind::SECRET,
                &manifests::secret_key(cluster),
                manifests::secret(&format!("token-{number}")),
            ),
            11 => Happening::SetManagersClock(SignedDuration::from_secs(dice.i64(-120..120))),
            12..14 => {
                let (cluster, kind) = (dice.usize(..CLUSTERS.len()), [Kind::POD, Kind::JOB][dice.usize(..2)]);
                self.happenings.push((at, trouble(cluster, Trouble::NoRoute(None), seconds(dice, 5))));
                trouble(cluster, Trouble::NoRoute(Some(kind)), seconds(dice, 40))
            }
            14..17 => {
                trouble(dice.usize(..CLUSTERS.len()), passing[dice.usize(..passing.len())], seconds(dice, 40))
            }
            17 => {
                self.happenings.push((at + seconds(dice, 60), manifests::node(cluster, 0)));
                delete(cluster, Kind::NODE, "node-0")
            }
            _ => {
                self.happenings.push((at + seconds(dice, 60), cordon(cluster, None)));
                cordon(cluster, Some(keys::DRAIN))
            }
        };
        if let Happening::Trouble { length, .. } | Happening::Crash { downtime: length, .. } = fault {
            self.calm_at = self.calm_at.max(at + length + AFTERMATH);
        }
        self.happenings.push((at, fault));
    }

    fn add_restore(&mut self, dice: &mut Rng) {
        let backed_up_at = self.moment(dice).min(STORM / 2);
        let at = backed_up_at + seconds(dice, 90);
        self.happenings.extend([(backed_up_at, Happening::BackUp), (at, Happening::Restore)]);
        if dice.bool() {
            self.happenings.push((at, Happening::Crash { cluster: MANAGER, downtime: seconds(dice, 10) }));
        }
        let calmer = self.calm_at - AFTERMATH;
        self.happenings.extend((1..CLUSTERS.len()).map(|cluster| (calmer, cordon(cluster, None))));
    }

    /// Those that outlast the storm, beside which a job of a healthy namespace has to start promptly.
    fn add_lasting_faults(&mut self, dice: &mut Rng) {
        let (calm_at, minute) = (self.calm_at, Duration::from_secs(60));
        if dice.u8(..5) == 0 {
            let (key, refused) =
                (format!("{NAMESPACE}/{HOPELESS}"), annotated(job(dice), REFUSED_BY, &CLUSTERS.join(",")));
            let creation = create(MANAGER, Kind::JOB, &key, for_workers(in_class(refused, "urgent")));
            let end = (calm_at + MINUTES_WATCHED * minute, delete(MANAGER, Kind::JOB, &key));
            self.happenings.extend([(seconds(dice, 100), creation), end]);
        }
        if dice.u8(..20) == 0 {
            let hangs =
                Happening::Trouble { cluster: MANAGER, trouble: Trouble::WebhookHangs, length: minute };
            let at = calm_at - seconds(dice, 20);
            self.happenings.push((at, hangs));
            for number in 0..NOISY_JOBS {
                self.happenings.push((
                    at,
                    create(MANAGER, Kind::JOB, &format!("{NOISY}/n{number}"), small_job(dice, NOISY)),
                ));
            }
        }
        let healthy = for_workers(small_job(dice, HEALTHY));
        self.happenings.push((calm_at, create(MANAGER, Kind::JOB, &format!("{HEALTHY}/{HEALTHY}"), healthy)));
    }
}
