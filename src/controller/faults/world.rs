//! One run: a list of events in virtual time, and the controllers that they reach.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fastrand::Rng;
use jiff::Timestamp;
use prometheus::Registry;
use roadstead_api::config::Configuration;

use super::audit::{Audit, Tally, text};
use super::network::{Connection, LATEST_LANDING, Traffic};
use super::operator::Pods;
use super::scenario::{Happening, STORM, Scenario};
use super::server::{Entry, Server};
use crate::admission::Routes;
use crate::cluster::{Action, ApiError, Key, Kind, Now, ObjectRef, Signal};
use crate::controller::machine::{Machine, Outcome};
use crate::fleet::{WorkerNews, WorkerOrder, WorkerSignal};

pub const CLUSTERS: [&str; 3] = ["manager", "east", "west"];
pub const MANAGER: usize = 0;
const EPOCH: Timestamp = Timestamp::constant(1_800_000_000, 0);
/// Far longer than all jobs take, one after another.
const PATIENCE: Duration = Duration::from_secs(3000);
const LOOK_INTERVAL: Duration = Duration::from_secs(10);

pub struct World<'a> {
    /// True time, which no cluster knows.
    pub now: Duration,
    pub dice: Rng,
    pub scenario: Scenario,
    pub servers: [Server; 3],
    pub connections: Vec<Connection>,
    /// Until when the manager cannot reach each API server.
    pub cut_until: [Duration; 3],
    pub pods: BTreeMap<(usize, Key), Pods>,
    pub audit: Audit,
    controllers: [Option<Controller<'a>>; 3],
    /// By time, and then in the order in which they were scheduled.
    events: BTreeMap<(Duration, usize), Event>,
    scheduled: usize,
    config: &'a Configuration,
    start: Instant,
    verbose: bool,
}

struct Controller<'a> {
    machine: Machine<'a>,
    home: usize,
    steps_at: Option<Duration>,
}

pub enum Event {
    Happening(Happening),
    Start(usize),
    Step(usize),
    Traffic(usize, Box<Traffic>),
    Operate(usize, Key),
    Look,
}

impl World<'_> {
    /// Panics if anything is amiss.
    pub fn play(seed: u64, verbose: bool) -> Tally {
        let (config, mut dice) = (Configuration::default(), Rng::with_seed(seed));
        let scenario = Scenario::draw(&mut dice);
        let (audit, servers) = (Audit::new(scenario.on_lost), CLUSTERS.map(Server::new));
        let (now, connections, cut_until, pods, controllers, events, scheduled) = Default::default();
        let (config, start) = (&config, Instant::now());
        let mut world = World {
            now,
            dice,
            scenario,
            servers,
            connections,
            cut_until,
            pods,
            audit,
            controllers,
            events,
            scheduled,
            config,
            start,
            verbose,
        };
        for (at, happening) in std::mem::take(&mut world.scenario.happenings) {
            world.schedule(at, Event::Happening(happening));
        }
        (0..CLUSTERS.len()).for_each(|cluster| world.schedule(Duration::ZERO, Event::Start(cluster)));
        world.schedule(STORM + LATEST_LANDING + LOOK_INTERVAL, Event::Look);
        while world.next() {}
        world.audit.tally().into_iter().chain([("events".into(), world.scheduled)]).collect()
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
            Event::Start(cluster) => self.start_controller(cluster),
            Event::Step(cluster) => self.step(cluster),
            Event::Traffic(connection, traffic) => self.arrive(connection, *traffic),
            Event::Operate(MANAGER, key) => self.collect_garbage(
                MANAGER,
                &key,
                self.servers[MANAGER].get(&key.of(Kind::JOB)).cloned().as_ref(),
            ),
            Event::Operate(cluster, key) => self.operate(cluster, &key),
            Event::Look => {
                let loose = Audit::loose_ends(&self.servers);
                assert!(self.now < PATIENCE, "these were left: {loose:#?}");
                self.schedule(LOOK_INTERVAL, Event::Look);
                return !loose.is_empty() || !self.pods.is_empty();
            }
        }
        true
    }

    fn happen(&mut self, happening: Happening) {
        match happening {
            Happening::Write(cluster, object, action) => drop(self.write(cluster, &object, action, None)),
            Happening::Cut { cluster, length, silently } => {
                self.say(cluster, || format!("is cut off from the manager for {length:?}"));
                self.cut(cluster, length, silently);
            }
            Happening::Crash { cluster, downtime } => {
                self.say(cluster, || format!("crashes for {downtime:?}"));
                self.connections.iter_mut().filter(|it| it.host == cluster).for_each(|it| it.open = false);
                if self.controllers[cluster].take().is_some() {
                    self.schedule(downtime, Event::Start(cluster));
                }
            }
            Happening::SetManagersClock(by) => self.scenario.clocks[MANAGER].0 += by,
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
            self.broadcast(cluster, &entry);
            let owner = entry.value["metadata"]["ownerReferences"][0]["name"]
                .as_str()
                .map(|it| object.key.sibling(it));
            if let Some(job) = owner.or((object.kind == Kind::JOB).then(|| object.key.clone())) {
                let delay = self.up_to(200);
                self.schedule(delay, Event::Operate(cluster, job));
            }
        }
        result
    }

    fn say(&self, cluster: usize, line: impl Fn() -> String) {
        if self.verbose {
            println!("{:8.3} {:7} {}", self.now.as_secs_f64(), CLUSTERS[cluster], line());
        }
    }
}

/// The controllers.
impl World<'_> {
    fn start_controller(&mut self, cluster: usize) {
        let (name, now) = (CLUSTERS[cluster].into(), self.clock(cluster));
        let mut machine = Machine::new(self.config, name, Routes::default(), &Registry::new(), now).unwrap();
        machine.promote(Vec::new());
        self.controllers[cluster] =
            Some(Controller { machine, home: self.connections.len(), steps_at: None });
        self.connections.push(Connection::new(cluster, cluster, None));
        self.step_in(cluster, Duration::ZERO);
    }

    fn step_in(&mut self, cluster: usize, after: Duration) {
        let steps_at = &mut self.controllers[cluster].as_mut().unwrap().steps_at;
        if steps_at.is_none_or(|at| self.now + after < at) {
            *steps_at = Some(self.now + after);
            self.schedule(after, Event::Step(cluster));
        }
    }

    fn step(&mut self, cluster: usize) {
        let now = self.clock(cluster);
        let Some(controller) = self.controllers[cluster].as_mut().filter(|it| it.steps_at == Some(self.now))
        else {
            return;
        };
        controller.steps_at = None;
        let (home, Outcome { at_home, on_workers, wake_at, .. }) =
            (controller.home, controller.machine.step(now));
        self.carry_out(home, at_home);
        for order in on_workers {
            self.reach_worker(order);
        }
        if let Some(at) = wake_at {
            self.step_in(cluster, at.saturating_duration_since(now.steady) + Duration::from_millis(1));
        }
    }

    fn reach_worker(&mut self, order: WorkerOrder) {
        let (WorkerOrder::Dial { cluster, .. }
        | WorkerOrder::HangUp(cluster)
        | WorkerOrder::Relay(cluster, _)) = &order;
        let server = CLUSTERS.iter().position(|name| *name == cluster.name()).unwrap();
        let open =
            self.connections.iter().position(|it| it.open && (it.host, it.server) == (MANAGER, server));
        match order {
            WorkerOrder::Dial { cluster, link, .. } => {
                self.connections.push(Connection::new(MANAGER, server, Some((cluster, link))))
            }
            WorkerOrder::HangUp(_) => {
                open.into_iter().for_each(|connection| self.connections[connection].open = false)
            }
            WorkerOrder::Relay(_, orders) => open.map_or((), |connection| self.carry_out(connection, orders)),
        }
    }

    pub fn tell(&mut self, connection: usize, signal: Signal) {
        let Connection { host, ref worker, open: true, .. } = self.connections[connection] else { return };
        let now = self.clock(host);
        let machine = &mut self.controllers[host].as_mut().unwrap().machine;
        match worker.clone() {
            Some((cluster, link)) => {
                machine.hear_worker(WorkerSignal { cluster, link, news: WorkerNews::Signal(signal) }, now)
            }
            None => machine.hear(signal, now),
        }
        let busy = self.up_to(5);
        self.step_in(host, busy);
    }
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
        "/status/active",
        "/status/nominatedClusterNames",
        "/status/placement",
    ];
    let facts: Vec<_> = facts
        .iter()
        .filter_map(|it| Some(format!("{}={}", it.rsplit('/').next()?, value.pointer(it)?)))
        .collect();
    format!("{object}{} {} {}", if *gone { " gone" } else { "" }, facts.join(" "), conditions.join(" "))
}
