//! The whole controller as a state machine. [`Input`]s and the time go in, and [`Command`]s come out.
//!
//! The runtime calls [`Machine::handle`] for every input that has arrived, and then [`Machine::step`] once. It steps
//! again after the next input, or at [`Machine::wake_at`]. The fault simulator drives the same machine in virtual time.

use std::time::{Duration, Instant};

use indexmap::IndexSet;
use prometheus::Registry;
use roadstead_api::config::Configuration;
use roadstead_model::cluster::{
    ApiError, Connection, Health, Incomplete, IoEvent, Kind, Notification, Now, ObjectRef,
};

use crate::coverage::{NewPod, Uncovered};
use crate::io::{Command, Input};
use crate::metrics::Metrics;
use crate::multikueue::MultiKueue;
use crate::reconcilers::{Context, ManagerView, Reconcilers};
use crate::site_policies::NewJob;
use crate::views::StateView;

/// How long the first pass waits for workers that are still being connected to. Without this wait the quickest worker
/// would get every job, and quota that was kept for a preemptor on another worker would be given away.
const WAIT_FOR_WORKERS: Duration = Duration::from_secs(3);

/// How long start-up waits for the *dispensable* kinds, whose watches may fail without stopping the controller.
const WAIT_FOR_DISPENSABLE_KINDS: Duration = Duration::from_secs(3);

pub struct Machine<'a> {
    connection: Connection,
    reconcilers: Reconcilers<'a>,
    stage: Stage,
    is_connected: bool,
    is_leader: bool,
    /// When the wait for the dispensable kinds ends. It is set once nothing else is waited for.
    dispensable_deadline: Option<Instant>,
    /// The kinds whose watches had not caught up at the latest step.
    lagging: Vec<Kind>,
    is_rewound: bool,
    /// The objects that a standby has left for its first pass.
    backlog: IndexSet<ObjectRef>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// Nothing is decided before every existing admission is counted.
    Loading,
    /// The replica follows every change, and decides nothing.
    StandingBy,
    ConnectingToWorkers {
        until: Instant,
    },
    Running,
}

impl<'a> Machine<'a> {
    /// `cluster_id` identifies this cluster to its workers.
    pub fn new(
        config: &'a Configuration,
        cluster_id: String,
        registry: &Registry,
        now: Now,
    ) -> prometheus::Result<Self> {
        let metrics = Metrics::register(registry, config)?;
        Ok(Self::loading(config, MultiKueue::new(config, cluster_id), metrics, now))
    }

    fn loading(config: &'a Configuration, multikueue: MultiKueue, metrics: Metrics, now: Now) -> Self {
        Self {
            connection: Connection::open(Reconcilers::sources(config), now),
            reconcilers: Reconcilers::new(config, multikueue, metrics),
            stage: Stage::Loading,
            is_connected: false,
            is_leader: false,
            dispensable_deadline: None,
            lagging: Vec::new(),
            is_rewound: false,
            backlog: IndexSet::new(),
        }
    }

    /// True if the API server's store has gone back in time, as after a restore. Nothing that the machine knows is valid
    /// then. It must not step again, and has to be replaced by `reload`, with new connections.
    pub fn is_rewound(&self) -> bool {
        self.is_rewound
    }

    /// Returns a machine that has loaded nothing yet, and goes on counting in the same metrics.
    pub fn reload(self, now: Now) -> Self {
        let Reconcilers { config, multikueue, metrics, .. } = self.reconcilers;
        let fresh = Self::loading(config, multikueue.after_restore(config, now), metrics, now);
        Self { is_leader: self.is_leader, ..fresh }
    }

    pub fn handle(&mut self, input: Input, now: Now) {
        let Reconcilers { jobs, multikueue, pilots, queues, scheduler, usage, budgets, work_queue, .. } =
            &mut self.reconcilers;
        let context = &mut Context { home: ManagerView { scheduler, jobs }, now, work_queue };
        match input {
            Input::Home(event) => self.handle_home(event, now),
            Input::Worker(connection, event) => multikueue.handle_worker_event(connection, event, context),
            Input::Prefiltered(request, result) => multikueue.prefiltered(request, result, context),
            Input::DependenciesSynced(sync, result) => multikueue.dependencies_synced(sync, result, context),
            Input::PilotInspected(inspection, text) => pilots.inspected(inspection, text, context),
            Input::Forecasted(forecast, took) => queues.finish_forecast(forecast, took, context),
            Input::Elected { catch_up } => self.become_leader(catch_up),
            Input::Stopping => {
                usage.save_all(now.time);
                budgets.save_all(now.time);
            }
        }
    }

    fn handle_home(&mut self, event: IoEvent, now: Now) {
        let Some(notification) = self.connection.receive(event, now).filter(|_| !self.is_rewound) else {
            return;
        };
        match notification {
            Notification::Changed(kind, change) => return self.reconcilers.observe(kind, change, now.time),
            Notification::Failed(failure) => {
                return self.reconcilers.write_failed(&failure, &mut self.connection.writer, now.time);
            }
            Notification::DryRunPassed(job) => return self.reconcilers.jobs.dry_run_passed(&job),
            Notification::Rewound => {
                tracing::warn!(
                    "the cluster's store has gone back in time, as after a restore: reloading all state"
                );
                self.is_rewound = true;
            }
            Notification::Health(Health::Down(problem)) => {
                self.is_connected = false;
                tracing::warn!(problem, "lost the connection to the API server");
            }
            Notification::Health(Health::Live) if !self.is_connected => {
                self.is_connected = true;
                tracing::info!("connected to the API server");
            }
            Notification::Health(_) | Notification::Access => {}
        }
        self.sync_access();
    }

    /// With `catch_up`, the watches may lag behind the last leader's writes. An admission could then be missed, or a
    /// Workload be finished because its job has not been seen. So those watches have to catch up before the first pass.
    fn become_leader(&mut self, catch_up: bool) {
        (self.is_leader, self.dispensable_deadline) = (true, None);
        if catch_up {
            let jobs = self.reconcilers.jobs.catalog.kinds().map(|kind| kind.kind());
            self.lagging = jobs.chain([Kind::WORKLOAD, Kind::JOB_POD]).collect();
            self.lagging.iter().for_each(|kind| self.connection.catch_up(*kind));
            self.sync_access();
        }
    }

    /// Tells the reconcilers which kinds can be listed. A kind whose watch lags counts as one that cannot.
    fn sync_access(&mut self) {
        let lagging = Err(ApiError::unavailable("its watch has not caught up yet"));
        for (kind, access) in self.connection.access() {
            let access = if access.is_ok() && self.connection.is_behind(kind) { &lagging } else { access };
            self.reconcilers.set_access(kind, access);
        }
    }

    /// Acts on every input since the last step.
    pub fn step(&mut self, now: Now) -> Vec<Command> {
        self.reconcilers.sync_watches(&mut self.connection);
        if self.lagging.extract_if(.., |kind| !self.connection.is_behind(*kind)).count() > 0 {
            self.sync_access();
        }
        self.advance_stage(now);
        match self.stage {
            Stage::Loading => {}
            Stage::ConnectingToWorkers { .. } => self.reconcilers.apply_standby_invalidations(),
            Stage::StandingBy => self.stand_by(now),
            Stage::Running => self.reconcilers.pass(&mut self.connection, now),
        }
        let at_home = Command::Home(self.connection.take_commands());
        [at_home].into_iter().chain(self.reconcilers.take_commands(now)).collect()
    }

    fn advance_stage(&mut self, now: Now) {
        if self.stage == Stage::Loading && self.has_loaded(now) {
            self.stage = Stage::StandingBy;
        }
        if self.stage == Stage::StandingBy && self.is_leader && self.has_loaded(now) {
            self.reconcilers.work_queue.extend(std::mem::take(&mut self.backlog));
            self.stage = Stage::ConnectingToWorkers { until: now.steady + WAIT_FOR_WORKERS };
        }
        if let Stage::ConnectingToWorkers { until } = self.stage
            && (self.reconcilers.multikueue.connect_to_workers(now) || until <= now.steady)
        {
            self.reconcilers.start(now.time);
            self.stage = Stage::Running;
        }
    }

    /// True if enough is loaded to decide. The Workloads of a kind that cannot be listed keep the quota that they have.
    fn has_loaded(&mut self, now: Now) -> bool {
        match self.connection.incomplete() {
            None => true,
            Some(Incomplete::RequiredKinds) => false,
            Some(Incomplete::DispensableKinds) => {
                *self.dispensable_deadline.get_or_insert(now.steady + WAIT_FOR_DISPENSABLE_KINDS)
                    <= now.steady
            }
        }
    }

    /// Moves the work queue into the backlog, less the objects that are gone, so that a standby's memory stays bounded.
    fn stand_by(&mut self, now: Now) {
        self.reconcilers.apply_standby_invalidations();
        for object in self.reconcilers.work_queue.take_due(now.time) {
            self.reconcilers.coverage.expire(&object.key, now.time);
            match self.reconcilers.has_work_for(&object) {
                true => self.backlog.insert(object),
                false => self.backlog.swap_remove(&object),
            };
        }
    }

    /// Returns when to step again, even if no input arrives.
    pub fn wake_at(&self, now: Now) -> Option<Instant> {
        match self.stage {
            Stage::Loading | Stage::StandingBy => self.dispensable_deadline.filter(|at| now.steady < *at),
            Stage::ConnectingToWorkers { until } => Some(until),
            Stage::Running => {
                self.connection.writer.wake_at().into_iter().chain(self.reconcilers.wake_at(now)).min()
            }
        }
    }

    /// True once all usage that was due to be saved is stored.
    pub fn is_usage_saved(&self, now: Now) -> bool {
        let Reconcilers { usage, budgets, scheduler, .. } = &self.reconcilers;
        usage.is_saved() && budgets.is_saved(scheduler, now.time)
    }

    /// Answers whether one more job may wait in its queue. A standby answers too, from its own watches.
    pub fn admit_job(&mut self, job: NewJob, now: Now) -> Option<Result<(), String>> {
        (self.stage != Stage::Loading).then(|| self.reconcilers.admit_job(job, now.time))
    }

    /// Answers whether a pod that is being created may start. A standby answers too, from its own watches.
    pub fn admit_pod(&mut self, pod: NewPod, now: Now) -> Option<Result<(), Uncovered>> {
        (self.stage != Stage::Loading).then(|| self.reconcilers.admit_pod(pod, &self.connection.writer, now))
    }

    /// Returns a read-only view of the state, once the first pass has run.
    pub fn view(&self, now: Now) -> Option<StateView<'_>> {
        (self.stage == Stage::Running)
            .then(|| StateView::new(&self.reconcilers, &self.connection.writer, now))
    }
}
