//! Works out a variant's figures from its runs.

use std::collections::BTreeMap;
use std::ops::Range;

use indexmap::IndexMap;
use roadstead_model::resources::units_per_whole;

use super::{
    ClusterReport, EstimateReport, QueueReport, SizeReport, Stuck, Totals, UserReport, VariantReport,
};
use crate::simulator::jobs::Class;
use crate::simulator::runner::{Ending, Run};
use crate::simulator::span::{HOUR, SECOND};
use crate::simulator::timeline::{Period, WorkerState};
use crate::simulator::{Results, Simulation, Variant};

pub struct Measure<'a> {
    pub variant: &'a Variant,
    pub results: &'a Results,
    resource: &'a str,
    /// The size of each class's jobs, in whole units of the resource.
    sizes: Vec<f64>,
    window: Range<i64>,
}

/// What has happened to the jobs of one class.
#[derive(Clone, Default)]
struct Tally {
    totals: Totals,
    waits: Vec<i64>,
    /// The work submitted before the window ends, as size times milliseconds.
    submitted: f64,
    /// The work done within the window.
    done: f64,
}

/// Rounds to four decimals, which keeps the rounding errors of sums out of the output.
fn rounded(figure: f64) -> f64 {
    (figure * 1e4).round() / 1e4 + 0.0
}

fn fraction(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| rounded(part / whole))
}

pub fn seconds(millis: i64) -> f64 {
    millis as f64 / SECOND as f64
}

/// Returns quantiles in seconds, by the nearest-rank method.
fn quantiles<const N: usize>(mut millis: Vec<i64>, percents: [usize; N]) -> [Option<f64>; N] {
    millis.sort_unstable();
    percents.map(|percent| {
        millis.get((millis.len() * percent).div_ceil(100).saturating_sub(1)).copied().map(seconds)
    })
}

fn overlap(one: Range<i64>, other: &Range<i64>) -> f64 {
    (one.end.min(other.end) - one.start.max(other.start)).max(0) as f64
}

impl<'a> Measure<'a> {
    pub fn of_all(simulation: &'a Simulation, results: &'a [Results]) -> Vec<Self> {
        let variants = simulation.variants.iter().zip(results);
        variants.map(|(variant, results)| Self::new(simulation, variant, results)).collect()
    }

    /// By default the window runs from the first arrival to the last, so that it does not depend on the policy. If all
    /// jobs arrive at once, it runs until they have ended.
    fn new(simulation: &'a Simulation, variant: &'a Variant, results: &'a Results) -> Self {
        let (resource, window, arrivals) =
            (&*simulation.resource, simulation.spec.window, &variant.jobs.list);
        let from = window.from.map(|from| from.0).or(arrivals.first().map(|job| job.at)).unwrap_or(0);
        let last_arrival = arrivals.last().map(|job| job.at).filter(|at| from < *at);
        let to = window.to.map(|to| to.0).or(last_arrival).unwrap_or(results.ended_at).max(from);
        let sizes =
            variant.classes.iter().map(|class| class.size(resource) / units_per_whole(resource)).collect();
        Self { variant, results, resource, sizes, window: from..to }
    }

    pub fn size(&self, job: usize) -> f64 {
        self.sizes[self.variant.jobs.list[job].class]
    }

    pub fn class(&self, job: usize) -> &'a Class {
        &self.variant.classes[self.variant.jobs.list[job].class]
    }

    /// Returns each period, with its range of time.
    pub fn periods(&self) -> impl Iterator<Item = (&'a Period, Range<i64>)> {
        let periods = &self.variant.timeline.periods;
        let ends = periods.iter().skip(1).map(|next| next.at).chain([i64::MAX]);
        periods.iter().zip(ends).map(|(period, end)| (period, period.at..end))
    }

    pub fn capacity(&self, period: &Period) -> f64 {
        period.capacity(self.resource) / units_per_whole(self.resource)
    }

    /// Integrates a level that is constant in each period over the window, in milliseconds.
    fn over_window(&self, level: impl Fn(&Period) -> f64) -> f64 {
        self.periods().map(|(period, time)| level(period) * overlap(time, &self.window)).sum()
    }

    fn work_in_window(&self, run: &Run) -> f64 {
        self.size(run.job) * overlap(run.started_at..run.ended_at, &self.window)
    }

    fn hours(&self, run: &Run) -> f64 {
        self.size(run.job) * (run.ended_at - run.started_at) as f64 / HOUR as f64
    }

    pub(super) fn report(&self) -> VariantReport {
        let tallies = self.tallies();
        let all = sum(tallies.iter());
        VariantReport {
            name: self.variant.name.clone(),
            utilisation: fraction(all.done, self.over_window(|period| self.capacity(period))),
            window_from_seconds: seconds(self.window.start),
            window_to_seconds: seconds(self.window.end),
            last_end_seconds: seconds(self.results.runs.iter().map(|run| run.ended_at).max().unwrap_or(0)),
            queues: self.queues(&tallies, &all),
            users: self.users(&tallies, &all),
            sizes: self.by_size(&tallies),
            clusters: self.clusters(),
            estimates: self.estimates(),
            stuck: self.stuck(),
            totals: all.into_totals(),
        }
    }

    /// Returns a tally for each class.
    fn tallies(&self) -> Vec<Tally> {
        let jobs = &self.variant.jobs.list;
        let (mut tallies, mut waited) = (vec![Tally::default(); self.sizes.len()], vec![0; jobs.len()]);
        for job in jobs {
            tallies[job.class].totals.jobs += 1;
            if job.at <= self.window.end {
                tallies[job.class].submitted += self.sizes[job.class] * job.duration as f64;
            }
        }
        for run in &self.results.runs {
            let Tally { totals, waits, done, .. } = &mut tallies[jobs[run.job].class];
            *done += self.work_in_window(run);
            waited[run.job] += run.started_at - run.queued_at;
            waits.extend((!run.ending.must_restart()).then_some(waited[run.job]));
            match run.ending {
                Ending::Finished => {}
                Ending::OutOfTime => totals.out_of_time += 1,
                Ending::Preempted => {
                    totals.preemptions += 1;
                    totals.preempted_hours += self.hours(run);
                }
                Ending::WorkerLost => {
                    totals.outage_losses += 1;
                    totals.outage_hours += self.hours(run);
                }
            }
        }
        tallies
    }

    fn queues(&self, tallies: &[Tally], all: &Tally) -> Vec<QueueReport> {
        let mut queues = BTreeMap::<_, (f64, Vec<&Tally>)>::new();
        for (period, time) in self.periods() {
            for (queue, entitlement) in period.entitlements(self.resource) {
                queues.entry(queue).or_default().0 += entitlement * overlap(time.clone(), &self.window);
            }
        }
        for (class, tally) in self.variant.classes.iter().zip(tallies) {
            queues.entry(class.cluster_queue.clone()).or_default().1.push(tally);
        }
        let whole = queues.values().map(|(entitlement, _)| entitlement).sum();
        let reports = queues.into_iter().map(|(name, (entitlement, tallies))| {
            let tally = sum(tallies.into_iter());
            QueueReport {
                name: name.to_string(),
                demand: fraction(tally.submitted, all.submitted),
                share: fraction(tally.done, all.done),
                entitlement: fraction(entitlement, whole),
                totals: tally.into_totals(),
            }
        });
        reports.collect()
    }

    /// Returns the users, from the one who has asked for the most.
    fn users(&self, tallies: &[Tally], all: &Tally) -> Vec<UserReport> {
        let mut users = BTreeMap::<_, Vec<_>>::new();
        for (class, tally) in self.variant.classes.iter().zip(tallies) {
            class.user.iter().for_each(|user| users.entry(user).or_default().push(tally));
        }
        let mut users =
            Vec::from_iter(users.into_iter().map(|(name, tallies)| (name, sum(tallies.into_iter()))));
        users.sort_by(|one, other| other.1.submitted.total_cmp(&one.1.submitted));
        let reports = users.into_iter().map(|(name, tally)| {
            let (demand, share) = (fraction(tally.submitted, all.submitted), fraction(tally.done, all.done));
            UserReport { name: name.to_string(), demand, share, totals: tally.into_totals() }
        });
        reports.collect()
    }

    /// Groups jobs by their size, rounded up to a power of two.
    fn by_size(&self, tallies: &[Tally]) -> Vec<SizeReport> {
        let mut classes: Vec<_> = self.sizes.iter().copied().zip(tallies).collect();
        classes.sort_by(|one, other| one.0.total_cmp(&other.0));
        let groups = classes.chunk_by(|one, other| one.0.log2().ceil() == other.0.log2().ceil());
        let report = |group: &[(f64, &Tally)]| {
            let totals = sum(group.iter().map(|(_, tally)| *tally)).into_totals();
            let (smallest, largest) = (rounded(group.first()?.0), rounded(group.last()?.0));
            Some(SizeReport { smallest, largest, totals })
        };
        groups.filter_map(report).collect()
    }

    fn clusters(&self) -> Vec<ClusterReport> {
        let mut totals = vec![(0, 0.0, 0.0); self.results.clusters.len()];
        for (run, cluster) in self.results.runs.iter().filter_map(|run| Some((run, run.cluster?))) {
            let (starts, hours, done) = &mut totals[cluster as usize];
            *starts += 1;
            *hours += self.hours(run);
            *done += self.work_in_window(run);
        }
        let workers = self.variant.timeline.periods.iter().take(1).flat_map(|period| &period.workers);
        let reports = workers.map(|WorkerState { name, .. }| {
            let index = self.results.clusters.iter().position(|cluster| cluster == name);
            let (starts, hours, done) = index.map(|index| totals[index]).unwrap_or_default();
            let capacity =
                self.over_window(|period| period.worker_capacity(name, self.resource).unwrap_or(0.0));
            let utilisation = fraction(done, capacity / units_per_whole(self.resource));
            ClusterReport { name: name.to_string(), starts, hours: rounded(hours), utilisation }
        });
        reports.collect()
    }

    fn estimates(&self) -> Option<EstimateReport> {
        let estimates = Some(&self.results.estimates).filter(|all| !all.is_empty())?;
        let mut first_starts = vec![None; self.variant.jobs.list.len()];
        self.results.runs.iter().rev().for_each(|run| first_starts[run.job] = Some(run.started_at));
        let mut waits = Vec::new();
        for &(job, made_at, start) in estimates {
            if let (Some(estimated), Some(actual)) = (start, first_starts[job]) {
                waits.push((estimated - made_at, actual - made_at));
            }
        }
        let actual = waits.iter().map(|(_, actual)| *actual).collect();
        let errors = waits.iter().map(|(estimated, actual)| (estimated - actual).abs()).collect();
        let [median_remaining_wait_seconds] = quantiles(actual, [50]);
        let [median_error_seconds, p95_error_seconds] = quantiles(errors, [50, 95]);
        let is_near =
            |(estimated, actual): &&(i64, i64)| *estimated <= 2 * actual && *actual <= 2 * estimated;
        let near = waits.iter().filter(is_near).count();
        Some(EstimateReport {
            estimated: waits.len(),
            not_estimated: estimates.len() - waits.len(),
            median_remaining_wait_seconds,
            median_error_seconds,
            p95_error_seconds,
            within_factor_of_two: fraction(near as f64, waits.len() as f64),
        })
    }

    fn stuck(&self) -> Vec<Stuck> {
        let mut counts = IndexMap::<&String, usize>::new();
        self.results.stuck.iter().for_each(|(_, message)| *counts.entry(message).or_default() += 1);
        counts.into_iter().map(|(message, jobs)| Stuck { jobs, message: message.clone() }).collect()
    }
}

fn sum<'t>(tallies: impl Iterator<Item = &'t Tally>) -> Tally {
    tallies.fold(Tally::default(), |mut sum, Tally { totals, waits, submitted, done }| {
        sum.totals.jobs += totals.jobs;
        sum.totals.out_of_time += totals.out_of_time;
        sum.totals.preemptions += totals.preemptions;
        sum.totals.preempted_hours += totals.preempted_hours;
        sum.totals.outage_losses += totals.outage_losses;
        sum.totals.outage_hours += totals.outage_hours;
        sum.waits.extend(waits);
        Tally { submitted: sum.submitted + submitted, done: sum.done + done, ..sum }
    })
}

impl Tally {
    fn into_totals(self) -> Totals {
        let (totals, unfinished) = (&self.totals, self.totals.jobs - self.waits.len());
        let [preempted_hours, outage_hours] = [totals.preempted_hours, totals.outage_hours].map(rounded);
        let [median_wait_seconds, p95_wait_seconds, worst_wait_seconds] =
            quantiles(self.waits, [50, 95, 100]);
        Totals {
            unfinished,
            median_wait_seconds,
            p95_wait_seconds,
            worst_wait_seconds,
            preempted_hours,
            outage_hours,
            ..self.totals
        }
    }
}
