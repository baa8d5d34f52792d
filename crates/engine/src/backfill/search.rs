//! Finds where and when one workload will fit, by letting the workloads before it complete in turn.

use std::sync::Arc;

use foldhash::HashSet;

use super::completions::{Completion, ExpectedCompletions, ExpectedEnd};
use super::{BackfillReservation, MILLIS_BEFORE_LAPSING, MILLIS_BEFORE_MOVING, PlannedStart};
use crate::capacity::{PlacementRequest, TargetCluster};
use crate::flavor_assigner::{FlavorAssignment, FlavorScope, assign_quota};
use crate::ledger::{Ledger, Mark};
use crate::preemption::Preemptor;
use crate::set_aside::{AppliesTo, Charge, SetAside, Withheld};
use crate::workloads::{Footprint, Head};
use crate::{Instant, Placement};

pub struct StartSearch<'s, 'c, 'l> {
    /// May not preempt, because a reservation waits for other workloads to end.
    workload: &'s Preemptor<'s>,
    ledger: &'s mut Ledger<'l>,
    running: &'s mut ExpectedCompletions<'c>,
    /// The reservations that are served earlier, in the order of their ends.
    ahead: Vec<Completion<'s>>,
    /// `running` and `ahead` merged, as far as the search has needed.
    merged: Vec<Completion<'s>>,
    merged_from_ahead: usize,
    /// For each completion that the ledger shows, the mark from before it.
    marks: Vec<Mark>,
}

/// What a search may choose from.
#[derive(Clone, Copy, Default)]
struct Options<'o> {
    flavors: FlavorScope<'o>,
    /// `None` means any cluster.
    targets: Option<&'o [TargetCluster]>,
    /// If set, only these nodes are considered.
    nodes: Option<&'o Placement>,
    /// Only workloads that have a time limit are expected to complete.
    only_limited: bool,
}

struct Found {
    footprint: Arc<Footprint>,
    /// How many completions free the footprint, if that is known.
    completions: Option<usize>,
    is_unusable: bool,
}

impl<'s, 'c: 's, 'l> StartSearch<'s, 'c, 'l> {
    pub fn new(
        workload: &'s Preemptor<'s>,
        ahead: &'s [PlannedStart],
        running: &'s mut ExpectedCompletions<'c>,
        ledger: &'s mut Ledger<'l>,
    ) -> Self {
        let completion = |PlannedStart { queue, ends_by, footprint, .. }: &'s PlannedStart| Completion {
            end: ends_by.map_or(ExpectedEnd::Last, ExpectedEnd::By),
            queue: *queue,
            footprint,
        };
        let mut ahead: Vec<_> = ahead.iter().map(completion).collect();
        ahead.sort_by_key(|completion| completion.end);
        Self { workload, ledger, running, ahead, merged: Vec::new(), merged_from_ahead: 0, marks: Vec::new() }
    }

    /// Plans the workload's start, and leaves the ledger as it was. Unless the reservation `may_move`, only the flavors
    /// and the placement of the `old` reservation are considered. What is kept `beside` the workload is never freed.
    pub fn plan(
        mut self,
        head: &Head,
        old: Option<&BackfillReservation>,
        may_move: bool,
        beside: &[SetAside],
    ) -> Option<PlannedStart> {
        let present = self.ledger.mark();
        self.ledger.set_aside(beside);
        self.ahead.iter().for_each(|reserved| self.ledger.add(reserved.queue, reserved.footprint));
        let found = if may_move { self.find_best(old) } else { old.and_then(|old| self.find_again(old)) };
        let found = found.or_else(|| self.stay_on_unusable_worker(old?, MILLIS_BEFORE_LAPSING));
        let planned = found.map(|found| self.planned_start(head, found, beside, present));
        self.ledger.rewind(present);
        planned
    }

    /// Finds the earliest start that time limits guarantee. Failing that, keeps the old footprint, because moving would
    /// throw away what has been gathered. Failing that, finds where the workload is likely to fit first.
    fn find_best(&mut self, old: Option<&BackfillReservation>) -> Option<Found> {
        if let Some(found) = old.and_then(|old| self.keep_if_still_best(old)) {
            return Some(found);
        }
        if let Some(old) = old.filter(|old| old.is_stale && old.cluster().is_some()) {
            if let Some(found) = self.find_again(old) {
                // The targets below are ranked as they will be when the old footprint is free.
                self.advance_to_start(found.completions);
            } else if let Some(found) = self.stay_on_unusable_worker(old, MILLIS_BEFORE_MOVING) {
                return Some(found);
            }
        }
        let targets = targets(self.workload, self.ledger);
        let (sure, trials) =
            targets.as_deref().map(|all| all.split_at(all.partition_point(|target| !target.trial))).unzip();
        let among = |targets, only_limited| Options { targets, only_limited, ..Options::default() };
        (self.find(among(sure, true)))
            .or_else(|| self.find_again(old?))
            .or_else(|| self.find(among(sure, false)))
            .or_else(|| self.find(among(Some(trials?), false)))
    }

    /// Keeps a reservation that does not fit, for up to `millis`, if its worker is only disconnected or used by others.
    fn stay_on_unusable_worker(&mut self, old: &BackfillReservation, millis: i64) -> Option<Found> {
        let (Preemptor { queue, context, .. }, cluster) = (self.workload, old.cluster()?);
        old.unusable_since.is_none_or(|since| context.now < since.after(millis)).then_some(())?;
        let is_target = targets(self.workload, self.ledger)?.iter().any(|target| target.cluster == *cluster);
        (is_target || !context.reachable.includes(&old.footprint.placement)).then_some(())?;
        let all = (0..).find(|index| self.nth(*index).is_none())?;
        self.complete_first(all);
        let has_quota = self.ledger.quota().fits(queue.vertex, &old.footprint.usage);
        has_quota.then(|| Found { footprint: old.footprint.clone(), completions: None, is_unusable: true })
    }

    /// Confirms quickly that a reservation stays as it is, which most do.
    fn keep_if_still_best(&mut self, old: &BackfillReservation) -> Option<Found> {
        let BackfillReservation { footprint, is_stale, .. } = old;
        (!is_stale && !footprint.placement.trial).then_some(())?;
        let mut count = 0;
        let fits = loop {
            self.complete_first(count);
            let fits = self.ledger.is_free(self.workload.queue.vertex, footprint);
            if fits || self.nth(count).is_none_or(|next| next.end.instant().is_none()) {
                break fits;
            }
            count += 1;
        };
        let sooner = if fits { count.checked_sub(1) } else { Some(count) };
        let is_best = sooner.is_none_or(|count| self.fit_after(count, Options::default()).is_none());
        let completions = fits.then_some(count);
        is_best.then(|| Found { footprint: footprint.clone(), completions, is_unusable: false })
    }

    fn find_again(&mut self, BackfillReservation { footprint, .. }: &BackfillReservation) -> Option<Found> {
        let target = footprint.placement.target();
        let (flavors, targets) =
            (FlavorScope::Only(&footprint.pod_sets), target.as_ref().map(std::slice::from_ref));
        let nodes = Some(&footprint.placement).filter(|placement| !placement.topology_assignments.is_empty());
        self.find(Options { flavors, targets, nodes, only_limited: false })
    }

    /// Finds the fewest completions after which the workload fits. Doubles the number and then bisects, because trying
    /// to fit costs far more than a completion.
    fn find(&mut self, options: Options) -> Option<Found> {
        options.targets.is_none_or(|targets| !targets.is_empty()).then_some(())?;
        let (mut low, mut count) = (0, 0);
        let mut best = loop {
            if let Some(footprint) = self.fit_after(count, options) {
                break footprint;
            }
            let is_expected = |next: Completion| !options.only_limited || next.end.instant().is_some();
            let last = (count..=2 * count).take_while(|at| self.nth(*at).is_some_and(is_expected)).last()?;
            (low, count) = (count + 1, last + 1);
        };
        while low < count {
            let middle = low.midpoint(count);
            match self.fit_after(middle, options) {
                Some(footprint) => (count, best) = (middle, footprint),
                None => low = middle + 1,
            }
        }
        Some(Found { footprint: Arc::new(best), completions: Some(count), is_unusable: false })
    }

    /// Works out the start time and the set-aside, and rewinds the ledger to the `present`.
    fn planned_start(
        &mut self,
        head: &Head,
        found: Found,
        beside: &[SetAside],
        present: Mark,
    ) -> PlannedStart {
        let Found { footprint, completions, is_unusable } = found;
        let (queue, starts_by) = (self.workload.queue.vertex, self.advance_to_start(completions));
        let completed = self.marks.len();

        // Each account has to keep free what it will use at the start, beyond what it uses now.
        self.ledger.add(queue, &footprint);
        let at_start = self.ledger.used_on_path(queue, &footprint.usage);
        self.ledger.rewind(present);
        let quota = Withheld::increase(at_start, self.ledger.used_on_path(queue, &footprint.usage));

        let kept = beside
            .iter()
            .filter_map(|it| if let Charge::Usage(_, kept) = &it.charge { Some(kept) } else { None });
        let arriving = self.ahead.iter().map(|it| it.footprint).chain(kept).map(|it| (1, &it.placement));
        let freed = self.merged[..completed].iter().map(|completion| (-1, &completion.footprint.placement));
        let withheld = Withheld {
            quota,
            capacity: footprint.placement.net(arriving.chain(freed)),
            closes_cluster: false,
        };
        let set_aside = SetAside::withheld(withheld, AppliesTo::RunningAt(starts_by));
        let ends_by = starts_by.zip(head.time_limit).map(|(start, limit)| start.after(limit));
        PlannedStart { queue, rank: head.rank.clone(), starts_by, ends_by, footprint, set_aside, is_unusable }
    }

    /// Returns when this many workloads will have completed, if that is known, and makes the ledger show that time.
    fn advance_to_start(&mut self, completions: Option<usize>) -> Option<Instant> {
        let now = self.workload.context.now;
        let end_of =
            |count: usize| count.checked_sub(1).map_or(Some(now), |last| self.merged[last].end.instant());
        let start = completions.and_then(end_of).map(|start| start.max(now));
        let completed = start.zip(completions.filter(|count| *count > 0)).and_then(|(start, count)| {
            (count..).find(|index| self.nth(*index).is_none_or(|next| next.end > ExpectedEnd::By(start)))
        });
        self.complete_first(completed.unwrap_or(0));
        start
    }

    fn fit_after(&mut self, completions: usize, options: Options) -> Option<Footprint> {
        self.complete_first(completions);
        fit(self.workload, options, self.ledger)
    }

    /// Makes the ledger show exactly the first `count` completions, which must have been merged already.
    fn complete_first(&mut self, count: usize) {
        if let Some(mark) = self.marks.get(count) {
            self.ledger.rewind(*mark);
            self.marks.truncate(count);
        }
        for completion in self.merged.iter().take(count).skip(self.marks.len()) {
            self.marks.push(self.ledger.mark());
            self.ledger.remove(completion.queue, completion.footprint);
        }
    }

    fn nth(&mut self, index: usize) -> Option<Completion<'s>> {
        while self.merged.len() <= index {
            let running = self.running.get(self.merged.len() - self.merged_from_ahead);
            let is_first = |reserved: &&Completion| running.is_none_or(|running| reserved.end < running.end);
            let reserved = self.ahead.get(self.merged_from_ahead).filter(is_first).copied();
            self.merged_from_ahead += usize::from(reserved.is_some());
            self.merged.push(reserved.or(running)?);
        }
        self.merged.get(index).copied()
    }
}

/// Returns whether a workload fits the ledger as it is, on any target.
pub fn fits_anywhere(workload: &Preemptor, ledger: &mut Ledger) -> bool {
    let targets = targets(workload, ledger);
    fit(workload, Options { targets: targets.as_deref(), ..Options::default() }, ledger).is_some()
}

fn targets(Preemptor { queue, shape, .. }: &Preemptor, ledger: &Ledger) -> Option<Vec<TargetCluster>> {
    ledger.provider(queue).targets(PlacementRequest::new(queue, shape, &[]))
}

/// Fits a workload at its smallest size. Each flavor has its own nodes, so if a flavor has the quota but not the nodes,
/// the next flavor is tried.
fn fit(workload: &Preemptor, options: Options, ledger: &mut Ledger) -> Option<Footprint> {
    let reduction = workload.queue.max_reduction();
    let mut assignment = assign_quota(workload, options.flavors, reduction, ledger);
    let may_try_next = workload.queue.uses_tas && matches!(options.flavors, FlavorScope::All);
    // The cursors of two pod sets can alternate for ever.
    let mut tried = HashSet::default();
    loop {
        if let Some(placement) = place(workload, &assignment, options, ledger) {
            return Some(Footprint { usage: assignment.usage, placement, pod_sets: assignment.pod_sets });
        }
        let cursor = assignment.cursor;
        (may_try_next && !cursor.is_empty() && tried.insert(cursor.clone())).then_some(())?;
        assignment = assign_quota(workload, FlavorScope::From(&cursor), reduction, ledger);
    }
}

fn place(
    workload: &Preemptor,
    of: &FlavorAssignment,
    options: Options,
    ledger: &Ledger,
) -> Option<Placement> {
    let provider = of.fits().then(|| ledger.provider(workload.queue))?;
    let request = of.request(workload.queue, workload.shape);
    // Nothing is reserved on a worker that has refused the shape and cannot be seen to have capacity.
    let is_promising = |placement: &Placement| !ledger.capacity().is_likely_refused(request.shape, placement);
    let find_at = |target| provider.find(request.at(target)).ok().filter(is_promising);
    match (options.nodes, options.targets) {
        (Some(nodes), _) => provider.can_keep(request, nodes).then(|| nodes.clone()),
        (None, Some(targets)) => targets.iter().find_map(|target| find_at(Some(target))),
        (None, None) => find_at(None),
    }
}
