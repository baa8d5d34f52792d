//! Keeps the engine's picture of each worker in step with what is known of it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use roadstead_engine::{ClusterSpec, LocalQueueId};

use super::Fleet;
use super::roster::State;
use super::worker::Worker;
use crate::admission::{Admission, Declared};
use crate::cluster::{Agenda, Key, Kind, Now};
use crate::model::fleet::{self, Cordon};
use crate::model::words::Words;

/// How long a worker that left an offer unanswered is a last resort, unless it answers one sooner.
const DISTRUST: Duration = Duration::from_secs(60);

/// All but a worker's queues, nodes and usage, which keep track of their own changes.
#[derive(PartialEq)]
pub struct Muster {
    spec: ClusterSpec,
    aliases: BTreeMap<LocalQueueId, LocalQueueId>,
    state: State,
    fencing: State,
    cordon: Option<Cordon>,
    /// Each kind that it has answered for, and whether it lists it.
    access: Vec<(Kind, Result<(), Option<u16>>)>,
}

impl Fleet {
    /// Connects to a touched worker, or disconnects from it, and touches all that depends on it.
    pub fn review_worker(&mut self, cluster: &Key, admission: &mut Admission, now: Now, agenda: &mut Agenda) {
        self.roster.connect(cluster, now);
        let lease = lease_seconds(cluster, admission.declared());
        if let Some(worker) = self.roster.workers.get_mut(cluster) {
            worker.review_lease(lease, now);
        }
        let (before, muster) =
            (self.musters.remove(cluster), self.muster(cluster, admission.declared(), now));
        let (has_changed, mut is_edited) = (muster != before, false);
        match muster.zip(self.roster.workers.get_mut(cluster)) {
            Some((muster, worker)) => {
                muster.log(cluster, before.as_ref());
                is_edited = muster.tell_engine(cluster, before.as_ref(), worker, admission, now);
                worker.pulse.review_at = next_review(worker, now);
                self.musters.insert(cluster.clone(), muster);
            }
            None => admission.describe_cluster(cluster, None),
        }
        if has_changed {
            self.vetting.cases.hasten(now.steady);
        }
        if has_changed || is_edited {
            self.touch_dependents(cluster, has_changed, admission.declared(), agenda);
        }
    }

    fn muster(&self, cluster: &Key, declared: &Declared, now: Now) -> Option<Muster> {
        let (stored, worker) = self.roster.clusters.get(cluster).zip(self.roster.workers.get(cluster))?;
        let fencing = self.roster.fencing(cluster, now);
        let spec = ClusterSpec {
            connected: worker.is_surveyed(),
            fences: matches!(fencing, Some(Ok(_))),
            silent: worker.pulse.silent_since.is_some_and(|since| now.steady < since + DISTRUST),
            unserved: worker.unserved(None).map(|(kind, _)| kind).collect(),
            namespaces: worker.namespaces(),
            ..fleet::cluster(&stored.meta)
        };
        let access = worker.link.access().map(|(kind, it)| (kind, it.clone().map_err(|error| error.code())));
        let (state, cordon) = (self.roster.state(cluster), self.roster.cordon(cluster));
        let aliases = declared.aliases_on(cluster.name());
        Some(Muster { spec, aliases, state, fencing, cordon, access: access.collect() })
    }

    /// A change to its queues or nodes alone does not concern the jobs that are placed there.
    fn touch_dependents(&self, cluster: &Key, has_changed: bool, declared: &Declared, agenda: &mut Agenda) {
        agenda.extend(declared.checks.keys().map(|check| check.of(Kind::ADMISSION_CHECK)));
        agenda.extend(declared.fleet_policies.keys().map(|policy| policy.of(Kind::FLEET_POLICY)));
        agenda.extend(declared.fleet_queues());
        let concerned = self.attempts.iter().filter(|(_, attempts)| {
            attempts.iter().any(|attempt| attempt.is_bid() || has_changed && attempt.cluster == *cluster)
        });
        agenda.extend(concerned.map(|(workload, _)| workload.of(Kind::WORKLOAD)));
    }
}

/// The shortest lease of the fleets that would fence a job that was placed there now.
fn lease_seconds(cluster: &Key, declared: &Declared) -> Option<i64> {
    let with_it =
        declared.fleets.iter().filter(|(_, fleet)| fleet.spec.clusters.iter().any(|it| it == cluster.name()));
    with_it.filter_map(|(fleet, _)| declared.terms(fleet.name()).lease_seconds()).min()
}

fn next_review(worker: &Worker, now: Now) -> Option<Instant> {
    let settles_at = worker.survey.usage.settles_at().filter(|_| worker.is_surveyed());
    let trusted_at = worker.pulse.silent_since.map(|since| since + DISTRUST).filter(|at| now.steady < *at);
    [worker.lease.wake_at(now), settles_at, trusted_at].into_iter().flatten().min()
}

impl Muster {
    fn log(&self, cluster: &Key, before: Option<&Self>) {
        match self.state.as_ref().filter(|_| before.is_none_or(|before| before.state != self.state)) {
            Some(Ok(_)) => tracing::info!(%cluster, "connected to a worker"),
            Some(Err(Words { reason, message })) => {
                tracing::warn!(%cluster, reason, problem = message, "cannot use a worker")
            }
            None => {}
        }
    }

    /// Says whether the worker's queues or nodes have changed.
    fn tell_engine(
        &self,
        cluster: &Key,
        before: Option<&Self>,
        worker: &mut Worker,
        admission: &mut Admission,
        now: Now,
    ) -> bool {
        let (survey, link, connected) = (&mut worker.survey, &worker.link, self.spec.connected);
        let is_edited = connected && std::mem::take(&mut survey.edited);
        if is_edited || before != Some(self) {
            let knows = |kind| link.knows(kind);
            let spec = ClusterSpec {
                insight: survey.insight(knows),
                nodes: survey.nodes(knows),
                ..self.spec.clone()
            };
            admission.describe_cluster(cluster, Some(fleet::with_aliases(spec, self.aliases.clone())));
        }
        if connected && before.is_none_or(|before| !before.spec.connected) {
            survey.usage.start_afresh();
        }
        if connected && let Some(others) = survey.usage.take_others(now) {
            admission.others_use(cluster, others);
        }
        is_edited
    }
}
