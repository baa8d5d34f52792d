//! Copies as much of an engine as a forecast needs. The engine waits while it is copied, so the copy is kept small.

use std::sync::Arc;

use foldhash::HashSet;

use super::Engine;
use crate::backfill::BackfillReservations;
use crate::config::{Config, GroupId};
use crate::workloads::{Head, ReservedInfo};
use crate::{Event, Instant, Name, Settings};

/// How many pending workloads are copied, from the fronts of all queues together.
const MAX_PENDING: usize = 5_000;
const MIN_PENDING_PER_QUEUE: usize = 5;

pub struct PartialCopy {
    /// Has no hierarchy yet.
    config: Config,
    backfill: BackfillReservations,
    /// What is known of workers, of nodes, of recent usage and of budgets.
    events: Vec<Event>,
    reserved: Vec<Arc<ReservedInfo>>,
    pending: Vec<Head>,
}

impl Engine {
    pub(crate) fn partial_copy(&self, now: Instant) -> PartialCopy {
        let Config { settings, specs, interner, .. } = &self.config;
        let (settings, specs) = (Settings { block_admission: false, ..settings.clone() }, specs.clone());
        let samples = self.workloads.averages.samples();
        let usage = samples.map(|(id, sample)| Event::RecentUsage(id.clone(), sample.clone()));
        let of_users = self.workloads.user_averages.samples();
        let usage =
            usage.chain(of_users.map(|(user, sample)| Event::RecentUserUsage(user.clone(), sample.clone())));
        let budgets = self.workloads.rules.budgets.spending(now).flat_map(|(name, spec, spending)| {
            [Event::Budget(name.clone(), Some(spec.clone())), Event::BudgetSpent(name.clone(), spending)]
        });
        PartialCopy {
            config: Config { settings, specs, interner: interner.clone(), ..Config::default() },
            backfill: self.backfill.clone(),
            events: self.accounts.capacity.to_events().chain(usage).chain(budgets).collect(),
            reserved: self.workloads.reserved.all().cloned().collect(),
            pending: self.fronts_of_queues(),
        }
    }

    /// Returns the pending workloads to copy. Short queues are copied whole, and long queues share what that leaves.
    fn fronts_of_queues(&self) -> Vec<Head> {
        let pending = &self.workloads.pending;
        let lengths =
            self.config.hierarchy.queues().map(|queue| (pending.count_in(&queue.name), &queue.name));
        let mut queues: Vec<_> = lengths.filter(|(length, _)| *length > 0).collect();
        queues.sort_unstable();
        let mut heads = Vec::new();
        for (index, (_, queue)) in queues.iter().enumerate() {
            let count =
                (MAX_PENDING.saturating_sub(heads.len()) / (queues.len() - index)).max(MIN_PENDING_PER_QUEUE);
            heads.extend(pending.in_order(queue).take(count).filter_map(|workload| pending.get(workload)));
        }
        heads
    }

    /// Returns each copied workload and worker where the worker refuses the workload in spite of its free quota.
    pub(crate) fn unexpected_refusals<'a>(&'a self, copy: &'a PartialCopy) -> HashSet<(Name, Name)> {
        let pairs = |head: &'a Head| {
            let workers = self.accounts.capacity.unreliable_workers(&head.shape);
            workers.map(|worker| (head.name().clone(), worker.clone()))
        };
        copy.pending.iter().flat_map(pairs).collect()
    }

    /// Returns each queue with its scheduling group, unless that group shares workers with other groups.
    pub(crate) fn isolated_groups(&self) -> impl Iterator<Item = (Name, GroupId)> {
        let isolated =
            self.config.hierarchy.queues().filter(|queue| !self.config.hierarchy.has_fleet(queue.group));
        isolated.map(|queue| (queue.name.clone(), queue.group))
    }
}

impl PartialCopy {
    /// Returns an engine that counts the workloads with quota, those workloads from the oldest on, and the pending
    /// workloads, which the engine has yet to be told of.
    pub fn restore(self) -> (Engine, Vec<Arc<ReservedInfo>>, Vec<Head>) {
        let Self { config, backfill, events, mut reserved, pending } = self;
        let mut engine = Engine { config, backfill, ..Engine::default() };
        events.into_iter().for_each(|event| engine.apply(event));
        engine.build_hierarchy();
        reserved.sort_by(|a, b| (a.state.reserved_at, &a.name).cmp(&(b.state.reserved_at, &b.name)));
        for workload in &reserved {
            engine.count(workload, 1);
            engine.workloads.reserved.insert(workload.clone());
        }
        (engine, reserved, pending)
    }
}
