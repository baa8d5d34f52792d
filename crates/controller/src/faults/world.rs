//! One run of the simulator: a queue of events in virtual time, and the clusters that the events act on.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fastrand::Rng;
use jiff::Timestamp;
use roadstead_api::config::Configuration;
use roadstead_api::keys;
use roadstead_model::cluster::{Action, Key, Kind, Now, ObjectRef};
use serde_json::{Value, json};

use super::audit::{Audit, Budget, Counts, has_ended, leftovers, text};
use super::disruption::{ActiveDisruption, Disruption};
use super::network::{Connection, Traffic};
use super::operator::{JobRef, RunningPod};
use super::processes::Process;
use super::scenario::{FAULT_WINDOW, Incident, Scenario};
use super::server::{JOB_KINDS, LogEntry, Reply, Server, owner_references, owning_job};

/// A cluster is identified by its index here.
pub const CLUSTERS: [&str; 3] = ["manager", "east", "west"];
pub const MANAGER: usize = 0;
const EPOCH: Timestamp = Timestamp::constant(1_800_000_000, 0);
/// Far longer than all jobs take, one after another.
const TIME_LIMIT: Duration = Duration::from_secs(3000);
const CLEANUP_INTERVAL: Duration = Duration::from_secs(10);
/// How long after a restore the manager needs to see its workers.
const RECOVERY_TIME: Duration = Duration::from_secs(60);

pub struct World<'a> {
    /// True time, which no cluster knows.
    pub now: Duration,
    pub rng: Rng,
    pub scenario: Scenario,
    pub servers: [Server; 3],
    pub connections: Vec<Connection>,
    pub disruptions: Vec<ActiveDisruption>,
    pub pods: BTreeMap<JobRef, RunningPod>,
    pub audit: Audit,
    pub budget: Budget,
    /// Every process that has been started, or `None` once it has crashed.
    pub processes: Vec<Option<Process<'a>>>,
    pub config: &'a Configuration,
    restored_at: Option<Duration>,
    /// The events by time, and then in the order in which they were scheduled.
    events: BTreeMap<(Duration, usize), Event>,
    scheduled: usize,
    start: Instant,
    verbose: bool,
}

pub enum Event {
    Incident(Incident),
    StartProcess { cluster: usize },
    Elect { cluster: usize },
    Step { process: usize },
    Traffic { connection: usize, traffic: Box<Traffic> },
    ReconcileJob(JobRef),
    CleanUp,
}

impl<'a> World<'a> {
    /// Runs one seed until nothing is left, and returns what happened how often. Panics if a check fails.
    pub fn run(seed: u64, verbose: bool) -> Counts {
        let config =
            serde_json::from_value(json!({"integrations": {"frameworks": ["batch/job", "pod"]}})).unwrap();
        let mut world = World::new(&config, Rng::with_seed(seed), verbose);
        for (at, incident) in std::mem::take(&mut world.scenario.incidents) {
            world.schedule(at, Event::Incident(incident));
        }
        for cluster in (0..CLUSTERS.len()).chain(world.scenario.has_standby.then_some(MANAGER)) {
            world.schedule(Duration::ZERO, Event::StartProcess { cluster });
        }
        world.schedule(world.scenario.settled_at + CLEANUP_INTERVAL, Event::CleanUp);
        while world.handle_next_event() {}
        let mut counts = world.audit.counts();
        counts.insert("events".into(), world.scheduled);
        counts.insert("writes for the always-refused job".into(), world.budget.refused_job_writes);
        counts
    }

    fn new(config: &'a Configuration, mut rng: Rng, verbose: bool) -> Self {
        let scenario = Scenario::draw(&mut rng);
        Self {
            now: Duration::ZERO,
            rng,
            servers: CLUSTERS.map(Server::new),
            connections: Vec::new(),
            disruptions: Vec::new(),
            pods: BTreeMap::new(),
            audit: Audit::new(scenario.on_lost, scenario.settled_at),
            budget: Budget::new(scenario.settled_at),
            processes: Vec::new(),
            restored_at: None,
            events: BTreeMap::new(),
            scheduled: 0,
            start: Instant::now(),
            scenario,
            config,
            verbose,
        }
    }

    pub fn schedule(&mut self, after: Duration, event: Event) {
        self.scheduled += 1;
        assert!(self.scheduled < 2_000_000, "too many events: something is in a busy loop");
        self.events.insert((self.now + after, self.scheduled), event);
    }

    pub fn millis_up_to(&mut self, max: u64) -> Duration {
        Duration::from_millis(self.rng.u64(..=max))
    }

    pub fn draw_network_fault(&mut self) -> bool {
        self.now < FAULT_WINDOW && self.rng.f64() < self.scenario.network_fault_rate
    }

    pub fn clock(&self, cluster: usize) -> Now {
        let (offset, rate) = self.scenario.clocks[cluster];
        Now { time: EPOCH + offset + self.now.mul_f64(rate), steady: self.start + self.now.mul_f64(rate) }
    }

    /// Handles one event, and returns false once the run is over.
    fn handle_next_event(&mut self) -> bool {
        let ((at, _), event) = self.events.pop_first().unwrap();
        self.now = at;
        match event {
            Event::Incident(incident) => self.apply(incident),
            Event::StartProcess { cluster } => self.start_process(cluster),
            Event::Elect { cluster } => self.elect(cluster),
            Event::Step { process } => self.step(process),
            Event::Traffic { connection, traffic } => self.deliver(connection, *traffic),
            Event::ReconcileJob(job) => self.reconcile_job(&job),
            Event::CleanUp => {
                self.delete_ended_jobs();
                self.delete_strays();
                let left = leftovers(&self.servers);
                assert!(self.now < TIME_LIMIT, "these objects were left: {left:#?}");
                self.schedule(CLEANUP_INTERVAL, Event::CleanUp);
                return !left.is_empty() || !self.pods.is_empty();
            }
        }
        true
    }

    /// Acts as the jobs' owners. A group's pods are deleted only once all of them have ended.
    fn delete_ended_jobs(&mut self) {
        let home = &self.servers[MANAGER];
        let group = |job: &Value| job["metadata"]["labels"][keys::GROUP_NAME].clone();
        let is_over = |job: &Value| {
            has_ended(job) && home.all(Kind::POD).all(|(_, pod)| group(pod) != group(job) || has_ended(pod))
        };
        for object in Vec::from_iter(home.jobs().filter(|(_, job)| is_over(job)).map(|(object, _)| object)) {
            self.write_directly(MANAGER, &object, Action::Delete(json!({})));
        }
    }

    /// Acts as the administrator, who runs `roadstead strays --delete`.
    fn delete_strays(&mut self) {
        let now = self.clock(MANAGER);
        for cluster in CLUSTERS[1..].iter().map(|name| Key::global(name)) {
            let Some(view) = self.leader(MANAGER).and_then(|leader| leader.machine.view(now)) else { return };
            let strays = Vec::from_iter(view.state.multikueue.strays(&cluster, now));
            strays.iter().for_each(|stray| self.audit.stray_deleted(&stray.metadata.name));
            if !strays.is_empty() {
                let ids = Vec::from_iter(strays.iter().map(|stray| stray.id.as_str())).join(",");
                let patch = json!({"metadata": {"annotations": {keys::DELETE_STRAYS: ids}}});
                self.write_directly(MANAGER, &cluster.of(Kind::MULTIKUEUE_CLUSTER), Action::Merge(patch));
            }
        }
    }

    fn apply(&mut self, incident: Incident) {
        match incident {
            Incident::Write(cluster, object, action) => self.write_directly(cluster, &object, action),
            Incident::Disrupt { cluster, disruption, length } => {
                self.trace(cluster, || format!("has {disruption:?} for {length:?}"));
                self.disruptions.push(ActiveDisruption { cluster, disruption, until: self.now + length });
                self.break_watches(cluster, disruption);
            }
            Incident::Crash { cluster, downtime } => {
                self.trace(cluster, || format!("crashes for {downtime:?}"));
                self.crash(cluster, downtime);
            }
            Incident::ShiftManagerClock(by) => self.scenario.clocks[MANAGER].0 += by,
            Incident::BackUp => {
                self.trace(MANAGER, || "is backed up".into());
                self.servers[MANAGER].back_up();
            }
            Incident::Restore => self.restore(),
        }
        self.audit_unreachable_workers();
    }

    fn restore(&mut self) {
        self.trace(MANAGER, || "is restored".into());
        self.servers[MANAGER].restore();
        self.restored_at = Some(self.now);
        self.audit.home_restored();
        self.break_watches(MANAGER, Disruption::ShuttingDown);
        let home = &self.servers[MANAGER];
        let owners = home.all(Kind::WORKLOAD).flat_map(|(key, workload)| owners(key, workload));
        for object in Vec::from_iter(home.jobs().map(|(object, _)| object).chain(owners)) {
            self.schedule(Duration::ZERO, Event::ReconcileJob((MANAGER, object)));
        }
    }

    /// Tells the audit which workers' jobs the manager cannot list. After a restore that the manager has not noticed,
    /// it cannot know that it would have to wait for those workers.
    fn audit_unreachable_workers(&mut self) {
        let restored_at = self.restored_at.filter(|at| self.now < *at + RECOVERY_TIME);
        for &ActiveDisruption { cluster, disruption, until } in &self.disruptions {
            if cluster != MANAGER && JOB_KINDS.iter().any(|kind| disruption.error_for(*kind).is_some()) {
                self.audit.was_restored_blind |= restored_at.is_some_and(|at| at < until);
                if self.now < until {
                    self.audit.worker_unreachable(CLUSTERS[cluster]);
                }
            }
        }
    }

    /// Writes as a user or an operator would: past the simulated network, and ignoring any error.
    pub fn write_directly(&mut self, cluster: usize, object: &ObjectRef, action: Action) {
        drop(self.write(cluster, object, action, None));
    }

    /// Applies a write to a cluster's API server, and shows the change to the audit, the watches and the operator.
    pub fn write(
        &mut self,
        cluster: usize,
        object: &ObjectRef,
        action: Action,
        based_on: Option<u64>,
    ) -> Reply {
        let now = self.clock(cluster).time;
        let result = self.servers[cluster].write(object, action, based_on, now);
        for entry in std::mem::take(&mut self.servers[cluster].log) {
            self.trace(cluster, || describe(&entry));
            self.audit.object_changed(cluster, &entry);
            self.audit.check_sizes(&self.servers, &self.pods);
            self.audit_unreachable_workers();
            self.broadcast(cluster, &entry);
            let itself = JOB_KINDS.contains(&object.kind).then(|| object.clone());
            for job in owners(&object.key, &entry.value).into_iter().chain(itself) {
                let delay = self.millis_up_to(200);
                self.schedule(delay, Event::ReconcileJob((cluster, job)));
            }
        }
        result
    }

    pub fn trace(&self, cluster: usize, line: impl Fn() -> String) {
        if self.verbose {
            println!("{:8.3} {:7} {}", self.now.as_secs_f64(), CLUSTERS[cluster], line());
        }
    }
}

/// Returns the Jobs and pods that own an object.
fn owners(key: &Key, object: &Value) -> Vec<ObjectRef> {
    owner_references(object).iter().filter_map(|owner| owning_job(key, owner)).collect()
}

fn describe(LogEntry { object, value, is_deleted, .. }: &LogEntry) -> String {
    let pointers = [
        "/metadata/deletionTimestamp",
        "/metadata/annotations/roadstead.dev~1attempt",
        "/spec/suspend",
        "/spec/parallelism",
        "/spec/podSets/0/count",
        "/spec/renewTime",
        "/spec/active",
        "/status/active",
        "/status/phase",
        "/status/completedIndexes",
        "/status/nominatedClusterNames",
        "/status/placement",
    ];
    let field = |pointer: &str| Some(format!("{}={}", pointer.rsplit('/').next()?, value.pointer(pointer)?));
    let conditions = value["status"]["conditions"].as_array().into_iter().flatten();
    let conditions =
        conditions.map(|condition| ["type", "status", "reason"].map(|key| text(&condition[key])).join("/"));
    let details = Vec::from_iter(pointers.into_iter().filter_map(field).chain(conditions)).join(" ");
    format!("{object}{} {details}", if *is_deleted { " deleted" } else { "" })
}
