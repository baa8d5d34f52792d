//! The whole controller as a state machine. Signals and the time go in; orders and the next wake-up come out.

use std::time::{Duration, Instant};

use indexmap::IndexSet;
use prometheus::Registry;
use roadstead_api::config::Configuration;
use roadstead_api::keys;
use roadstead_engine::{Forecast, Snapshot};
use roadstead_model::cluster::{
    ApiError, Command, Connection, Health, Incomplete, IoEvent, Kind, Notification, Now, ObjectRef, WorkQueue,
};

use super::reconcilers::Reconcilers;
use crate::coverage::{Coverage, NewPod, Uncovered};
use crate::jobs::{Jobs, Scope, WatchDiff};
use crate::multikueue::{Errand, ManagerView, MultiKueue, Tidings, WorkerOrder, WorkerSignal};
use crate::pilots::{Inspection, Pilots};
use crate::views::StateView;
use crate::workloads::{Routes, Scheduler};

/// How long the first decisions wait for workers that are still being connected to. Without that, the
/// quickest would get every job, and quota that was held for a preemptor on another would be given away.
const FOR_WORKERS: Duration = Duration::from_secs(3);

/// How long start-up waits for a kind of job that may fail alone, once all the rest is loaded.
const FOR_DISPENSABLE_KINDS: Duration = Duration::from_secs(3);

pub struct Machine<'a> {
    link: Connection,
    parts: Reconcilers<'a>,
    work_queue: WorkQueue,
    stage: Stage,
    /// The scope, if it has changed since it was last taken.
    scope: Option<Scope>,
    /// Whether a LocalQueue named `default` has changed since the scope was worked out.
    defaults_changed: bool,
    in_touch: bool,
    leads: bool,
    /// Until when it waits for the kinds that may fail alone, once it waits for nothing else.
    patient_until: Option<Instant>,
    /// The kinds whose watches had not caught up at the latest step.
    behind: Vec<Kind>,
    is_rewound: bool,
    /// What a standby has left for its first pass.
    backlog: IndexSet<ObjectRef>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// Nothing is decided before every existing admission is counted.
    Loading,
    /// It keeps up with everything, and decides nothing.
    StandingBy,
    Connecting {
        until: Instant,
    },
    Running,
}

/// What a step leaves to be done.
pub struct Outcome {
    pub at_home: Vec<Command>,
    pub on_workers: Vec<WorkerOrder>,
    pub errands: Vec<Errand>,
    pub readings: Vec<Inspection>,
    /// The first once everything is loaded, and any later one as it comes about.
    pub scope: Option<Scope>,
    /// What to make a forecast from. There is no other until `hear_forecast`.
    pub snapshot: Option<Snapshot>,
    pub wake_at: Option<Instant>,
}

impl<'a> Machine<'a> {
    /// `home` identifies this cluster to its workers.
    pub fn new(
        config: &'a Configuration,
        home: String,
        routes: Routes,
        registry: &Registry,
        now: Now,
    ) -> prometheus::Result<Self> {
        let scheduler = Scheduler::new(config, routes, registry)?;
        Ok(Self::loading(Reconcilers::new(config, scheduler, MultiKueue::new(config, home)), now))
    }

    fn loading(parts: Reconcilers<'a>, now: Now) -> Self {
        let sources = Scheduler::sources()
            .chain(Jobs::sources(parts.config))
            .chain(MultiKueue::sources(parts.config))
            .chain([Coverage::source(parts.config), Pilots::source()]);
        Self {
            link: Connection::open(sources, now),
            parts,
            work_queue: WorkQueue::default(),
            stage: Stage::Loading,
            scope: None,
            defaults_changed: false,
            in_touch: false,
            leads: false,
            patient_until: None,
            behind: Vec::new(),
            is_rewound: false,
            backlog: IndexSet::new(),
        }
    }

    /// Whether the store has gone back in time. All that is known is then void: the machine must not step again, and
    /// is to be replaced by `afresh`, with new connections.
    pub fn is_rewound(&self) -> bool {
        self.is_rewound
    }

    pub fn afresh(self, now: Now) -> Self {
        let Reconcilers { config, scheduler, fleet, .. } = self.parts;
        let parts = Reconcilers::new(config, scheduler.afresh(config), fleet.after_restore(config, now));
        Self { leads: self.leads, ..Self::loading(parts, now) }
    }

    /// Makes it the leader. With `catch_up`, others may have written since it began to load. Its watches may then lag
    /// behind their last admissions, and a Workload whose job it had not seen would be ended.
    pub fn promote(&mut self, catch_up: bool) {
        (self.leads, self.patient_until) = (true, None);
        if catch_up {
            let jobs = self.parts.jobs.catalog.kinds().map(|kind| kind.kind());
            self.behind = jobs.chain([Kind::WORKLOAD, Kind::JOB_POD]).collect();
            self.behind.iter().for_each(|kind| self.link.catch_up(*kind));
            self.follow_access();
        }
    }

    /// Has the next step save what only this process knows, before it stops.
    pub fn save_all(&mut self, now: Now) {
        self.parts.scheduler.save_all(now.time);
    }

    pub fn is_saved(&self) -> bool {
        self.parts.scheduler.is_saved()
    }

    /// Acts on all that it has heard since the last step.
    pub fn step(&mut self, now: Now) -> Outcome {
        self.follow_scope();
        let Reconcilers { scheduler, nodes, provisioning, .. } = &mut self.parts;
        nodes.follow(&mut self.link, scheduler, &mut self.work_queue);
        provisioning.follow(&mut self.link, scheduler, &mut self.work_queue);
        if self.behind.extract_if(.., |kind| !self.link.is_behind(*kind)).count() > 0 {
            self.follow_access();
        }
        if self.stage == Stage::Loading && self.is_complete(now) {
            self.stage = Stage::StandingBy;
        }
        if self.stage == Stage::StandingBy {
            self.stand_by(now);
        }
        if let Stage::Connecting { until } = self.stage
            && (self.parts.fleet.connect(now) || until <= now.steady)
        {
            self.parts.scheduler.start(now.time);
            self.stage = Stage::Running;
        }
        if self.stage == Stage::Running {
            self.parts.pass(&mut self.work_queue, &mut self.link.writer, now);
            // After a break, the first watches to return may show a restored store before the others tell of it.
            let is_settled = self.link.incomplete() < Some(Incomplete::RequiredKinds);
            self.parts.write_to_workers(is_settled, now);
        }
        Outcome {
            at_home: self.link.take_commands(),
            on_workers: self.parts.fleet.take_orders(),
            errands: self.parts.fleet.take_errands(&self.parts.scheduler, now),
            readings: self.parts.pilots.take_readings(),
            scope: self.scope.take_if(|_| matches!(self.stage, Stage::StandingBy | Stage::Running)),
            snapshot: (self.stage == Stage::Running)
                .then(|| self.parts.scheduler.begin_forecast(now.time))
                .flatten(),
            wake_at: self.wake_at(now),
        }
    }

    /// Whether it has seen enough to decide. The Workloads of a kind that cannot be listed keep what they have.
    fn is_complete(&mut self, now: Now) -> bool {
        match self.link.incomplete() {
            None => true,
            Some(Incomplete::RequiredKinds) => false,
            Some(Incomplete::DispensableKinds) => {
                *self.patient_until.get_or_insert(now.steady + FOR_DISPENSABLE_KINDS) <= now.steady
            }
        }
    }

    fn stand_by(&mut self, now: Now) {
        if self.leads && self.is_complete(now) {
            self.work_queue.extend(std::mem::take(&mut self.backlog));
            self.stage = Stage::Connecting { until: now.steady + FOR_WORKERS };
            return;
        }
        let touched = self.work_queue.take(now.time);
        if touched
            .iter()
            .any(|it| [Kind::LOCAL_QUEUE, Kind::CLUSTER_QUEUE, Kind::ADMISSION_CHECK].contains(&it.kind))
        {
            self.parts.scheduler.publish_routes();
        }
        for object in touched {
            self.parts.coverage.expire(&object.key, now.time);
            match self.parts.has_work_for(&object) {
                true => self.backlog.insert(object),
                false => self.backlog.swap_remove(&object),
            };
        }
    }

    /// All that it knows, once it has decided on everything that it loaded.
    pub fn view(&self, now: Now) -> Option<StateView<'_>> {
        (self.stage == Stage::Running).then(|| self.parts.view(&self.link.writer, now))
    }

    /// Watches the kinds of job that there are now.
    fn follow_scope(&mut self) {
        let turnover = self.parts.jobs.refresh_kinds(&mut self.work_queue);
        if std::mem::take(&mut self.defaults_changed) || turnover.is_some() {
            let scope = Scope::new(self.parts.config, &self.parts.jobs.catalog, self.parts.scheduler.cache());
            let WatchDiff { dropped, added } = turnover.unwrap_or_default();
            for kind in dropped {
                self.link.stop_watching(kind);
            }
            for kind in added {
                self.link.watch(scope.source(kind.kind()));
            }
            let Reconcilers { coverage, jobs, config, .. } = &mut self.parts;
            coverage.follow_children(&mut self.link, &jobs.catalog, config, &mut self.work_queue);
            self.scope = Some(scope);
        }
    }

    fn wake_at(&self, now: Now) -> Option<Instant> {
        match self.stage {
            Stage::Loading | Stage::StandingBy => self.patient_until.filter(|at| now.steady < *at),
            Stage::Connecting { until } => Some(until),
            Stage::Running => {
                let alarm = self.work_queue.wake_at().into_iter().chain(self.parts.scheduler.wake_at()).min();
                let pauses = [self.link.writer.wake_at(), self.parts.fleet.wake_at()];
                pauses.into_iter().flatten().chain(alarm.map(|at| now.steady_at(at))).min()
            }
        }
    }

    /// Whether a pod that is being created may start. A standby answers too, from its own watches.
    pub fn admit_pod(&mut self, pod: NewPod, now: Now) -> Option<Result<(), Uncovered>> {
        (self.stage != Stage::Loading)
            .then(|| self.parts.admit_pod(pod, &self.link.writer, now.time, &mut self.work_queue))
    }

    pub fn hear_worker(&mut self, signal: WorkerSignal, now: Now) {
        let Reconcilers { scheduler, jobs, fleet, .. } = &mut self.parts;
        fleet.receive(signal, ManagerView { scheduler, jobs }, now, &mut self.work_queue);
    }

    pub fn hear_tidings(&mut self, tidings: Tidings, now: Now) {
        self.parts.fleet.hear(tidings, now, &mut self.work_queue);
    }

    pub fn hear_reading(&mut self, reading: Inspection, text: Result<String, String>, now: Now) {
        self.parts.pilots.hear(reading, text, now.time, &mut self.work_queue);
    }

    pub fn hear_forecast(&mut self, forecast: Forecast, took: Duration, now: Now) {
        self.parts.scheduler.finish_forecast(forecast, took, now.time);
    }

    pub fn hear(&mut self, signal: IoEvent, now: Now) {
        let Some(news) = self.link.receive(signal, now).filter(|_| !self.is_rewound) else { return };
        match news {
            Notification::Changed(kind, change) => {
                self.defaults_changed |=
                    kind == Kind::LOCAL_QUEUE && change.key().name() == keys::DEFAULT_QUEUE;
                return self.parts.observe(kind, change, now.time, &mut self.work_queue);
            }
            Notification::Failed(failure) => {
                return self.parts.write_failed(
                    &failure,
                    &mut self.link.writer,
                    now.time,
                    &mut self.work_queue,
                );
            }
            Notification::DryRunPassed(job) => return self.parts.jobs.dry_run_passed(&job),
            Notification::Rewound => {
                tracing::warn!(
                    "the cluster's store has gone back in time, as after a restore: loading afresh"
                );
                self.is_rewound = true;
            }
            Notification::Health(Health::Down(problem)) => {
                self.in_touch = false;
                tracing::warn!(problem, "lost touch with the API server");
            }
            Notification::Health(Health::Live) if !self.in_touch => {
                self.in_touch = true;
                tracing::info!("in touch with the API server");
            }
            Notification::Health(_) | Notification::Access => {}
        }
        self.follow_access();
    }

    fn follow_access(&mut self) {
        let lagging = Err(ApiError::unavailable("its watch has not caught up yet"));
        for (kind, access) in self.link.access() {
            let access = if access.is_ok() && self.link.is_behind(kind) { &lagging } else { access };
            self.parts.set_access(kind, access, &mut self.work_queue);
        }
    }
}
