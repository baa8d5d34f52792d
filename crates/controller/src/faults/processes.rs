//! The controllers' processes: one in each cluster, and perhaps a standby for the manager's.

use std::time::Duration;

use prometheus::Registry;
use roadstead_model::cluster::{IoEvent, Key};

use super::network::Connection;
use super::world::{CLUSTERS, Event, MANAGER, World};
use crate::io::{Command, Input, WorkerConnection, WorkerEvent};
use crate::machine::Machine;

/// The longest that a standby takes to get the Lease.
const FAILOVER_MILLIS: u64 = 15_000;

pub struct Process<'a> {
    pub machine: Machine<'a>,
    cluster: usize,
    pub leads: bool,
    /// Its connection to its own API server.
    home: usize,
    steps_at: Option<Duration>,
}

impl<'a> World<'a> {
    fn find_process(&self, cluster: usize, leads: bool) -> Option<usize> {
        self.processes
            .iter()
            .position(|it| it.as_ref().is_some_and(|it| (it.cluster, it.leads) == (cluster, leads)))
    }

    pub fn leader(&self, cluster: usize) -> Option<&Process<'a>> {
        self.processes[self.find_process(cluster, true)?].as_ref()
    }

    pub fn is_up(&self, cluster: usize) -> bool {
        self.leader(cluster).is_some()
    }

    /// It leads unless another is there first.
    pub fn start_process(&mut self, cluster: usize) {
        let (name, now, number) = (CLUSTERS[cluster].into(), self.clock(cluster), self.processes.len());
        let mut machine = Machine::new(self.config, name, &Registry::new(), now).unwrap();
        let leads = self.find_process(cluster, true).or(self.find_process(cluster, false)).is_none();
        if leads {
            machine.handle(Input::Elected { catch_up: false }, now);
        }
        self.processes.push(Some(Process {
            machine,
            cluster,
            leads,
            home: self.connections.len(),
            steps_at: None,
        }));
        self.connections.push(Connection::new(number, cluster, cluster, None));
        self.step_in(number, Duration::ZERO);
    }

    pub fn crash(&mut self, cluster: usize, downtime: Duration) {
        let Some(number) = self.find_process(cluster, true) else { return };
        self.hang_up(number);
        self.processes[number] = None;
        self.schedule(downtime, Event::Start(cluster));
        let failover = self.up_to(FAILOVER_MILLIS).mul_f64(self.dice.f64().powi(3));
        self.schedule(failover, Event::Elect(cluster));
    }

    pub fn elect(&mut self, cluster: usize) {
        let Some(number) = self.find_process(cluster, false).filter(|_| !self.is_up(cluster)) else { return };
        let now = self.clock(cluster);
        let process = self.processes[number].as_mut().unwrap();
        process.leads = true;
        process.machine.handle(Input::Elected { catch_up: true }, now);
        self.audit.count("a new leader", number);
        self.step_in(number, Duration::ZERO);
    }

    fn hang_up(&mut self, process: usize) {
        self.connections.iter_mut().filter(|it| it.process == process).for_each(|it| it.open = false);
    }

    fn step_in(&mut self, process: usize, after: Duration) {
        let steps_at = &mut self.processes[process].as_mut().unwrap().steps_at;
        if steps_at.is_none_or(|at| self.now + after < at) {
            *steps_at = Some(self.now + after);
            self.schedule(after, Event::Step(process));
        }
    }

    pub fn step(&mut self, number: usize) {
        let Some(mut process) = self.processes[number].take_if(|it| it.steps_at == Some(self.now)) else {
            return;
        };
        let (cluster, now) = (process.cluster, self.clock(process.cluster));
        if process.machine.is_rewound() {
            self.say(cluster, || "loads afresh".into());
            self.hang_up(number);
            process =
                Process { machine: process.machine.reload(now), home: self.connections.len(), ..process };
            self.connections.push(Connection::new(number, cluster, cluster, None));
        }
        let (home, commands) = (process.home, process.machine.step(now));
        let wake_at = process.machine.wake_at(now);
        self.processes[number] = Some(Process { steps_at: None, ..process });
        for command in commands {
            self.execute(number, home, command);
        }
        if let Some(at) = wake_at {
            self.step_in(number, at.saturating_duration_since(now.steady) + Duration::from_millis(1));
        }
    }

    /// The simulator runs no background tasks and no webhooks.
    fn execute(&mut self, process: usize, home: usize, command: Command) {
        let server = |cluster: &Key| CLUSTERS.iter().position(|name| *name == cluster.name()).unwrap();
        let open = |cluster| {
            self.connections
                .iter()
                .position(|it| it.open && (it.process, it.server) == (process, server(cluster)))
        };
        match command {
            Command::Home(commands) => self.carry_out(home, commands),
            Command::Worker(cluster, commands) => {
                open(&cluster).map_or((), |connection| self.carry_out(connection, commands))
            }
            Command::Connect(WorkerConnection { cluster, id }, _) => self.connections.push(Connection::new(
                process,
                MANAGER,
                server(&cluster),
                Some((cluster, id)),
            )),
            Command::Disconnect(cluster) => {
                open(&cluster).into_iter().for_each(|connection| self.connections[connection].open = false)
            }
            Command::Run(_) | Command::PublishRoutes(_) | Command::PublishScope(_) => {}
        }
    }

    pub fn tell(&mut self, connection: usize, signal: IoEvent) {
        let Connection { process, host, ref worker, open: true, .. } = self.connections[connection] else {
            return;
        };
        let now = self.clock(host);
        let machine = &mut self.processes[process].as_mut().unwrap().machine;
        let input = match worker.clone() {
            Some((cluster, id)) => Input::Worker(WorkerConnection { cluster, id }, WorkerEvent::Io(signal)),
            None => Input::Home(signal),
        };
        machine.handle(input, now);
        let busy = self.up_to(5);
        self.step_in(process, busy);
    }
}
