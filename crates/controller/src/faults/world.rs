//! One run: a list of events in virtual time, and the controllers that they reach.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fastrand::Rng;
use jiff::Timestamp;
use roadstead_api::config::Configuration;
use roadstead_api::keys;
use roadstead_model::cluster::{Action, ApiError, Key, Kind, Now, ObjectRef};
use serde_json::{Value, json};

use super::audit::{Audit, Tally, has_ended, text};
use super::budget::Budget;
use super::network::{Connection, Traffic};
use super::operator::{Run, Slot};
use super::processes::Process;
use super::scenario::{Happening, STORM, Scenario};
use super::server::{Entry, Server};
use super::trouble::Trouble;

pub const CLUSTERS: [&str; 3] = ["manager", "east", "west"];
pub const MANAGER: usize = 0;
const EPOCH: Timestamp = Timestamp::constant(1_800_000_000, 0);
/// Far longer than all jobs take, one after another.
const PATIENCE: Duration = Duration::from_secs(3000);
const LOOK_INTERVAL: Duration = Duration::from_secs(10);
/// How long after a restore the manager needs to see its workers.
const RECOVERY: Duration = Duration::from_secs(60);

pub struct World<'a> {
    /// True time, which no cluster knows.
    pub now: Duration,
    pub dice: Rng,
    pub scenario: Scenario,
    pub servers: [Server; 3],
    pub connections: Vec<Connection>,
    /// Each with its cluster, and its end.
    pub troubles: Vec<(usize, Trouble, Duration)>,
    pub runs: BTreeMap<Slot, Run>,
    pub audit: Audit,
    pub budget: Budget,
    pub processes: Vec<Option<Process<'a>>>,
    pub config: &'a Configuration,
    restored_at: Option<Duration>,
    /// By time, and then in the order in which they were scheduled.
    events: BTreeMap<(Duration, usize), Event>,
    scheduled: usize,
    start: Instant,
    verbose: bool,
}

pub enum Event {
    Happening(Happening),
    Start(usize),
    Elect(usize),
    Step(usize),
    Traffic(usize, Box<Traffic>),
    Operate(Slot),
    Look,
}

impl<'a> World<'a> {
    /// Panics if anything is amiss.
    pub fn play(seed: u64, verbose: bool) -> Tally {
        let config =
            serde_json::from_value(json!({"integrations": {"frameworks": ["batch/job", "pod"]}})).unwrap();
        let mut world = World::new(&config, Rng::with_seed(seed), verbose);
        for (at, happening) in std::mem::take(&mut world.scenario.happenings) {
            world.schedule(at, Event::Happening(happening));
        }
        for cluster in (0..CLUSTERS.len()).chain(world.scenario.has_standby.then_some(MANAGER)) {
            world.schedule(Duration::ZERO, Event::Start(cluster));
        }
        world.schedule(world.scenario.calm_at + LOOK_INTERVAL, Event::Look);
        while world.next() {}
        let counts =
            [("events".into(), world.scheduled), ("hopeless writes".into(), world.budget.hopeless_writes)];
        world.audit.tally().into_iter().chain(counts).collect()
    }

    fn new(config: &'a Configuration, mut dice: Rng, verbose: bool) -> Self {
        let scenario = Scenario::draw(&mut dice);
        Self {
            now: Duration::ZERO,
            dice,
            servers: CLUSTERS.map(Server::new),
            connections: Vec::new(),
            troubles: Vec::new(),
            runs: BTreeMap::new(),
            audit: Audit::new(scenario.on_lost, scenario.calm_at),
            budget: Budget::new(scenario.calm_at),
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
        assert!(self.scheduled < 2_000_000, "something is spinning");
        self.events.insert((self.now + after, self.scheduled), event);
    }

    pub fn up_to(&mut self, millis: u64) -> Duration {
        Duration::from_millis(self.dice.u64(..=millis))
    }

    pub fn is_unlucky(&mut self) -> bool {
        self.now < STORM && self.dice.f64() < self.scenario.bad_luck
    }

    pub fn clock(&self, cluster: usize) -> Now {
        let (offset, rate) = self.scenario.clocks[cluster];
        Now { time: EPOCH + offset + self.now.mul_f64(rate), steady: self.start + self.now.mul_f64(rate) }
    }

    /// Says whether the run goes on.
    fn next(&mut self) -> bool {
        let ((at, _), event) = self.events.pop_first().unwrap();
        self.now = at;
        match event {
            Event::Happening(happening) => self.happen(happening),
            Event::Start(cluster) => self.start_process(cluster),
            Event::Elect(cluster) => self.elect(cluster),
            Event::Step(process) => self.step(process),
            Event::Traffic(connection, traffic) => self.arrive(connection, *traffic),
            Event::Operate(slot) => self.operate(&slot),
            Event::Look => {
                self.clear_away();
                let loose = Audit::loose_ends(&self.servers);
                assert!(self.now < PATIENCE, "these were left: {loose:#?}");
                self.schedule(LOOK_INTERVAL, Event::Look);
                return !loose.is_empty() || !self.runs.is_empty();
            }
        }
        true
    }

    /// Owners delete the jobs that have ended, and the administrator has any strays deleted.
    fn clear_away(&mut self) {
        let (home, now) = (&self.servers[MANAGER], self.clock(MANAGER));
        let is_over = |job: &Value| {
            let group = &job["metadata"]["labels"][keys::GROUP_NAME];
            let mut others =
                home.all(Kind::POD).filter(|(_, it)| it["metadata"]["labels"][keys::GROUP_NAME] == *group);
            has_ended(job) && others.all(|(_, pod)| has_ended(pod))
        };
        let ended = [Kind::JOB, Kind::POD]
            .map(|kind| home.all(kind).filter(|(_, it)| is_over(it)).map(move |it| it.0.of(kind)));
        for object in Vec::from_iter(ended.into_iter().flatten()) {
            drop(self.write(MANAGER, &object, Action::Delete(json!({})), None));
        }
        for cluster in CLUSTERS[1..].iter().map(|name| Key::global(name)) {
            let view = self.leader(MANAGER).and_then(|it| it.machine.view(now));
            let strays = Vec::from_iter(view.iter().flat_map(|it| it.state.multikueue.strays(&cluster, now)));
            strays.iter().for_each(|it| self.audit.stray(&it.metadata.name));
            let ids = Vec::from_iter(strays.iter().map(|it| it.id.as_str())).join(",");
            let patch = json!({"metadata": {"annotations": {keys::DELETE_STRAYS: ids}}});
            drop((!strays.is_empty()).then(|| {
                self.write(MANAGER, &cluster.of(Kind::MULTIKUEUE_CLUSTER), Action::Merge(patch), None)
            }));
        }
    }

    fn happen(&mut self, happening: Happening) {
        match happening {
            Happening::Write(cluster, object, action) => drop(self.write(cluster, &object, action, None)),
            Happening::Trouble { cluster, trouble, length } => {
                self.say(cluster, || format!("has {trouble:?} for {length:?}"));
                self.troubles.push((cluster, trouble, self.now + length));
                self.break_watches(cluster, trouble);
            }
            Happening::Crash { cluster, downtime } => {
                self.say(cluster, || format!("crashes for {downtime:?}"));
                self.crash(cluster, downtime);
            }
            Happening::SetManagersClock(by) => self.scenario.clocks[MANAGER].0 += by,
            Happening::BackUp => {
                self.say(MANAGER, || "is backed up".into());
                self.servers[MANAGER].back_up();
            }
            Happening::Restore => self.restore(),
        }
        self.note_blindness();
    }

    fn restore(&mut self) {
        self.say(MANAGER, || "is restored".into());
        self.servers[MANAGER].restore();
        self.restored_at = Some(self.now);
        self.audit.restore();
        self.break_watches(MANAGER, Trouble::ShuttingDown);
        let jobs =
            [Kind::JOB, Kind::POD].map(|kind| self.servers[MANAGER].all(kind).map(move |it| it.0.of(kind)));
        let owners =
            self.servers[MANAGER].all(Kind::WORKLOAD).flat_map(|(key, workload)| owners(key, workload));
        for object in Vec::from_iter(jobs.into_iter().flatten().chain(owners)) {
            self.schedule(Duration::ZERO, Event::Operate((MANAGER, object)));
        }
    }

    /// Nothing can tell a manager what is on a worker that it cannot list. Unless it has seen its store go back, it
    /// does not know that it would have to look.
    fn note_blindness(&mut self) {
        let hides =
            |trouble: Trouble| [Kind::JOB, Kind::POD].iter().any(|kind| trouble.for_manager(*kind).is_some());
        let restored_at = self.restored_at.filter(|at| self.now < *at + RECOVERY);
        for (cluster, _, until) in
            self.troubles.iter().filter(|(at, trouble, _)| *at != MANAGER && hides(*trouble))
        {
            self.audit.is_blind |= restored_at.is_some_and(|at| at < *until);
            if self.now < *until {
                self.audit.is_out_of_reach(CLUSTERS[*cluster]);
            }
        }
    }

    pub fn write(
        &mut self,
        cluster: usize,
        object: &ObjectRef,
        action: Action,
        based_on: Option<u64>,
    ) -> Result<u64, ApiError> {
        let now = self.clock(cluster).time;
        let result = self.servers[cluster].write(object, action, based_on, now);
        for entry in std::mem::take(&mut self.servers[cluster].log) {
            self.say(cluster, || describe(&entry));
            self.audit.change(cluster, &entry);
            self.note_blindness();
            self.broadcast(cluster, &entry);
            let is_job = [Kind::JOB, Kind::POD].contains(&object.kind);
            for job in owners(&object.key, &entry.value).into_iter().chain(is_job.then(|| object.clone())) {
                let delay = self.up_to(200);
                self.schedule(delay, Event::Operate((cluster, job)));
            }
        }
        result
    }

    pub fn say(&self, cluster: usize, line: impl Fn() -> String) {
        if self.verbose {
            println!("{:8.3} {:7} {}", self.now.as_secs_f64(), CLUSTERS[cluster], line());
        }
    }
}

/// The Jobs and pods that own an object.
fn owners(key: &Key, object: &Value) -> Vec<ObjectRef> {
    let named = |owner: &Value| {
        let kind = [Kind::JOB, Kind::POD].into_iter().find(|it| owner["kind"] == it.name)?;
        Some(key.sibling(text(&owner["name"])).of(kind))
    };
    object["metadata"]["ownerReferences"].as_array().into_iter().flatten().filter_map(named).collect()
}

fn describe(Entry { object, value, gone, .. }: &Entry) -> String {
    let conditions = value["status"]["conditions"].as_array().into_iter().flatten();
    let conditions: Vec<_> =
        conditions.map(|it| [&it["type"], &it["status"], &it["reason"]].map(text).join("/")).collect();
    let facts = [
        "/metadata/deletionTimestamp",
        "/metadata/annotations/roadstead.dev~1attempt",
        "/spec/suspend",
        "/spec/renewTime",
        "/spec/active",
        "/status/active",
        "/status/phase",
        "/status/completedIndexes",
        "/status/nominatedClusterNames",
        "/status/placement",
    ];
    let facts: Vec<_> = facts
        .iter()
        .filter_map(|it| Some(format!("{}={}", it.rsplit('/').next()?, value.pointer(it)?)))
        .collect();
    format!("{object}{} {} {}", if *gone { " gone" } else { "" }, facts.join(" "), conditions.join(" "))
}
