//! Every gauge, worked out as it is scraped. So a series goes with its subject, and costs nothing in between.

use std::collections::BTreeMap;

use roadstead_api::config::{CustomLabel, SourceKind};
use roadstead_api::meta::ACTIVE;
use roadstead_api::pilots::PilotPoolStatus;
use roadstead_engine::{Amount, Halt, Inactive, Name, SlotReport};
use roadstead_model::cluster::{Key, Writer};
use roadstead_model::queues::{has_metrics, local_queue_id};
use roadstead_model::resources::units_per_whole;

use super::custom_labels::Labels;
use super::workload_counts::{ByState, Counts};
use super::{Reach, StateView};
use crate::queues::local_queue_state;

pub struct Gauge {
    pub name: &'static str,
    pub labels: &'static [&'static str],
    pub help: &'static str,
}

pub struct Sample {
    pub gauge: &'static Gauge,
    pub labels: Vec<Name>,
    /// The custom labels of the Workloads that it counts.
    pub custom: Labels,
    pub value: f64,
}

macro_rules! gauges {
    ($($constant:ident = $name:literal [$($label:ident),*] $help:literal;)*) => {
        $(const $constant: &Gauge = &Gauge { name: $name, labels: &[$(stringify!($label)),*], help: $help };)*
        pub const GAUGES: &[&Gauge] = &[$($constant),*];
    };
}

gauges! {
    PENDING = "kueue_pending_workloads" [cluster_queue, status] "Workloads that wait for quota.";
    SHAPES = "kueue_pending_scheduling_hashes" [cluster_queue, status] "How many of those ask for different things.";
    RESERVING = "kueue_reserving_active_workloads" [cluster_queue] "Workloads that hold quota.";
    RUNNING = "kueue_admitted_active_workloads" [cluster_queue] "Workloads that are admitted and not finished.";
    FINISHED = "kueue_finished_workloads" [cluster_queue] "Workloads that have finished and still exist.";
    UNADMITTED = "kueue_unadmitted_workloads" [cluster_queue, reason, underlying_cause]
        "Workloads that are not admitted, by what they wait for.";
    STATUS = "kueue_cluster_queue_status" [cluster_queue, status] "1 for the state that the queue is in.";
    INFO = "kueue_cluster_queue_info" [cluster_queue, parent_cohort, root_cohort] "Always 1.";
    SHARE = "kueue_cluster_queue_weighted_share" [cluster_queue, cohort] "Its fair share, in thousandths. NaN if it borrows with a weight of 0.";
    OLDEST = "roadstead_longest_wait_seconds" [cluster_queue] "How long its oldest waiting Workload has waited.";

    NOMINAL = "kueue_cluster_queue_nominal_quota" [cohort, cluster_queue, flavor, resource] "What it owns.";
    MAY_BORROW = "kueue_cluster_queue_borrowing_limit" [cohort, cluster_queue, flavor, resource] "What it may borrow.";
    MAY_LEND = "kueue_cluster_queue_lending_limit" [cohort, cluster_queue, flavor, resource] "What it may lend.";
    RESERVED = "kueue_cluster_queue_resource_reservation" [cohort, cluster_queue, flavor, resource]
        "What its Workloads hold.";
    USED = "kueue_cluster_queue_resource_usage" [cohort, cluster_queue, flavor, resource]
        "What its admitted Workloads hold.";
    ASKED = "kueue_cluster_queue_resource_pending" [cluster_queue, resource] "What its waiting Workloads ask for.";
    BORROWED = "roadstead_cluster_queue_borrowed" [cohort, cluster_queue, flavor, resource] "What it borrows.";
    LENT = "roadstead_cluster_queue_lent" [cohort, cluster_queue, flavor, resource] "What it lends.";

    LOCAL_PENDING = "kueue_local_queue_pending_workloads" [name, namespace, status] "Workloads that wait for quota.";
    LOCAL_RESERVING = "kueue_local_queue_reserving_active_workloads" [name, namespace] "Workloads that hold quota.";
    LOCAL_RUNNING = "kueue_local_queue_admitted_active_workloads" [name, namespace]
        "Workloads that are admitted and not finished.";
    LOCAL_FINISHED = "kueue_local_queue_finished_workloads" [name, namespace]
        "Workloads that have finished and still exist.";
    LOCAL_UNADMITTED = "kueue_local_queue_unadmitted_workloads" [name, namespace, cluster_queue, reason, underlying_cause]
        "Workloads that are not admitted, by what they wait for.";
    LOCAL_STATUS = "kueue_local_queue_status" [name, namespace, active] "1 for the status of its condition Active.";
    LOCAL_RESERVED = "kueue_local_queue_resource_reservation" [name, namespace, flavor, resource]
        "What its Workloads hold.";
    LOCAL_USED = "kueue_local_queue_resource_usage" [name, namespace, flavor, resource]
        "What its admitted Workloads hold.";
    LOCAL_TURN = "kueue_local_queue_admission_fair_sharing_usage" [name, namespace, cluster_queue]
        "Its recent usage, by which it takes turns.";

    COHORT_INFO = "kueue_cohort_info" [cohort, parent_cohort, root_cohort] "Always 1.";
    COHORT_SHARE = "kueue_cohort_weighted_share" [cohort] "Its fair share, in thousandths.";
    COHORT_RUNNING = "kueue_cohort_subtree_admitted_active_workloads" [cohort] "Admitted Workloads under it.";
    COHORT_QUOTA = "kueue_cohort_subtree_quota" [cohort, flavor, resource] "What it owns, and what all under it may lend.";
    COHORT_RESERVED = "kueue_cohort_subtree_resource_reservations" [cohort, flavor, resource]
        "What the Workloads under it hold.";

    CONNECTED = "roadstead_worker_connected" [cluster] "1 if the worker is connected.";
    CORDONED = "roadstead_worker_cordoned" [cluster] "1 if it is cordoned.";
    ON_WORKER = "roadstead_worker_workloads" [cluster, state] "Workloads that are offered to it, or placed there.";
    TAKES_JOBS = "roadstead_worker_takes_jobs" [cluster] "0 if it is connected, and fails requests or leaves offers unanswered.";
    UNREACHABLE = "roadstead_worker_unreachable_workloads" [cluster] "Workloads that are placed there, and cannot be seen now.";
    STRAYS = "roadstead_worker_stray_jobs" [cluster] "Jobs there of which this cluster has no record.";
    ROOM = "roadstead_worker_quota" [cluster, flavor, resource] "The quota of the queues that jobs enter there.";
    ROOM_USED = "roadstead_worker_usage" [cluster, flavor, resource, user] "What is held of that, by us and by others.";

    PILOTS = "roadstead_pilots" [namespace, pilot_pool, state] "A PilotPool's pilots that are waiting, or running.";
    DEMAND = "roadstead_pilot_demand" [namespace, pilot_pool] "Its pool's idle jobs, when they were last read.";
    PILOTS_ACTIVE = "roadstead_pilot_pool_active" [namespace, pilot_pool] "1 if it is starting pilots as they are wanted.";
    CONTRIBUTED = "roadstead_pilot_hours" [namespace, pilot_pool, resource] "The cpu and gpu hours for which its pilots were claimed.";

    BACKLOG = "roadstead_writer_backlog" [cluster, lane] "Writes that wait. The cluster is empty for this one.";
    IN_FLIGHT = "roadstead_writer_in_flight" [cluster] "Writes that have been sent and not answered.";
}

#[derive(Default)]
struct Samples(Vec<Sample>);

impl Samples {
    fn add(&mut self, gauge: &'static Gauge, labels: &[&[&str]], value: f64) {
        let labels = labels.concat().into_iter().map(Name::from).collect();
        self.0.push(Sample { gauge, labels, custom: Labels::new(), value });
    }

    fn count(&mut self, gauge: &'static Gauge, labels: &[&[&str]], count: usize) {
        self.add(gauge, labels, count as f64);
    }

    fn amount(&mut self, gauge: &'static Gauge, subject: &[&str], slot: &SlotReport, amount: Option<Amount>) {
        let wholes = amount.map_or(f64::INFINITY, |amount| amount as f64 / units_per_whole(&slot.resource));
        self.add(gauge, &[subject, &[&slot.flavor, &slot.resource]], wholes);
    }

    fn one_of(&mut self, gauge: &'static Gauge, subject: &[&str], states: [&str; 3], present: &str) {
        states
            .into_iter()
            .for_each(|state| self.count(gauge, &[subject, &[state]], (state == present).into()));
    }

    fn pilots(&mut self, pool: &Key, status: &PilotPoolStatus) {
        let subject = &[pool.namespace().unwrap_or_default(), pool.name()];
        self.add(PILOTS, &[subject, &["waiting"]], status.waiting.into());
        self.add(PILOTS, &[subject, &["running"]], status.running.into());
        self.add(CONTRIBUTED, &[subject, &["cpu"]], status.cpu_hours);
        self.add(CONTRIBUTED, &[subject, &["gpu"]], status.gpu_hours);
        self.count(PILOTS_ACTIVE, &[subject], status.conditions.holds(ACTIVE).into());
        status.demand.iter().for_each(|demand| self.add(DEMAND, &[subject], demand.idle_jobs.into()));
    }

    fn writer(&mut self, cluster: &str, writer: &Writer) {
        self.count(IN_FLIGHT, &[&[cluster]], writer.in_flight());
        writer.backlog().for_each(|(lane, count)| self.count(BACKLOG, &[&[cluster, lane.name()]], count));
    }
}

impl StateView<'_> {
    pub fn gauges(&self) -> Vec<Sample> {
        let (mut samples, cache) = (Samples::default(), self.scheduler.cache());
        let (by_queue, by_local_queue) = self.workload_counts();
        let nobody = Counts::default();
        for key in cache.cluster_queues.keys() {
            self.queue_gauges(key.name(), by_queue.get(key.name()).unwrap_or(&nobody), &mut samples);
        }
        let settings = &self.state.config.metrics.local_queue_metrics;
        for (key, _) in cache.local_queues.iter().filter(|(_, queue)| has_metrics(&queue.meta, settings)) {
            let counts = by_local_queue.get(&(key.namespace(), key.name())).unwrap_or(&nobody);
            self.local_queue_gauges(key, counts, &mut samples);
        }
        self.cohort_gauges(&mut samples);
        self.worker_gauges(&mut samples);
        for (pool, status) in self.state.pilots.statuses(self.scheduler.cache(), self.now.time) {
            samples.pilots(pool, &status);
        }
        samples.writer("", self.writer);
        samples.0
    }

    /// A queue with no such Workloads has one series of each gauge, whose custom labels are empty.
    fn by_state(
        &self,
        counts: &Counts,
        subject: &[&str],
        [pending, running]: [&'static Gauge; 2],
        samples: &mut Samples,
    ) {
        let names = Vec::from_iter(
            self.state.config.metrics.custom_labels.of(SourceKind::Workload).map(CustomLabel::metric_label),
        );
        let nothing = BTreeMap::from([(vec![""; names.len()], ByState::default())]);
        for (values, counted) in if counts.by_labels.is_empty() { &nothing } else { &counts.by_labels } {
            let first = samples.0.len();
            samples.count(pending, &[subject, &["active"]], counted.active);
            samples.count(pending, &[subject, &["inadmissible"]], counted.inadmissible);
            samples.count(running, &[subject], counted.admitted);
            let custom = || names.iter().cloned().zip(values.iter().map(|it| (*it).into())).collect();
            samples.0[first..].iter_mut().for_each(|sample| sample.custom = custom());
        }
    }

    fn queue_gauges(&self, name: &str, counts: &Counts, samples: &mut Samples) {
        let (engine, queue) = (self.scheduler.engine(), &[name]);
        let (report, above) = (engine.queue_report(name), self.scheduler.cache().cohorts_above(name));
        let [cohort, root] = [above.first(), above.last()].map(|it| it.copied().unwrap_or_default());
        self.by_state(counts, queue, [PENDING, RUNNING], samples);
        let (shapes, are_active) = (engine.shapes(name).count(), self.passes_over_none(name));
        samples.count(SHAPES, &[queue, &["active"]], if are_active { shapes } else { 0 });
        samples.count(SHAPES, &[queue, &["inadmissible"]], if are_active { 0 } else { shapes });
        samples.count(RESERVING, &[queue], report.reserving);
        samples.count(FINISHED, &[queue], counts.finished);
        counts
            .unadmitted
            .iter()
            .for_each(|(cause, count)| samples.count(UNADMITTED, &[queue, cause], *count));
        let state = match engine.inactive(name) {
            None => "active",
            Some(Inactive::Halted(Halt::Terminating)) => "terminating",
            Some(_) => "pending",
        };
        samples.one_of(STATUS, queue, ["active", "terminating", "pending"], state);
        samples.count(INFO, &[queue, &[cohort, root]], 1);
        if let Some(share) = engine.queue_share(name) {
            samples.add(SHARE, &[queue, &[cohort]], share.exact().unwrap_or(f64::NAN));
        }
        let waited = counts.oldest.map_or(0, |since| self.now.time.duration_since(since).as_secs().max(0));
        samples.add(OLDEST, &[queue], waited as f64);
        if self.state.config.metrics.enable_cluster_queue_resources != Some(false) {
            self.resource_gauges([cohort, name], &report.slots, samples);
        }
    }

    fn resource_gauges(&self, subject @ [_, name]: [&str; 2], slots: &[SlotReport], samples: &mut Samples) {
        let mut asked: BTreeMap<_, Amount> = slots.iter().map(|slot| (&slot.resource, 0)).collect();
        for (shape, count) in self.scheduler.engine().shapes(name) {
            for (pod_set, (resource, each)) in
                shape.pod_sets.iter().flat_map(|it| it.request.iter().map(move |each| (it, each)))
            {
                let pods = Amount::from(pod_set.count).saturating_mul(count as Amount);
                asked.entry(resource).and_modify(|sum| *sum = sum.saturating_add(each.saturating_mul(pods)));
            }
        }
        for (resource, sum) in asked {
            samples.add(ASKED, &[&[name, resource]], sum as f64 / units_per_whole(resource));
        }
        for slot @ SlotReport { quota, borrowed, lent, reserved, admitted, .. } in slots {
            let amounts = [
                (NOMINAL, quota.nominal),
                (RESERVED, *reserved),
                (USED, *admitted),
                (BORROWED, *borrowed),
                (LENT, *lent),
            ];
            let limits = [(MAY_BORROW, quota.borrowing_limit), (MAY_LEND, quota.lending_limit)];
            for (gauge, amount) in amounts.map(|(gauge, it)| (gauge, Some(it))).into_iter().chain(limits) {
                samples.amount(gauge, &subject, slot, amount);
            }
        }
    }

    fn local_queue_gauges(&self, key: &Key, counts: &Counts, samples: &mut Samples) {
        let (engine, cache, id) = (self.scheduler.engine(), self.scheduler.cache(), local_queue_id(key));
        let Some(spec) = cache.local_queues.get(key).map(|queue| &queue.spec) else { return };
        let (queue, fed, report) =
            (&[&*id.name, &*id.namespace], &[&*spec.cluster_queue], engine.local_queue_report(&id));
        self.by_state(counts, queue, [LOCAL_PENDING, LOCAL_RUNNING], samples);
        samples.count(LOCAL_RESERVING, &[queue], report.reserving);
        samples.count(LOCAL_FINISHED, &[queue], counts.finished);
        counts
            .unadmitted
            .iter()
            .for_each(|(cause, it)| samples.count(LOCAL_UNADMITTED, &[queue, fed, cause], *it));
        let active = if local_queue_state(spec, cache, engine).is_ok() { "True" } else { "False" };
        samples.one_of(LOCAL_STATUS, queue, ["True", "False", "Unknown"], active);
        if let Some(turn) = engine.turn(&id) {
            samples.add(LOCAL_TURN, &[queue, fed], turn);
        }
        for slot in &report.slots {
            samples.amount(LOCAL_RESERVED, queue, slot, Some(slot.reserved));
            samples.amount(LOCAL_USED, queue, slot, Some(slot.admitted));
        }
    }

    fn cohort_gauges(&self, samples: &mut Samples) {
        for (name, cohort) in &self.scheduler.engine().cohort_reports() {
            let (parent, root) =
                (cohort.ancestors.first().map_or("", |it| it), cohort.ancestors.last().unwrap_or(name));
            samples.count(COHORT_INFO, &[&[name, parent, root]], 1);
            samples.count(COHORT_RUNNING, &[&[name]], cohort.totals.admitted);
            if let Some(share) = self.scheduler.engine().cohort_share(name) {
                samples.add(COHORT_SHARE, &[&[name]], share.exact().unwrap_or(f64::NAN));
            }
            for slot in &cohort.totals.slots {
                samples.amount(COHORT_QUOTA, &[name], slot, Some(slot.pooled));
                samples.amount(COHORT_RESERVED, &[name], slot, Some(slot.reserved));
            }
        }
    }

    fn worker_gauges(&self, samples: &mut Samples) {
        for worker in self.state.multikueue.reports(self.state.home(), self.now) {
            let cluster = &[worker.meta.key.name()];
            samples.count(CONNECTED, &[cluster], worker.connected.into());
            samples.count(CORDONED, &[cluster], worker.cordoned.into());
            samples.count(ON_WORKER, &[cluster, &["offered"]], worker.offered);
            samples.count(ON_WORKER, &[cluster, &["placed"]], worker.placed);
            samples.count(TAKES_JOBS, &[cluster], worker.takes_jobs.into());
            samples.count(UNREACHABLE, &[cluster], worker.unreachable);
            samples.count(
                STRAYS,
                &[cluster],
                self.state.multikueue.strays(&worker.meta.key, self.now).count(),
            );
            if let Some(writer) = worker.writer {
                samples.writer(cluster[0], writer);
            }
        }
        for worker in self.cluster_summaries(&Reach::Cluster, &[]) {
            for room in worker.room.iter().flatten() {
                let slot = &[&*worker.metadata.name, &room.flavor, &room.resource];
                samples.add(ROOM, &[slot], room.quota.to_f64());
                samples.add(ROOM_USED, &[slot, &["us"]], room.ours.to_f64());
                samples.add(ROOM_USED, &[slot, &["others"]], room.others.to_f64());
            }
        }
    }
}
