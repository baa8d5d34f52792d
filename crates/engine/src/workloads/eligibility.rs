//! Puts each pending workload where the site's rules say that it belongs: in the order of its queue, among that queue's
//! opportunistic workloads, or among the ineligible ones.
//!
//! A workload is judged when it arrives, and again whenever it is about to be nominated. In between it may have become
//! ineligible unnoticed, which costs nothing. An ineligible workload is judged again only when its account is freed.

use super::pending::Partition;
use super::{Head, Workloads};
use crate::config::{Config, Queue, cluster_queue_of, counterpart_of};
use crate::rules::{Check, Eligibility};
use crate::{Ineligibility, Instant, Name, PendingReason};

impl Workloads {
    pub fn check<'a>(
        &'a self,
        queue: &'a Queue,
        head: &'a Head,
        config: &'a Config,
        now: Instant,
    ) -> Check<'a> {
        Check::new(&self.rules, config, queue, head, now)
    }

    /// Returns whether any rule could apply to a workload of this queue.
    pub fn is_ruled(&self, queue: &Queue, head: &Head) -> bool {
        queue.has_rules
            || !self.rules.budgets.is_empty()
            || head.shape.terms.reservation.is_some()
            || head.dependencies().is_some()
    }

    /// Judges a workload, and returns the queue to which it has moved, if it has moved in any way.
    pub fn classify(&mut self, workload: &str, config: &Config, now: Instant) -> Option<Name> {
        // The accounts count a deferred admission already, and its next pass judges it.
        let head = self.pending.get(workload).filter(|_| !self.rules.is_provisional(workload))?;
        let name = cluster_queue_of(self.pending.queue_of(workload)?);
        let Some(queue) = config.queue(name) else {
            return self.pending.move_to(&head, name.into(), Partition::Shared);
        };
        let head = head.with_default_time_limit(&queue.spec.rules);
        let eligibility = self.check(queue, &head, config, now).run();
        self.file(queue, &head, eligibility)
    }

    /// Judges the ineligible workloads that are like this one, oldest first, until one fails behind those before it.
    /// So a finished job lets in as many of its user's jobs as fit, however many wait. Returns the queues they went to.
    pub fn readmit(&mut self, first: &str, config: &Config, now: Instant) -> Vec<Name> {
        let queue = self.pending.queue_of(first).and_then(|name| config.queue(name));
        let Some((queue, partition)) = queue.zip(self.pending.partition_of(first).cloned()) else {
            return Vec::from_iter(self.classify(first, config, now));
        };
        let (mut next, mut queues) = (self.pending.get(first), Vec::new());
        for ahead in 0.. {
            let Some(head) = next else { break };
            let eligibility = self.check(queue, &head, config, now).behind(ahead).run();
            let is_last = matches!(eligibility, Eligibility::Ineligible(_));
            queues.extend(self.file(queue, &head, eligibility));
            next = self.pending.oldest_of(&head.shape, &partition).filter(|_| !is_last);
        }
        queues.dedup();
        queues
    }

    fn file(&mut self, queue: &Queue, head: &Head, eligibility: Eligibility) -> Option<Name> {
        match eligibility {
            Eligibility::Eligible => {
                self.pending.move_to(head, queue.name.clone(), Partition::in_queue(queue, head))
            }
            Eligibility::Opportunistic => {
                self.pending.move_to(head, counterpart_of(&queue.name), Partition::Opportunistic)
            }
            Eligibility::Ineligible(reason) => {
                let partition = match reason {
                    Ineligibility::Dependency(_) => Partition::Dependent(head.name().clone()),
                    _ => Partition::ineligible(head),
                };
                let moved = self.pending.move_to(head, queue.name.clone(), partition);
                self.pending.set_ineligible(head.name(), PendingReason::Ineligible(reason.into()));
                moved
            }
        }
    }
}
