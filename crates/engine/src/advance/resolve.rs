//! Resolves the advance reservations: their queues, their flavors, and the windows that each of them gets.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

use super::{AdvanceReservation, AdvanceReservations, Overlap, ReservationProblem};
use crate::config::{Config, Queue};
use crate::quota::{FlavorResource, Forest, Usage, VertexId};
use crate::{AdvanceReservationSpec, Amount, Instant, Name, QueueOrCohort, ReservedResources};

/// How many of a repeating reservation's coming windows are checked against the other reservations.
const MAX_WINDOWS: usize = 32;

impl AdvanceReservations {
    pub fn resolve(config: &Config, quota: &Forest, now: Instant) -> Self {
        let mut resolved = Self::default();
        let mut specs = Vec::from_iter(&config.specs.advance_reservations);
        if specs.is_empty() {
            return resolved;
        }
        specs.sort_by_key(|(name, spec)| (spec.reserved.resources().is_some(), spec.created_at, *name));
        let mut idle = quota.without_usage();
        for (name, spec) in specs {
            let mut reservation = AdvanceReservation::new(name, spec, config, &idle);
            let windows =
                spec.schedule.windows(now).take(if reservation.problem.is_none() { MAX_WINDOWS } else { 0 });
            for window in windows {
                resolved.grant(&mut reservation, window, &mut idle);
            }
            resolved.all.insert(name.clone(), reservation);
        }
        resolved.starts = resolved.growing_starts(now);
        resolved
    }

    /// Gives a reservation a window, unless it does not fit beside the earlier reservations. Notes each overlap.
    fn grant(&mut self, new: &mut AdvanceReservation, window: Range<Instant>, idle: &mut Forest) {
        let overlapping =
            self.all.values().filter(|other| other.competes_with(new, idle)).flat_map(|other| {
                let windows =
                    other.windows.iter().filter(|it| it.start < window.end && window.start < it.end);
                windows.map(|it| (other.name.clone(), it.start.max(window.start)))
            });
        let overlapping = Vec::from_iter(overlapping);
        let loses_window = !overlapping.iter().all(|(_, at)| self.fits_at(new, *at, idle));
        for (other, at) in overlapping {
            new.note_overlap(Overlap { other: other.clone(), at, loses_window });
            if let Some(other) = self.all.get_mut(&other) {
                other.note_overlap(Overlap { other: new.name.clone(), at, loses_window: false });
            }
        }
        new.windows.extend((!loses_window).then_some(window));
    }

    fn fits_at(&self, new: &AdvanceReservation, time: Instant, idle: &mut Forest) -> bool {
        let Some((vertex, _)) = new.scope else { return true };
        let others = Vec::from_iter(self.at(time).filter_map(|other| Some((other.scope?.0, &other.quota))));
        others.iter().for_each(|(vertex, quota)| idle.count(*vertex, quota, 1));
        let fits = idle.fits(vertex, &new.quota);
        others.iter().for_each(|(vertex, quota)| idle.count(*vertex, quota, -1));
        fits && self
            .at(time)
            .all(|other| other.maintenance().is_none_or(|it| new.reserved.cluster() != Some(it)))
    }

    /// Leaves out each start at which only reservations are active that were active together earlier. A workload that
    /// fits beside them then also fits later, when more of the other workloads have ended.
    fn growing_starts(&self, now: Instant) -> Vec<Instant> {
        let active = |time| BTreeSet::from_iter(self.at(time).map(|reservation| &reservation.name));
        let mut seen = vec![active(now)];
        let all = self.all.values().flat_map(|reservation| &reservation.windows).map(|window| window.start);
        let is_new = |start: &Instant| {
            let names = active(*start);
            let is_new = !seen.iter().any(|earlier| names.is_subset(earlier));
            seen.extend(is_new.then_some(names));
            is_new
        };
        BTreeSet::from_iter(all.filter(|start| now < *start)).into_iter().filter(is_new).collect()
    }
}

impl AdvanceReservation {
    fn new(name: &Name, spec: &AdvanceReservationSpec, config: &Config, idle: &Forest) -> Self {
        let (scope, queues, local_queues, quota, windows, problem, overlaps) = Default::default();
        let (name, reserved) = (name.clone(), spec.reserved.clone());
        let mut new = Self { name, reserved, scope, queues, local_queues, quota, windows, problem, overlaps };
        new.problem = match spec.reserved.resources() {
            Some(reserved) => new.resolve_resources(reserved, config, idle).err(),
            None => None,
        };
        new
    }

    fn resolve_resources(
        &mut self,
        reserved: &ReservedResources,
        config: &Config,
        idle: &Forest,
    ) -> Result<(), ReservationProblem> {
        let hierarchy = &config.hierarchy;
        let (vertex, group) = hierarchy.locate(&reserved.scope).ok_or(ReservationProblem::NoScope)?;
        let is_inside =
            |queue: &&Queue| !queue.is_counterpart() && idle.path(queue.vertex).any(|it| it == vertex);
        let queues = Vec::from_iter(hierarchy.queues_in(group).filter(is_inside));
        self.queues = queues.iter().map(|queue| queue.name.clone()).collect();
        let has_flavor =
            |name: &Name| queues.iter().flat_map(|queue| queue.flavors()).any(|it| it.name == *name);
        let has_worker = |name: &Name| queues.iter().flat_map(|queue| queue.workers()).any(|it| it == name);
        reserved.flavor.iter().all(has_flavor).then_some(()).ok_or(ReservationProblem::NoFlavor)?;
        reserved.cluster.iter().all(has_worker).then_some(()).ok_or(ReservationProblem::NoWorker)?;

        let local_queues = config.specs.local_queues.iter();
        let inside = local_queues.filter(|(_, spec)| self.queues.binary_search(&spec.cluster_queue).is_ok());
        self.local_queues = inside.map(|(id, _)| id.clone()).collect();
        self.local_queues.sort_by_key(|id| !reserved.namespaces.contains(&id.namespace));

        let listed: Vec<_> = match reserved.scope {
            QueueOrCohort::Queue(_) => queues.iter().flat_map(|queue| queue.flavor_resources()).collect(),
            QueueOrCohort::Cohort(_) => idle.flavor_resources(vertex).collect(),
        };
        self.quota = choose_quota(reserved, vertex, &listed, config, idle)?;
        self.scope = Some((vertex, group));
        Ok(())
    }

    fn competes_with(&self, other: &Self, quota: &Forest) -> bool {
        let root = |reservation: &Self| reservation.scope.map(|(vertex, _)| quota.root(vertex));
        let shares_quota = root(self) == root(other) && self.quota.keys().any(|fr| other.quota.has(fr));
        shares_quota
            || self.reserved.cluster().is_some() && self.reserved.cluster() == other.reserved.cluster()
    }

    /// Keeps one overlap with each other reservation: the first that costs a window, or else the first.
    fn note_overlap(&mut self, new: Overlap) {
        match self.overlaps.iter_mut().find(|known| known.other == new.other) {
            Some(known) if new.loses_window && !known.loses_window => *known = new,
            Some(_) => {}
            None => self.overlaps.push(new),
        }
    }
}

/// Takes a reservation's quota from what its scope owns, or failing that from what the scope may also borrow.
fn choose_quota(
    reserved: &ReservedResources,
    vertex: VertexId,
    listed: &[FlavorResource],
    Config { interner, .. }: &Config,
    idle: &Forest,
) -> Result<Usage, ReservationProblem> {
    let choose = |amount: &dyn Fn(FlavorResource) -> Amount| {
        let quotas = listed.iter().map(|&fr| (fr, interner.flavor(fr), interner.resource(fr), amount(fr)));
        choose_flavors(reserved, &Vec::from_iter(quotas), false)
    };
    let owned = choose(&|fr| idle.account(vertex, fr).subtree_quota);
    owned.or_else(|_| choose(&|fr| idle.potential_available(vertex, fr))).map(Usage::from_iter)
}

/// Takes each reserved resource from the first flavor that has enough of it, or else from several flavors in turn.
/// Each of the `quotas` has a key, a flavor, a resource and an amount.
pub(super) fn choose_flavors<K: Clone>(
    reserved: &ReservedResources,
    quotas: &[(K, &Name, &Name, Amount)],
    on_worker: bool,
) -> Result<Vec<(K, Amount)>, ReservationProblem> {
    // Devices choose first, since CPUs and memory are of use only in the flavor of the devices.
    let mut wanted = Vec::from_iter(&reserved.resources);
    wanted.sort_by_key(|(resource, _)| !resource.contains('/'));
    let (mut chosen, mut flavors) = (Vec::new(), Vec::new());
    for (resource, needed) in wanted {
        let mut options = Vec::from_iter(quotas.iter().filter(|(_, _, name, _)| *name == resource));
        if options.iter().any(|(_, flavor, ..)| reserved.flavor.as_ref() == Some(flavor)) {
            options.retain(|(_, flavor, ..)| reserved.flavor.as_ref() == Some(flavor));
        }
        options.sort_by_key(|(_, flavor, _, amount)| Reverse((flavors.contains(flavor), amount >= needed)));
        let mut left = *needed;
        for (key, flavor, _, amount) in options {
            let taken = left.min(*amount);
            if taken > 0 {
                chosen.push((key.clone(), taken));
                flavors.push(*flavor);
                left -= taken;
            }
        }
        if left > 0 {
            let (resource, needed) = (resource.clone(), *needed);
            return Err(ReservationProblem::TooLarge { resource, needed, max: needed - left, on_worker });
        }
    }
    Ok(chosen)
}
