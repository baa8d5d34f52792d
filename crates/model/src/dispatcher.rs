//! How the workers are chosen to which a Workload is offered. Only this file tells the strategies apart.

use jiff::SignedDuration;
use roadstead_api::config::MultiKueue;
use roadstead_api::policy::{Dispatcher, FleetPolicySpec};
use roadstead_engine::Name;

/// How long the incremental dispatcher waits before it nominates more workers.
pub const ROUND: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Copy)]
pub struct DispatchStrategy {
    dispatcher: Dispatcher,
    /// How many more workers the incremental dispatcher nominates in each round.
    step_size: usize,
}

impl DispatchStrategy {
    pub fn new(policy: Option<&FleetPolicySpec>, config: &MultiKueue) -> Self {
        let dispatcher = policy.and_then(|policy| policy.dispatcher).unwrap_or(config.dispatcher());
        Self { dispatcher, step_size: config.step_size() }
    }

    /// True if a Workload may be offered to several workers, and goes to the first that admits it, as under Kueue.
    /// Otherwise the engine chooses one worker as it reserves quota.
    pub fn workers_compete(self) -> bool {
        self.dispatcher != Dispatcher::Best
    }

    /// True if another controller writes `status.nominatedClusterNames`. That controller may name any worker at all.
    pub fn is_external(self) -> bool {
        self.dispatcher == Dispatcher::External
    }

    /// Returns which of the `eligible` workers compete for a Workload after this many whole `rounds`. `nominated` is
    /// what the Workload's status lists now.
    pub fn competitors(self, eligible: &[Name], nominated: &[String], rounds: usize) -> Vec<String> {
        let eligible = eligible.iter().map(ToString::to_string);
        match self.dispatcher {
            Dispatcher::External => eligible.filter(|name| nominated.contains(name)).collect(),
            Dispatcher::Incremental => {
                eligible.take(self.step_size.saturating_mul(rounds.saturating_add(1))).collect()
            }
            Dispatcher::AllAtOnce | Dispatcher::Best => eligible.collect(),
        }
    }
}
