//! Runs the controllers' processes, as the runtime would: one in each cluster, and perhaps a standby for the manager.

use std::time::Duration;

use prometheus::Registry;
use roadstead_model::cluster::{IoEvent, Key};

use super::network::Connection;
use super::world::{CLUSTERS, Event, MANAGER, World};
use crate::io::{Command, Input, WorkerEvent};
use crate::machine::Machine;

/// The longest that a standby takes to get the Lease.
const FAILOVER_MILLIS: u64 = 15_000;

pub struct Process<'a> {
    pub machine: Machine<'a>,
    cluster: usize,
    is_leader: bool,
    /// The connection to the process's own API server.
    home: usize,
    steps_at: Option<Duration>,
}

impl<'a> World<'a> {
    fn find_process(&self, cluster: usize, is_leader: bool) -> Option<usize> {
        let is_wanted = |process: &Process| process.cluster == cluster && process.is_leader == is_leader;
        self.processes.iter().position(|process| process.as_ref().is_some_and(is_wanted))
    }

    pub fn leader(&self, cluster: usize) -> Option<&Process<'a>> {
        self.processes[self.find_process(cluster, true)?].as_ref()
    }

    /// Starts a process, which becomes the leader unless the cluster has another process.
    pub fn start_process(&mut self, cluster: usize) {
        let (name, now, id) = (CLUSTERS[cluster].into(), self.clock(cluster), self.processes.len());
        let mut machine = Machine::new(self.config, name, &Registry::new(), now).unwrap();
        let is_leader = self.find_process(cluster, true).or(self.find_process(cluster, false)).is_none();
        if is_leader {
            machine.handle(Input::Elected { catch_up: false }, now);
        }
        let home = self.connections.len();
        self.processes.push(Some(Process { machine, cluster, is_leader, home, steps_at: None }));
        self.connections.push(Connection::new(id, cluster, cluster, None));
        self.step_after(id, Duration::ZERO);
    }

    pub fn crash(&mut self, cluster: usize, downtime: Duration) {
        let Some(id) = self.find_process(cluster, true) else { return };
        self.close_connections(id);
        self.processes[id] = None;
        self.schedule(downtime, Event::StartProcess { cluster });
        let failover = self.millis_up_to(FAILOVER_MILLIS).mul_f64(self.rng.f64().powi(3));
        self.schedule(failover, Event::Elect { cluster });
    }

    pub fn elect(&mut self, cluster: usize) {
        let (None, Some(id)) = (self.leader(cluster), self.find_process(cluster, false)) else { return };
        let now = self.clock(cluster);
        let process = self.processes[id].as_mut().unwrap();
        process.is_leader = true;
        process.machine.handle(Input::Elected { catch_up: true }, now);
        self.audit.count("a new leader", id);
        self.step_after(id, Duration::ZERO);
    }

    fn close_connections(&mut self, process: usize) {
        self.connections
            .iter_mut()
            .for_each(|connection| connection.is_open &= connection.process != process);
    }

    /// Schedules a step of a process, unless one is due sooner.
    fn step_after(&mut self, process: usize, after: Duration) {
        let steps_at = &mut self.processes[process].as_mut().unwrap().steps_at;
        if steps_at.is_none_or(|at| self.now + after < at) {
            *steps_at = Some(self.now + after);
            self.schedule(after, Event::Step { process });
        }
    }

    pub fn step(&mut self, id: usize) {
        let Some(mut process) = self.processes[id].take_if(|process| process.steps_at == Some(self.now))
        else {
            return;
        };
        let (cluster, now) = (process.cluster, self.clock(process.cluster));
        if process.machine.is_rewound() {
            self.trace(cluster, || "reloads".into());
            self.close_connections(id);
            process.machine = process.machine.reload(now);
            process.home = self.connections.len();
            self.connections.push(Connection::new(id, cluster, cluster, None));
        }
        let (home, commands) = (process.home, process.machine.step(now));
        let wake_at = process.machine.wake_at(now);
        self.processes[id] = Some(Process { steps_at: None, ..process });
        for command in commands {
            self.execute(id, home, command);
        }
        if let Some(at) = wake_at {
            self.step_after(id, at.saturating_duration_since(now.steady) + Duration::from_millis(1));
        }
    }

    /// Carries out a command. The simulator runs no background tasks and no webhooks.
    fn execute(&mut self, process: usize, home: usize, command: Command) {
        let server = |cluster: &Key| CLUSTERS.iter().position(|name| *name == cluster.name()).unwrap();
        let find = |cluster| {
            let leads_there =
                |to: &Connection| to.is_open && to.process == process && to.server == server(cluster);
            self.connections.iter().position(leads_there)
        };
        match command {
            Command::Home(commands) => self.send_commands(home, commands),
            Command::Worker(cluster, commands) => {
                find(&cluster).map_or((), |connection| self.send_commands(connection, commands))
            }
            Command::Connect(worker, _) => {
                let server = server(&worker.cluster);
                self.connections.push(Connection::new(process, MANAGER, server, Some(worker)));
            }
            Command::Disconnect(cluster) => {
                find(&cluster).map_or((), |connection| self.connections[connection].is_open = false)
            }
            Command::Run(_) | Command::PublishRoutes(_) | Command::PublishScope(_) => {}
        }
    }

    /// Gives an event to the process at the near end of a connection, if the connection is open.
    pub fn notify(&mut self, connection: usize, event: IoEvent) {
        let Connection { process, client, ref worker, is_open: true, .. } = self.connections[connection]
        else {
            return;
        };
        let input = match worker.clone() {
            Some(worker) => Input::Worker(worker, WorkerEvent::Io(event)),
            None => Input::Home(event),
        };
        let now = self.clock(client);
        self.processes[process].as_mut().unwrap().machine.handle(input, now);
        let delay = self.millis_up_to(5);
        self.step_after(process, delay);
    }
}
